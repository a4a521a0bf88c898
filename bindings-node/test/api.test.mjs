// What is particular to JavaScript. The behaviour of the locks is in the conformance suite.

import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { getEventListeners, once } from "node:events";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Busy, InvalidArgument, LockLost, WatchlockError } from "watchlock";

import { BUILDS, block, collectGarbage, eventually, startRedis, unique, watchWarnings } from "./support.mjs";

const { url, admin } = await startRedis();

for (const [build, makeClient] of Object.entries(BUILDS)) {
  function connect(t, options) {
    const client = makeClient(url, options);
    t.after(() => client.close({ grace: 0 }));
    return client;
  }

  test(`${build}: locks made ahead each take their own name, in any order and after a refusal`, async (t) => {
    const client = connect(t, { prefix: unique() });
    const locks = [client.lock("a"), client.lock("b", { label: "x" }), client.lock('{"names":["c"]}')];
    const heldNames = async () => (await client.list()).locks.map((status) => status.name);
    for (const [turn, lock] of [...locks, ...locks.toReversed(), ...locks].entries()) {
      if (turn % 2) assert.throws(() => client.lock(""), { code: "INVALID_ARGUMENT" });
      assert.deepEqual(await lock.run(heldNames), [lock.name]);
    }
  });

  describe(build, () => {
    test("a leader's AbortError ends its run only if the lead was not lost", async (t) => {
      const [client, name] = [connect(t), unique()];
      let terms = 0;
      const run = client.election(name).run(async (hold) => {
        if (++terms === 1) await client.lock(name).forceRelease();
        await sleep(60_000, undefined, { signal: terms === 1 ? hold.signal : AbortSignal.abort() });
      });
      await assert.rejects(run, { name: "AbortError" });
      assert.equal(terms, 2);
    });

    test("options count that are inherited, or are the getters of a class", async (t) => {
      class Settings {
        get prefix() {
          return "app:";
        }
      }
      const name = unique();
      await connect(t, new Settings())
        .lock(name, Object.create({ label: "inherited" }))
        .acquire();
      const { holder } = await connect(t, { prefix: "app:" }).lock(name).status();
      assert.equal(holder?.label, "inherited");
    });

    test("a value of the wrong type is refused by name, and the client goes on", async (t) => {
      const client = connect(t);
      const lock = client.lock(unique());
      const calls = [
        [/name \(42\)/, () => client.lock(42)],
        [/name .* well-formed/, () => client.lock("\ud800")],
        [/options \(5000\)/, () => client.lock("a", 5000)],
        [/options \(null\)/, () => client.lock("a", null)],
        [/wait \(5n\)/, () => client.lock("a", { wait: 5n })],
        [/reentrant \('no'\)/, () => client.lock("a", { reentrant: "no" })],
        [/'timeout'; use wait .* or lease/, () => client.lock("a", { timeout: 1 })],
        [/did you mean maxHold\?/, () => client.lock("a", { max_hold: 1 })],
        [/did you mean watchdogTimeout\?/, () => client.lock("a", { watchdogTimout: 1 })],
        [/'blocking'; use tryAcquire\(\)/, () => client.lock("a", { blocking: false })],
        [/use unavailableAfter/, () => makeClient(url, { connectTimeout: 1 })],
        [/within \(null\)/, () => lock.within(null)],
        [/name \(7\)/, () => client.currentHold(7)],
        [/owner \(7\)/, () => client.lock("a", { owner: 7, lease: 100 })],
        [/unknown option 'toString'/, () => client.lock("a", { toString: 1 })],
        [/minHold .* maxHold/, () => client.rwLock("a", { minHold: 90, maxHold: 20 })],
        [/permits \(1\.5\)/, () => client.semaphore("a", 1.5)],
        [/names \('ab'\)/, () => client.lockAll("ab")],
        [/name \(undefined\)/, () => client.lockAll(new Array(2))],
        [/signal/, () => lock.acquire({ signal: new AbortController() })],
        [/options/, () => lock.acquire(new AbortController().signal)],
        [/unknown option 'wait'/, () => lock.acquire({ wait: 1 })],
        [/within/, () => lock.tryAcquire({ within: lock })],
        [/body \(undefined\)/, () => lock.run()],
        [/token \('7'\)/, () => lock.forceRelease({ token: "7" })],
        [/token \(null\)/, () => lock.forceRelease({ token: null })],
        [/fingerprint/, () => client.once("a", () => {}, { fingerprint: { amount: 1 } })],
        [/retryOn/, () => client.once("a", () => {}, { retryOn: TypeError })],
        [/grace \(-1\)/, () => client.close({ grace: -1 })],
        [/onEvent/, () => makeClient(url, { onEvent: "log" })],
      ];
      for (const [message, call] of calls) {
        await assert.rejects(async () => call(), { name: "InvalidArgument", message });
      }
      await lock.run(() => {});
    });

    test("errors have a class, a name and a code", async (t) => {
      const lock = connect(t).lock(unique(), { wait: 0 });
      const hold = await lock.acquire();
      const error = await lock.acquire().catch((error) => error);
      assert(error instanceof Busy && error instanceof WatchlockError && error instanceof Error);
      assert.deepEqual([error.name, error.code], ["Busy", "BUSY"]);
      await hold.release();
    });

    test("tokens are matched to names in the order of their UTF-8", async (t) => {
      const client = connect(t, { prefix: unique() });
      const hold = await client.lockAll(["🔒", "\uffee", "__proto__", "🔒"], { wait: Infinity }).acquire();
      assert.deepEqual([...hold.tokens.keys()], ["__proto__", "\uffee", "🔒"]);
      for (const [name, token] of hold.tokens) assert.equal((await client.lock(name).status()).token, token);
    });

    test("one signal cancels many waits with its reason, and keeps no listener", async (t) => {
      const warnings = watchWarnings(t);
      const lock = connect(t).lock(unique());
      const controller = new AbortController();
      const { signal } = controller;
      const hold = await lock.acquire({ signal });
      assert.equal(getEventListeners(signal, "abort").length, 0);

      const waits = Array.from({ length: 50 }, () => lock.acquire({ signal }).catch((error) => error));
      controller.abort("enough");
      assert.deepEqual(new Set(await Promise.all(waits)), new Set(["enough"]));
      await assert.rejects(lock.tryAcquire({ signal }), (error) => error === "enough");
      assert.deepEqual([hold.held, getEventListeners(signal, "abort"), warnings], [true, [], []]);
    });

    test("a signal first asked for after the loss is already aborted", async (t) => {
      const hold = await connect(t).lock(unique(), { lease: 1000 }).acquire();
      block(1000);
      assert.equal(hold.held, false);
      assert(hold.signal.reason instanceof LockLost);
      assert.equal(hold.signal.reason.reason, "lease");
    });

    test("a body never starts on a hold that ran out behind another's blocking", async (t) => {
      const client = connect(t);
      await client.lock(unique()).run(() => {});
      const entries = [];
      const body = (hold) => {
        if (entries.push(hold.held) === 1) block(1000);
      };
      const runs = Array.from({ length: 20 }, () => client.lock(unique(), { lease: 1000 }).run(body));
      await Promise.allSettled(runs);
      assert.deepEqual(new Set(entries), new Set([true]));
    });

    test("once gives every caller the value as JSON has it", async (t) => {
      const client = connect(t);
      assert.equal(await client.once(unique(), () => {}), null);
      assert.deepEqual(await client.once(unique(), () => [new Date(0)]), ["1970-01-01T00:00:00.000Z"]);
      const cycle = {};
      cycle.self = cycle;
      const emptied = [new Response("paid"), [Promise.resolve(1)], new Error("no"), /x/, new ArrayBuffer(1)];
      for (const value of [NaN, new Map(), { run() {} }, cycle, new Date(NaN), ...emptied]) {
        await assert.rejects(
          client.once(unique(), () => value),
          InvalidArgument,
        );
      }
    });

    test("an integer from another language is never rounded", async (t) => {
      const [client, key] = [connect(t), unique()];
      await client.once(key, () => 1);
      await admin.hset(`watchlock:once:${key}`, "result", '{"id":9007199254740993}');
      await assert.rejects(client.once(key, assert.fail), { code: "INVALID_ARGUMENT", message: /integer/ });
    });

    test("a job from a shared queue does not enter the lock of the request that runs the queue", async (t) => {
      const lock = connect(t).lock(unique());
      const queue = [() => lock.tryAcquire()];
      assert.equal(await lock.run(() => queue.shift()()), null);
    });

    test("a fingerprint is the same as text and as its bytes", async (t) => {
      const [client, key] = [connect(t), unique()];
      await client.once(key, () => 1, { fingerprint: "é" });
      assert.equal(await client.once(key, () => 2, { fingerprint: Buffer.from("é") }), 1);
      await assert.rejects(
        client.once(key, () => 2, { fingerprint: Buffer.of(0xe9) }),
        { code: "MISMATCH" },
      );
    });

    test("a hook that throws or rejects becomes a warning", async (t) => {
      const warnings = watchWarnings(t);
      const onEvent = ({ type }) =>
        type === "acquired" ? assert.fail("thrown") : Promise.reject("rejected");
      const client = connect(t, { onEvent });
      assert.equal(await client.lock(unique()).run(() => "done"), "done");
      await eventually(() => warnings.length === 2);
      assert.match(warnings.join(), /onEvent.*thrown.*onEvent.*rejected/);
    });

    test("hooks and loss listeners are in no scope", async (t) => {
      const [outer, inner, attempts] = [unique(), unique(), []];
      const attempt = () => attempts.push(client.lock(outer).tryAcquire());
      const client = connect(t, { reentrant: true, onEvent: ({ type }) => type === "lost" && attempt() });
      await client.lock(outer).run(async () => {
        const hold = await client.lock(inner, { lease: 1000 }).acquire();
        hold.signal.addEventListener("abort", attempt);
        block(1000);
        assert.equal(hold.held, false);
        await eventually(() => attempts.length === 2);
        assert.deepEqual(await Promise.all(attempts), [null, null]);
      });
    });

    test("the diagnostics channel has the events, from when it is subscribed", async (t) => {
      const lock = connect(t).lock(unique());
      await lock.run(() => {});
      const events = [];
      const keep = (event) => event.name === lock.name && events.push(event);
      subscribe("watchlock", keep);
      t.after(() => unsubscribe("watchlock", keep));
      await lock.run(() => sleep(20));
      await eventually(() => events.length === 2);
      assert.deepEqual([events[0].type, events[1].type], ["acquired", "released"]);
      assert(events[0].waited > 0 && events[1].held > 10);
    });

    test("a holder that has waited may block at once, for longer than a place in the queue", async (t) => {
      const [name, client] = [unique(), connect(t)];
      const first = await connect(t).lock(name).acquire();
      const waiter = client.lock(name).run((hold) => (block(3500), hold.held));
      await eventually(async () => (await client.lock(name).status()).waiters === 1);
      await sleep(200);
      await first.release();
      assert.equal(await waiter, true);
    });

    test("a client that is collected closes its connections", async () => {
      const connections = async () => (await admin.client("LIST")).match(/ db=7 /g)?.length ?? 0;
      await (async () => {
        const lock = makeClient(`${url}/7`).lock(unique());
        for (let round = 0; round < 200; round++) await lock.run(() => {});
        assert((await connections()) > 0);
      })();
      await eventually(async () => (collectGarbage(), (await connections()) === 0));
    });

    test("a hold that is collected with its client stays held, and warns", async (t) => {
      const [warnings, name] = [watchWarnings(t), unique()];
      await makeClient(url, { watchdogTimeout: 1500 }).lock(name).acquire();
      await eventually(() => (collectGarbage(), warnings.some((warning) => warning.includes(name))));
      for (let round = 0; round < 5; round++) await sleep(400).then(collectGarbage);
      assert.equal(await admin.exists(name), 1);
    });

    test("a scope that only awaits its loss is not collected", async () => {
      let hasEnded = false;
      makeClient(url)
        .lock(unique(), { lease: 1000 })
        .run((hold) => once(hold.signal, "abort"))
        .catch(() => (hasEnded = true));
      await eventually(() => (collectGarbage(), hasEnded));
    });
  });
}
