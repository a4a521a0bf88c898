import assert from "node:assert/strict";
import { test } from "node:test";

import { Queue } from "bullmq";
import { Client } from "watchlock";

import { eventually, node, startRedis } from "./support.mjs";

const { url, admin } = await startRedis();
const client = new Client(url);
Object.assign(process.env, { WATCHLOCK_URL: url, PORT: "0" });

test("followers forward to the leader, and one takes over when it is deposed or stopped", async () => {
  const start = async () => {
    const server = node("examples/node/leader-election.mjs");
    [, server.url] = await server.says(/listening on (\S+)\n/);
    return server;
  };
  const number = (server) =>
    eventually(async () =>
      (await (await fetch(server.url)).text())
        .match(/^(\d+)-(\d+)$/)
        ?.slice(1)
        .map(Number),
    );

  const first = await start();
  const [firstToken] = await number(first);
  const second = await start();
  assert.deepEqual(await number(second), [firstToken, 2]);
  await eventually(async () => (await client.lock("leader").status()).waiters === 1);

  await client.lock("leader").forceRelease();
  await first.says(/stopped leading: removed/);
  const [secondToken] = await number(first);
  assert(secondToken > firstToken);
  assert.equal((await client.election("leader").leader()).value, second.url);

  second.kill("SIGTERM");
  assert.equal(await second.ended, 0);
  assert((await number(first))[0] > secondToken);
});

test("BullMQ runs one job for a customer at a time, adopts a request's lock, and stops cleanly", async (t) => {
  process.env.TIME_LIMIT_MS = "3000";
  const workers = [1, 2].map(() => node("examples/node/bullmq-worker.mjs"));
  const [[, port]] = await Promise.all(workers.map((worker) => worker.says(/port (\d+)/)));
  const queue = new Queue("customers", { connection: admin });
  t.after(() => queue.close());
  const ended = (id) => eventually(() => queue.getJob(id).then((job) => job.finishedOn && job));
  const isLocked = async (customer) => (await client.lock(`customer:${customer}`).status()).locked;

  const hanging = await queue.add("sync", { customer: 2, milliseconds: 600_000 });
  const jobs = await queue.addBulk(Array(6).fill({ name: "sync", data: { customer: 1 } }));
  const turns = (await Promise.all(jobs.map(({ id }) => ended(id)))).map((job) => job.returnvalue);
  turns.sort((a, b) => a.token - b.token);
  assert(turns.slice(1).every((turn, index) => turns[index].ended <= turn.started));

  await queue.pause();
  const requestExport = () => fetch(`http://127.0.0.1:${port}/customers/1/export`, { method: "POST" });
  const { job } = await (await requestExport()).json();
  assert.equal((await requestExport()).status, 409);
  await queue.resume();
  assert((await ended(job)).returnvalue.token > turns.at(-1).token);
  assert.match((await ended(hanging.id)).failedReason, /aborted/);
  await eventually(async () => !(await isLocked(1)) && !(await isLocked(2)));

  const running = await queue.add("sync", { customer: 3, milliseconds: 500 });
  await eventually(() => isLocked(3));
  for (const worker of workers) worker.kill("SIGTERM");
  assert.deepEqual(await Promise.all(workers.map((worker) => worker.ended)), [0, 0]);
  assert((await ended(running.id)).returnvalue.token > 0);
  assert.equal(await isLocked(3), false);
});

test("on SIGTERM the service finishes its running request and turns the waiting one away", async () => {
  const service = node("examples/node/express-service.mjs");
  const [, port] = await service.says(/port (\d+)/);
  const ship = () => fetch(`http://127.0.0.1:${port}/orders/42/ship`, { method: "POST" });
  const responses = Promise.all([ship(), ship()]);
  await service.says(/shipping/);
  await eventually(async () => (await client.lock("order:42").status()).waiters === 1);

  service.kill("SIGTERM");
  assert.deepEqual((await responses).map(({ status }) => status).sort(), [200, 503]);
  assert.equal(await service.ended, 0);
  assert.equal((await client.lock("order:42").status()).locked, false);
});
