// The Express middleware in several processes.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { eventually, node, startRedis, unique } from "./support.mjs";

const { url, admin } = await startRedis();

async function startService(...args) {
  const child = node(`${import.meta.dirname}/programs/payments.mjs`, url, ...args);
  const [, port] = await child.says(/port (\d+)/);
  async function pay(account) {
    const response = await fetch(`http://127.0.0.1:${port}/payments`, {
      method: "POST",
      headers: { "Content-Type": "application/json", "Idempotency-Key": account },
      body: JSON.stringify({ account }),
    });
    return { status: response.status, body: await response.text() };
  }
  return { child, pay };
}

describe("payments", { concurrency: true }, () => {
  test("200 duplicates over two processes charge once", async () => {
    const [services, account] = [await Promise.all([startService(), startService()]), unique()];
    // Half come together, and the rest all through the handler and after it.
    const duplicate = (_, n) => sleep(Math.max(0, n - 100) * 60).then(() => services[n % 2].pay(account));
    const responses = await Promise.all(Array.from({ length: 200 }, duplicate));
    responses.push(...(await Promise.all(services.map(({ pay }) => pay(account)))));

    assert.equal(await admin.llen(account), 1);
    assert.deepEqual(new Set(responses.map(({ status }) => status)), new Set([201, 409]));
    const receipts = responses.filter(({ status }) => status === 201).map(({ body }) => body);
    assert.equal(new Set(receipts).size, 1);
    assert(receipts.length > 1);
  });

  test("killing the runner causes no second charge, unless that is asked for", async () => {
    const [runner, survivor, retrier] = await Promise.all([
      startService(),
      startService(),
      startService("retry"),
    ]);
    const account = unique();
    const first = assert.rejects(runner.pay(account));
    await eventually(() => admin.llen(account));
    runner.child.kill("SIGKILL");
    await first;

    await eventually(async () => (await survivor.pay(account)).status !== 409);
    const { status, body } = await survivor.pay(account);
    assert.deepEqual([status, await admin.llen(account)], [500, 1]);
    assert.match(body, /outcome unknown/);
    assert.equal(JSON.parse((await retrier.pay(account)).body).attempt, 2);
  });
});
