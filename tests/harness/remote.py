"""watchlock's API, as stand-ins for objects that live in a worker.

A plain verb waits for its outcome; its `start_` form returns a `Call` or `Scope` at once.
"""


class Client:
    def __init__(self, call):
        self.worker = call.worker
        self._call = call

    def lock(self, name, **options):
        return self._lock(kind="lock", name=name, options=options)

    def read(self, name, **options):
        return self._lock(kind="read", name=name, options=options)

    def write(self, name, **options):
        return self._lock(kind="write", name=name, options=options)

    def side(self, kind, name, both, **options):
        """`both` are the options of the read/write lock itself."""
        return self._lock(kind=kind, name=name, both=both, options=options)

    def semaphore(self, name, permits, count=1, **options):
        return self._lock(
            kind="semaphore", name=name, permits=permits, count=count, options=options
        )

    def lock_all(self, names, **options):
        return self._lock(kind="all", names=names, options=options)

    def adopt(self, ticket, **options):
        return self._lock(kind="adopt", ticket=ticket, options=options)

    def election(self, name, **options):
        return Election(self, name, options)

    def current_hold(self, inside=None, **name):
        """Its token, or None."""
        where = {"scope": inside.call.id, "spawn": False} if inside else {}
        return self.start("current_hold", **name, **where).result()

    def start_once(self, key, inside=None, **options):
        """A `Scope` that is entered if this caller is the one to run the operation or `recover`."""
        fields = {name: options.pop(name) for name in ("recover", "returns") if name in options}
        if inside:
            fields |= {"scope": inside.call.id, "spawn": False}
        return Scope(self.start("once", key=key, options=options, **fields))

    def once(self, key, value, **options):
        """Calls `once` with an operation that returns `value` straight away."""
        return self.start_once(key, returns=[value], **options).call.result()

    def resolve(self, key, value, **options):
        return self.start("resolve", key=key, value=value, options=options).result()

    def forget(self, key, **options):
        return self.start("forget", key=key, options=options).result()

    def once_status(self, key):
        return self.start("once_status", key=key).result()

    def list(self, pattern="*"):
        return self.start("list", pattern=pattern).result()

    def ping(self):
        return self.start("ping").result()

    def stats(self):
        return self.start("stats").result()

    def start_close(self, **grace):
        return self.start("close", **grace)

    def close(self, **grace):
        return self.start_close(**grace).result()

    def events(self, kind):
        """What the `on_event` hook has been told so far, of this type."""
        return [note for note in self._call.noted("event") if note["type"] == kind]

    def start(self, op, **fields):
        return self.worker.start(op, client=self._call.id, **fields)

    def _lock(self, **spec):
        return Lock(self.worker, {"client": self._call.id, **spec})


class Lock:
    """Any primitive. Its verbs take `within=hold`, as in the API, and two ways into a scope:

    `inside=scope` makes the call from the scope's own body, and `child_of=scope` from a task that
    the body starts, which first sleeps for `delay` seconds.
    """

    def __init__(self, worker, spec):
        self.worker, self._spec = worker, spec

    def start_acquire(self, **where):
        return self._start("acquire", convert=Hold, **where)

    def acquire(self, **where):
        return self.start_acquire(**where).result()

    def try_acquire(self, **where):
        return self._start("try_acquire", convert=Hold, **where).result()

    def resume(self):
        return self._start("resume", convert=Hold).result()

    def start_scope(self, **where):
        """The scoped form. With `stubborn=True` an asyncio body outlives its cancellation."""
        return Scope(self._start("run", **where))

    def enter(self, **where):
        return self.start_scope(**where).entered()

    def status(self):
        return self._start("status").result()

    def force_release(self, token=None, **foreign):
        return self._start("force_release", token=token, **foreign).result()

    def start_churn(self, journal, *, tasks=1, rounds=None, hold=0.0, pause=0.0, counter=None):
        """Takes the lock over and over until `rounds` are done or the call is cancelled.

        Each of `tasks` records every turn in the `Journal`, stays inside for `hold` seconds and
        outside for `pause`. Inside, it adds one to the number in the file `counter`.
        """
        return self._start(
            "churn",
            journal=str(journal.path),
            label=self._spec["kind"],
            tasks=tasks,
            rounds=rounds,
            hold=hold,
            pause=pause,
            counter=counter and str(counter),
        )

    def _start(self, op, within=None, inside=None, child_of=None, **fields):
        if within:
            fields["within"] = within.id
        if scope := inside or child_of:
            fields.update(scope=scope.call.id, spawn=bool(child_of))
        return self.worker.start(op, lock=self._spec, **fields)


class Hold:
    def __init__(self, call, facts):
        self.id, self.worker, self._call = call.id, call.worker, call
        self.name, self.token = facts["name"], facts["token"]
        self.tokens, self.attempt = facts["tokens"], facts["attempt"]

    @property
    def held(self):
        return self.worker.call("held", hold=self.id)

    @property
    def loss_signals(self):
        """How often the loss signal has fired."""
        return len(self._call.noted("lost"))

    def wait_for_loss(self):
        """Waits for the loss signal, and returns the Unix time at which it fired."""
        self._call.wait_until(lambda: self.loss_signals, "the loss signal")
        return self._call.noted("lost")[0]["at"]

    def check(self):
        self.worker.call("check", hold=self.id)

    def reenter(self):
        return self.worker.call("reenter", convert=Hold, hold=self.id)

    def extend(self, seconds):
        self.worker.call("extend", hold=self.id, seconds=seconds)

    def detach(self, **keep):
        return self.worker.call("detach", hold=self.id, **keep)

    def start_release(self):
        return self.worker.start("release", hold=self.id)

    def release(self):
        self.start_release().result()

    def drop(self):
        """Lets go of the last reference without releasing, and collects garbage."""
        self.worker.call("drop", hold=self.id)

    def start_blocking(self, seconds):
        """Blocks the event loop, or keeps the GIL. The result is `held` straight afterwards."""
        return self.worker.start("block", hold=self.id, seconds=seconds)


class Election:
    def __init__(self, client, name, options):
        self._client, self._fields = client, {"name": name, "options": options}

    def leader(self):
        return self._client.start("leader", **self._fields).result()

    def start_campaign(self, **how):
        """Leads until it is told to stop, and `linger` seconds more; or `returns`, or `fail`s."""
        return Campaign(self._client.start("campaign", **self._fields, **how))

    def start_watch(self, **how):
        return Watch(self._client.start("watch", **self._fields, **how))


class Campaign:
    def __init__(self, call):
        self.call = call

    @property
    def terms(self):
        """The `token` of each term so far, and the Unix time `at` which it began."""
        return self.call.noted("leading")

    @property
    def stops(self):
        """When each ended."""
        return [note["at"] for note in self.call.noted("stopped")]

    def wait_for_term(self, number):
        self.call.wait_until(lambda: len(self.terms) >= number or self.call.done, "the lead")
        assert len(self.terms) >= number, f"the campaign gave {self.call.result()!r}"
        return self.terms[number - 1]


class Watch:
    def __init__(self, call):
        self.call = call

    @property
    def values(self):
        """Each leader's value so far, and None for each vacancy."""
        return [note["leader"] and note["leader"]["value"] for note in self.call.noted("leader")]

    @property
    def tokens(self):
        return [note["leader"]["token"] for note in self.call.noted("leader") if note["leader"]]


class Scope:
    """A scoped block or `once` operation, whose body waits to be told what to do."""

    def __init__(self, call):
        self.call = call

    @property
    def has_entered(self):
        return bool(self.call.noted("entered"))

    @property
    def hold(self):
        return Hold(self.call, self.call.noted("entered")[0]["hold"])

    def entered(self):
        """Waits for the body to start, or raises what kept it from starting."""
        self.call.wait_until(lambda: self.has_entered or self.call.done, "its body")
        if not self.has_entered:
            raise AssertionError(f"the body never ran; the call gave {self.call.result()!r}")
        return self

    def start_leave(self, value=None, **how):
        self.call.worker.send("leave", scope=self.call.id, value=value, **how)
        return self.call

    def leave(self, value=None, **how):
        """Ends the body and returns the outcome of the whole call.

        The body returns `value`; with `fail=True` it raises, and with `not_json=True` it returns
        something that JSON cannot express.
        """
        return self.start_leave(value, **how).result()
