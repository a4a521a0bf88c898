// However a callback of `once` fails, the hold ends.

import assert from "node:assert/strict";
import { test } from "node:test";

import { BUILDS, startRedis, unique, watchWarnings } from "./support.mjs";

const { url } = await startRedis();

function revoked() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}

const THROWN = [
  Object.assign(new Error(), { message: 7 }),
  Object.defineProperty(new Error(), "message", { get: assert.fail }),
  Object.defineProperty(new Error(), "name", { value: Object.create(null) }),
  revoked(),
  undefined,
];

const throwing = (error) => () => {
  throw error;
};

/** Not `assert.rejects`, which would look into the error. */
const fails = async (call) =>
  assert.ok(
    await call.then(
      () => false,
      () => true,
    ),
  );

for (const [build, makeClient] of Object.entries(BUILDS)) {
  const client = makeClient(url);

  async function stateAfter(operation, options, key = unique()) {
    await fails(client.once(key, operation, options));
    assert.equal(client.stats().held, 0);
    return (await client.onceStatus(key)).state;
  }

  test(`${build}: whatever a callback throws, the key stops running`, async (t) => {
    watchWarnings(t);
    for (const thrown of THROWN.map(throwing)) {
      const key = unique();
      assert.match(await stateAfter(thrown), /failed|crashed/);
      assert.equal(await stateAfter(assert.fail, { retryOn: thrown }), "crashed");
      assert.equal(await stateAfter(() => 1, { codec: { encode: thrown, decode: Number } }), "unstorable");
      assert.equal(await stateAfter(() => 1, { codec: { encode: Number, decode: thrown } }), "done");
      assert.equal(await stateAfter(() => ({ toJSON: thrown })), "unstorable");
      assert.equal(await stateAfter(assert.fail, {}, key), "failed");
      assert.equal(await stateAfter(() => 1, { recover: thrown }, key), "failed");
    }
  });

  test(`${build}: recover and resolve go through the codec, and an error of recover is the cause`, async () => {
    const [keys, codec, cause] = [
      [unique(), unique()],
      { encode: String, decode: BigInt },
      new Error("down"),
    ];
    for (const key of keys) await stateAfter(assert.fail, {}, key);
    await assert.rejects(client.once(keys[0], assert.fail, { recover: throwing(cause) }), {
      code: "OUTCOME_UNKNOWN",
      cause,
    });
    const healed = await client.onceDetailed(keys[0], assert.fail, { codec, recover: async () => 7n });
    assert.deepEqual(healed, { value: 7n, replayed: true });
    for (const bad of [undefined, 8n]) await assert.rejects(client.resolve(keys[1], bad), /cannot be stored/);
    assert.ok(await client.resolve(keys[1], 8n, { codec }));
    assert.equal(await client.once(keys[1], assert.fail, { codec }), 8n);
  });
}
