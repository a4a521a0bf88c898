// A service that has an ioredis client with a keyPrefix moves from redlock 4 or 5. Argument: the URL.
import assert from "node:assert/strict";

import Redis from "ioredis";
import Redlock4 from "redlock";
import Redlock5, { ExecutionError } from "redlock5";

import { Client } from "../../../bindings-node/dist/index.js";
import Redlock from "../../../bindings-node/dist/redlock/esm.mjs";

const redis = new Redis(process.argv[2], { keyPrefix: "app:" });
const ours = Client.from(redis).lock("report");
const [four, five] = [Redlock4, Redlock5].map((Redlock) => new Redlock([redis], { retryCount: 0 }));
const isKeptOut = async () => assert.equal(await ours.tryAcquire(), null);

const theirs = await four.lock("report", 30_000);
await isKeptOut();
await theirs.unlock();

// The threshold makes `using` extend the lock at once, which has to work with our waiter in line.
let waiter;
let hasEntered = false;
await five.using(["report"], 30_000, { automaticExtensionThreshold: 29_600 }, async (signal) => {
  await isKeptOut();
  waiter = ours.run(() => (hasEntered = true));
  await new Promise((resolve) => setTimeout(resolve, 500));
  assert.deepEqual([hasEntered, signal.aborted], [false, false]);
});
await waiter;

await ours.run(async (hold) => {
  await assert.rejects(four.lock("report", 30_000), Redlock4.LockError);
  await assert.rejects(five.using(["report"], 30_000, assert.fail), ExecutionError);
  assert.equal((await ours.status()).token, hold.token);
});
await five.using(["report"], 30_000, isKeptOut);

const moved = new Redlock([redis], { retryCount: 0 });
const lock = await moved.acquire(["report"], 30_000);
await assert.rejects(five.acquire(["report"], 30_000), ExecutionError);
await lock.release();
await five.using(["report"], 30_000, () => assert.rejects(moved.using(["report"], 30_000, assert.fail), /quorum/));
process.exit();
