import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";

import Redis from "ioredis";
import { Client, InvalidArgument, Unavailable } from "watchlock";
import Redlock, { ExecutionError, Lock, ResourceLockedError } from "watchlock/redlock";

import { block, eventually, freePort, runModule, startRedis, unique } from "./support.mjs";

const { url, admin } = await startRedis();
const redlock = new Redlock([admin], { retryCount: 0 });
const client = new Client(url);

async function voteOf(call) {
  const error = await call.then(assert.fail, (error) => error);
  assert(error instanceof ExecutionError, error);
  return [...(await error.attempts[0]).votesAgainst.values()][0];
}

test("the class is the default export, however it is loaded", () => {
  assert.equal(createRequire(import.meta.url)("watchlock/redlock").default, Redlock);
});

test("it takes all the resources or none, extends and releases", async () => {
  const [a, b, c] = [unique(), unique(), unique()];
  const lock = await redlock.acquire([a, b], 100_000);
  assert(lock.expiration < Date.now() + (await admin.pttl(a)));
  assert((await voteOf(redlock.acquire([b, c], 1000))) instanceof ResourceLockedError);

  const extended = await lock.extend(200_000);
  assert((await admin.pttl(b)) > 150_000 && extended.expiration > Date.now() + 150_000);
  assert.equal(extended.hold.token, lock.hold.token);
  await assert.rejects(lock.extend(1000), /already-expired/);
  await extended.release();
  await assert.rejects(extended.release(), ExecutionError);
  await eventually(async () => (await admin.exists(a, b, c)) === 0);
});

test("it waits for retryCount times retryDelay, and a lock that was waited for has its whole duration", async () => {
  const name = unique();
  const first = await redlock.acquire([name], 100_000);
  const waiter = redlock.acquire([name], 1000, { retryCount: -1 });
  const error = await redlock
    .acquire([name], 1000, { retryCount: 4, retryDelay: 300 })
    .catch((error) => error);
  assert(error.cause.waited >= 1190);
  const released = Date.now();
  await first.release();
  assert((await waiter).expiration >= released + 980);
});

test("a bare acquire expires, while `using` is renewed through a blocked loop and does not re-enter", async () => {
  const [bare, renewed] = [unique(), unique()];
  const lock = await redlock.acquire([bare], 1000);
  const token = await redlock.using([renewed], 1000, async (signal) => {
    block(1200);
    await assert.rejects(redlock.using([renewed], 1000, assert.fail), ExecutionError);
    assert.deepEqual([await admin.exists(bare), signal.aborted, signal.error], [0, false, undefined]);
    return signal.hold.token;
  });
  assert(token > lock.hold.token);
  await assert.rejects(lock.release(), ExecutionError);
  assert.equal(await admin.exists(renewed), 0);
});

test("a loss aborts the signal of `using`, and fails it unless the routine threw", async () => {
  const lose = (end) =>
    redlock.using([unique()], 10_000, {}, async (signal) => {
      await client.lock(signal.hold.name).forceRelease();
      await eventually(() => signal.aborted);
      return end(signal);
    });
  await assert.rejects(lose(String), ExecutionError);
  await assert.rejects(
    lose((signal) => Promise.reject(signal.error)),
    { code: "LOCK_LOST" },
  );
});

test("a bare acquire outlives its process, and another releases it by its value", async () => {
  const name = unique();
  const value = await runModule(`import Redis from "ioredis"; import Redlock from "watchlock/redlock";
    const redlock = new Redlock([new Redis("${url}")]);
    process.stdout.write((await redlock.acquire(["${name}"], 100_000)).value);
    await redlock.quit();`);
  await assert.rejects(new Lock(redlock, [name], "another", [], Infinity).release(), ExecutionError);
  await new Lock(redlock, [name], value, [], Infinity).release();
  assert.equal(await admin.exists(name), 0);
});

test("an outage is a vote against, and an error event", async () => {
  const down = new Redlock([new Redis(await freePort(), "127.0.0.1", { lazyConnect: true })]);
  const events = [];
  down.on("error", (error) => events.push(error));
  const vote = await voteOf(down.acquire(["job"], 1000, { retryCount: 1, retryDelay: 50 }));
  assert(vote instanceof Unavailable);
  assert.equal(events.at(-1), vote);
});

test("it refuses several servers, changed scripts and bad durations", async () => {
  assert.throws(() => new Redlock([admin, new Redis(url, { lazyConnect: true })]), /one primary/);
  assert.throws(() => new Redlock([]), /at least one/);
  assert.throws(() => new Redlock([admin], {}, { acquireScript: String }), /scripts/);
  for (const duration of [1.5, 0, "1000"])
    await assert.rejects(redlock.acquire(["job"], duration), InvalidArgument);
});
