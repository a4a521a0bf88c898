import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";

import { Client } from "watchlock/wasm";

import { BUILDS, collectGarbage, eventually, startRedis, unique } from "./support.mjs";

const require = createRequire(import.meta.url);
const { url, admin } = await startRedis();

/** The least that a transport can be: one way to send, and no pub/sub. */
const send = ([name, ...words]) => admin.call(name, ...words).catch((error) => error);

test("over a transport with no pub/sub, waiters are served by their heartbeats", async () => {
  const lock = new Client({ connect: () => ({ send }) }, { watchdogTimeout: 1500 }).lock(unique());
  const hold = await lock.acquire();
  const waiter = lock.acquire();
  await eventually(async () => (await lock.status()).waiters === 1);
  await hold.release();
  await (await waiter).release();
});

const FAULTS = {
  "connect throws": [/no socket/, () => assert.fail("no socket")],
  "connect rejects with a string": [/no socket/, () => Promise.reject("no socket")],
  "connect gives nothing": [/undefined/, () => undefined],
  "connect never ends": [/no reply/, () => new Promise(() => {})],
  "send throws": [/broken/, () => ({ send: () => assert.fail("broken") })],
  "send gives bytes": [/not text/, () => ({ send: async () => Buffer.from("?") })],
};

for (const [fault, [message, connect]] of Object.entries(FAULTS)) {
  test(`when ${fault}, the call is Unavailable and the client recovers`, async () => {
    const opened = [];
    let isBroken = true;
    const transport = { connect: (request) => (opened.push(request), isBroken ? connect() : { send }) };
    const client = new Client(transport, { unavailableAfter: 1000 });
    await assert.rejects(client.lock(unique()).acquire(), { code: "UNAVAILABLE", message });

    isBroken = false;
    for (const request of opened) request.onClose();
    await client.lock(unique()).run(() => {});
    await client.close();
    assert(opened.every(({ signal }) => signal.aborted));
  });
}

test("what is not a Redis client is refused, and not shown", () => {
  for (const redis of ["redis://:hunter2@127.0.0.1", undefined, {}]) {
    assert.throws(
      () => new Client(redis),
      (error) => error.code === "INVALID_ARGUMENT" && !error.message.includes("hunter2"),
    );
  }
  assert.throws(() => BUILDS.wasm(url, { credentials() {} }), /unknown option 'credentials'/);
});

test("a suspend, which only the wall clock sees, ends a hold at once", async (t) => {
  const hold = await BUILDS.wasm(url).lock(unique()).acquire();
  const { now } = Date;
  t.after(() => (Date.now = now));
  const moveWallClock = (by) => (Date.now = () => now() + by);
  moveWallClock(-3_600_000);
  assert.equal(hold.held, true);
  moveWallClock(-3_600_000 + 31_000);
  assert.equal(hold.held, false);
});

test("100,000 cycles and 20,000 refusals leave the memory flat", async () => {
  const client = BUILDS.wasm(url, { commandTimeout: 30_000, unavailableAfter: null });
  const { memory } = require("../dist/wasm/glue.js").initSync();
  async function cycles(count) {
    const task = async (_, number) => {
      for (let round = 0; round < count / 100; round++) {
        await (await client.lock(`${number}:${round}`).acquire()).release();
      }
    };
    await Promise.all(Array.from({ length: 100 }, task));
    for (let round = 0; round < count / 5; round++) assert.throws(() => client.lock(""));
    collectGarbage();
    return { module: memory.buffer.byteLength, heap: process.memoryUsage().heapUsed };
  }
  const before = await cycles(5000);
  const after = await cycles(100_000);
  await client.close();
  // A leak of 4 bytes a cycle in the module, or 40 on the heap, would show.
  assert(after.module - before.module < 400_000, `the module grew by ${after.module - before.module} bytes`);
  assert(after.heap - before.heap < 4_000_000, `the heap grew by ${after.heap - before.heap} bytes`);
});
