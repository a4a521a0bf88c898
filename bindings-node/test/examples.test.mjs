import assert from "node:assert/strict";
import { test } from "node:test";

import { Client } from "watchlock";

import { eventually, node, startRedis } from "./support.mjs";

const { url } = await startRedis();
const client = new Client(url);
Object.assign(process.env, { WATCHLOCK_URL: url, PORT: "0" });

test("a follower takes over from a deposed leader, which campaigns again", async () => {
  const first = node("examples/node/leader-election.mjs");
  const [, firstToken] = await first.says(/leading with token (\d+)/);
  const second = node("examples/node/leader-election.mjs");
  await second.says(new RegExp(`following pid ${first.pid} `));
  await eventually(async () => (await client.lock("leader").status()).waiters === 1);

  await client.lock("leader").forceRelease();
  const [, secondToken] = await second.says(/leading with token (\d+)/);
  assert(Number(secondToken) > Number(firstToken));
  await first.says(new RegExp(`deposed: removed\nfollowing pid ${second.pid} `));

  second.kill("SIGTERM");
  assert.equal(await second.ended, 0);
  await first.says(/following.*\nleading/);
});

test("on SIGTERM the service finishes its running request and turns the waiting one away", async () => {
  const service = node("examples/node/express-service.mjs");
  const [, port] = await service.says(/port (\d+)/);
  const ship = () => fetch(`http://127.0.0.1:${port}/orders/42/ship`, { method: "POST" });
  const responses = Promise.all([ship(), ship()]);
  await eventually(async () => (await client.lock("order:42").status()).waiters === 1);

  service.kill("SIGTERM");
  assert.deepEqual((await responses).map(({ status }) => status).sort(), [200, 503]);
  assert.equal(await service.ended, 0);
  assert.equal((await client.lock("order:42").status()).locked, false);
});
