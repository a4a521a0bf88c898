import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";

import { Client } from "watchlock";

import { ROOT, block, eventually, runModule, startRedis, unique, watchWarnings } from "./support.mjs";

const { url, admin } = await startRedis();

/** Enough calls for the fast path to be in use. */
const WARM_UP = 'for (let round = 0; round < 300; round++) await client.lock("warm-up").run(() => {});';

test("a normal exit releases bare holds, and leaves leases and running scopes to expire", async () => {
  for (const ending of ["", "process.exit(0);"]) {
    const prefix = unique();
    await runModule(`
      import { Client } from "watchlock";
      const client = new Client("${url}", { prefix: "${prefix}" });
      ${WARM_UP}
      await client.lock("bare").acquire();
      await client.lock("lease", { lease: 3_600_000 }).acquire();
      await new Promise((entered) => client.lock("scope").run(() => new Promise(() => entered())));
      const late = await client.lock("late").acquire();
      client.ping().catch(() => {});
      late.release();
      ${ending}`);
    const left = await Promise.all(
      ["bare", "late", "lease", "scope"].map((name) => admin.exists(prefix + name)),
    );
    assert.deepEqual(left, [0, 0, 1, 1]);
  }
});

test("a terminated worker's holds stop being renewed, and this thread's go on", async (t) => {
  const prefix = unique();
  const client = new Client(url, { prefix, watchdogTimeout: 1500 });
  t.after(() => client.close());
  const mine = await client.lock("mine").acquire();
  const source = `
      const client = new (require(${JSON.stringify(ROOT)}).Client)("${url}", { prefix: "${prefix}", watchdogTimeout: 1500 });
      (async () => {
        ${WARM_UP}
        await client.lock("bare").acquire();
        await client.lock("scope").run(() => {
          require("node:worker_threads").parentPort.postMessage("inside");
          for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
        });
      })();`;
  const worker = new Worker(source, { eval: true });
  await once(worker, "message");
  await sleep(2000);
  assert.equal(await client.lock("scope").tryAcquire(), null);
  await worker.terminate();
  await client.lockAll(["bare", "scope"], { wait: 20_000 }).run(() => {});
  assert(mine.held);
});

test("a hook that blocks does not hold up the watchdog", async (t) => {
  const client = new Client(url, {
    watchdogTimeout: 1500,
    onEvent: ({ name }) => name === "b" && block(1500),
  });
  t.after(() => client.close());
  const hold = await client.lock(unique()).acquire();
  await client.lock("b").run(() => {});
  assert(hold.held);
});

test("calls go on when the fast path's connection is cut under them", async (t) => {
  const client = new Client(url);
  t.after(() => client.close());
  let [cuts, inside, most] = [0, 0, 0];
  async function work(name) {
    while (cuts < 4) {
      await client.lock(name).run(async () => {
        if (name === "shared") most = Math.max(most, ++inside);
        await sleep(1);
        if (name === "shared") inside--;
      });
    }
  }
  const workers = Promise.all(["shared", "shared", unique(), unique(), unique()].map(work));
  for (; cuts < 4; cuts++) await sleep(400).then(() => admin.client("KILL", "TYPE", "normal"));
  await workers;
  assert.deepEqual([most, client.stats().lost, client.stats().held], [1, 0, 0]);
});

test("more requests at once than a socket takes are all answered", async (t) => {
  const client = new Client(url, { commandTimeout: 60_000, unavailableAfter: null });
  t.after(() => client.close());
  for (let round = 0; round < 300; round++) await client.ping();
  const value = "x".repeat(1_000_000);
  const results = await Promise.all(Array.from({ length: 16 }, () => client.once(unique(), () => value)));
  assert(results.every((result) => result === value));
});

test("credentials may be async, and their errors are not quoted", async (t) => {
  const warnings = watchWarnings(t);
  await admin.acl("SETUSER", "rotating", "on", ">s3cret", "~*", "&*", "+@all");
  const answers = [() => JSON.parse("s3cret"), () => 42];
  const right = async () => ({ username: "rotating", password: "s3cret" });
  const client = new Client(url, { credentials: () => (answers.shift() ?? right)(), credentialsRefresh: 50 });
  t.after(() => client.close());
  await client.lock(unique()).run(() => {});
  assert.match(await admin.client("LIST"), /user=rotating/);
  assert.match(warnings.join(), /SyntaxError.*must give a string/);
  assert.doesNotMatch(warnings.join(), /s3cret/);
  assert.throws(() => new Client(url, { credentialsRefresh: 50 }), /needs credentials/);
  assert.throws(() => new Client(url, { credentials: "secret" }), /credentials \(string\) must be/);
  assert.throws(() => new Client(url, "secret"), /options \(string\) must be/);
});

test("a URL of the wrong type is refused without its password", () => {
  assert.throws(
    () => new Client(new URL("redis://:hunter2@127.0.0.1")),
    (error) => error.code === "INVALID_ARGUMENT" && !error.message.includes("hunter2"),
  );
});

test("memory:// can lose a lock and have an outage", async (t) => {
  const client = new Client(`memory://${unique()}`, { unavailableAfter: 200 });
  t.after(() => client.close());
  const hold = await client.lock("a").acquire();
  client.testing.lose("a");
  assert.throws(() => hold.check(), { code: "LOCK_LOST", reason: "removed" });
  await eventually(() => hold.signal.aborted);

  client.testing.setOutage(true);
  await assert.rejects(client.lock("a").acquire(), { code: "UNAVAILABLE" });
  client.testing.setOutage(false);
  await client.lock("a").run(() => {});
  assert.throws(() => new Client(url).testing.lose("a"), { code: "INVALID_ARGUMENT", message: /memory/ });
});

test("calls of every primitive that share a script each get their own outcome", async (t) => {
  const client = new Client(url, { prefix: unique() });
  t.after(() => client.close());
  const scripts = async () => Number(/cmdstat_evalsha:calls=(\d+)/.exec(await admin.info("commandstats"))[1]);
  const numbers = Array.from({ length: 20 }, (_, number) => number);
  const together = (call) => Promise.all(numbers.map(call));
  const runAll = (round) =>
    together((n) => client.once(`${round}:${n}`, () => `result ${n}`, { fingerprint: `request ${n}` }));
  const expected = numbers.map((n) => `result ${n}`);
  let round = 0;
  await eventually(async () => {
    await client.ping();
    const before = await scripts();
    assert.deepEqual(await runAll(++round), expected);
    return (await scripts()) - before < numbers.length;
  });
  const again = (n) => client.once(`${round}:${n}`, assert.fail, { fingerprint: `request ${n || "other"}` });
  const replays = await together((n) => again(n).catch((error) => error.code));
  assert.deepEqual(replays, ["MISMATCH", ...expected.slice(1)]);

  const permits = (await together((n) => client.semaphore("s", 7, { label: `${n}` }).tryAcquire())).filter(
    Boolean,
  );
  assert.equal(new Set(permits.map((hold) => hold.token)).size, 7);
  const { holders } = await client.semaphore("s", 7).status();
  assert.equal(new Set(holders.map(({ holder }) => holder.label)).size, 7);
  const side = (n) => (n % 2 ? "read" : "write");
  const lockOf = (n) => client.rwLock(`rw${n >> 1}`)[side(n)]();
  const sides = await together((n) => lockOf(n).tryAcquire());
  assert.equal(sides.filter(Boolean).length, numbers.length / 2);
  await Promise.all([...permits, ...sides].map((hold) => hold?.release()));
  assert.deepEqual((await client.list()).locks, []);
});

test("a label of null is none", async () => {
  const client = new Client(`memory://${unique()}`);
  const lock = client.lock("a", { label: null });
  assert.equal(await lock.run(async () => (await lock.status()).holder.label), null);
  assert.equal(await client.once("k", () => 1, { label: null }), 1);
});
