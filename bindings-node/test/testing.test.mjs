// `client.testing`, and what test runners need of a client.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client } from "watchlock";

const urlOf = (t) => `memory://${import.meta.filename} › ${t.name}`;

test("signals have aborted when lose or advance returns, in every client", async (t) => {
  const [client, { testing }] = [new Client(urlOf(t)), new Client(urlOf(t))];
  const holds = [{}, { lease: 600_000 }, {}].map((options, at) => client.lock(`${at}`, options).acquire());
  const signals = (await Promise.all(holds)).map((hold) => hold.signal);
  const reasons = () => signals.map((signal) => signal.reason?.reason);
  testing.lose("0");
  assert.deepEqual(reasons(), ["removed", undefined, undefined]);
  testing.advance(600_000);
  assert.deepEqual(reasons(), ["removed", "lease", undefined]);
});

test("a held name is busy until it is released, and waits end without sleeping", async (t) => {
  const client = new Client(urlOf(t));
  client.testing.hold("a");
  const [hasty, patient] = [600_000, 6_000_000].map((wait) => client.lock("a", { wait }).acquire());
  client.testing.advance(601_000);
  await assert.rejects(hasty, { code: "BUSY" });
  assert.equal(client.stats().waiting, 1);
  client.testing.release("a");
  await (await patient).release();
  for (const bad of [-1, "1", NaN, Infinity]) {
    assert.throws(() => client.testing.advance(bad), { code: "INVALID_ARGUMENT", message: /duration/ });
  }
});

test("a holder can still release after a close has ended", async (t) => {
  const client = new Client(urlOf(t));
  const hold = await client.lock("a").acquire();
  await client.close({ grace: 0 });
  await assert.rejects(hold.release(), { reason: "closed" });
  assert.equal((await new Client(urlOf(t)).lock("a").status()).locked, false);
  await assert.rejects(client.ping(), { code: "CLOSED" });
  await client.close();
});
