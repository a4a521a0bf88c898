"""Every test that does not apply to a binding, and why. Nothing else is left out."""

_ON_THE_LOOP = "the wasm watchdog runs on the event loop, so a blocked loop loses its lock"
_OFF_THE_LOOP = "a native watchdog has its own thread, so a blocked loop loses nothing"
_ALWAYS_CLAIMS = "a watchdog on the event loop could not renew a hand-off while its holder blocks"
_HOST_CONNECTS = "the wasm build is given a Redis client, which owns URLs and connecting"
_NO_HTTP_RULES = "the rules of the HTTP adapters are a WebAssembly module of their own"
_TYPED = "Rust's types cannot express it"
_CONSUMED = "releasing consumes a Rust hold"
_DROPPED = "Rust releases a hold that is dropped"
_NOT_DROPPED = "only Rust knows when a hold is dropped; a garbage collector must not free a lock"
_NOT_CANCELLED = "only asyncio and Rust can stop a running function from outside"

NO_MEMORY_IN_WASM = "wasm: memory:// needs a Lua interpreter, which only the native builds carry"

_NATIVE = {"test_a_blocked_loop_knows_at_once_that_it_lost_its_lock": _OFF_THE_LOOP}
_COLLECTED = {"test_a_dropped_hold_is_released": _NOT_DROPPED}
_NOT_ASYNCIO = {"test_loss_cancels_the_body_of_a_scope": "only an asyncio scope does this"}
_JAVASCRIPT = {"test_a_cancelled_operation_counts_as_a_crash": _NOT_CANCELLED}

_NO_TASKS = {
    "test_a_long_wait_on_the_tasks_own_bare_hold_warns_of_deadlock": "only Python has task identity"
}
_KNOWS_TASKS = {
    "test_a_wait_for_a_turn_that_is_never_given_up_fails": "Python lets the same task in at once"
}
_NOT_INHERITED = "a spawned Rust task inherits no scope"

EXCEPTIONS = {
    "wasm": {
        **_COLLECTED,
        **_NOT_ASYNCIO,
        **_JAVASCRIPT,
        **_NO_TASKS,
        "test_a_blocked_holder_keeps_its_lock": _ON_THE_LOOP,
        "test_a_hand_off_takes_no_request": _ALWAYS_CLAIMS,
        "test_a_malformed_url_is_refused": _HOST_CONNECTS,
        "test_a_bare_result_is_refused_for_the_key_of_an_http_request": _NO_HTTP_RULES,
    },
    "node": {**_NATIVE, **_COLLECTED, **_NOT_ASYNCIO, **_JAVASCRIPT, **_NO_TASKS},
    "python": {**_NATIVE, **_COLLECTED, **_NOT_ASYNCIO, **_KNOWS_TASKS},
    "asyncio": {**_NATIVE, **_COLLECTED, **_KNOWS_TASKS},
    "rust": {
        **_NATIVE,
        **_NOT_ASYNCIO,
        **_NO_TASKS,
        "test_a_task_that_only_inherited_a_scope_waits_for_it": _NOT_INHERITED,
        "test_a_wait_for_an_inherited_scope_fails_and_names_the_remedies": _NOT_INHERITED,
        "test_a_collected_hold_stays_held_and_warns": _DROPPED,
        "test_a_bare_lease_is_left_to_expire_with_no_wait_and_no_warning": _DROPPED,
        "test_a_value_that_is_no_duration_is_refused": _TYPED,
        "test_an_unknown_option_is_refused": _TYPED,
        "test_an_unknown_on_crash_is_refused": _TYPED,
        "test_a_second_release_is_harmless": _CONSUMED,
        "test_a_released_hold_cannot_be_checked_or_reentered": _CONSUMED,
    },
}
