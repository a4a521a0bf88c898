// The provider inside Medusa's own locking module, beside its Redis provider.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { before, test } = require("node:test");

const { MedusaModule } = require("@medusajs/framework/modules-sdk");
const { Client } = require("watchlock");

const options = { redisUrl: process.env.WATCHLOCK_URL };
const client = new Client(options.redisUrl, { prefix: "medusa_lock:" });
const CONFLICT = { type: "conflict" };
let locking;

before(async () => {
  const providers = [
    { id: "watchlock", resolve: require.resolve("./medusa-provider.cjs"), is_default: true, options },
    { id: "redis", resolve: "@medusajs/locking-redis", options },
  ];
  const declaration = { scope: "internal", options: { providers } };
  ({ locking } = await MedusaModule.bootstrap({
    moduleKey: "locking",
    defaultPath: require.resolve("@medusajs/locking"),
    declaration,
  }));
});

test("jobs take turns, whatever the order of their keys", async () => {
  let stock = 3;
  async function sell() {
    const left = stock;
    await client.ping();
    if (left > 0) stock = left - 1;
    return left > 0;
  }
  const orders = Array.from({ length: 10 }, (_, n) => (n % 2 ? ["a", "b"] : ["b", "a"]));
  const sales = await Promise.all(orders.map((keys) => locking.execute(keys, sell)));
  assert.equal(sales.filter(Boolean).length, 3);
});

test("a job that loses its key is told, and fails", async () => {
  const job = (signal) => Promise.all([once(signal, "abort"), client.lock("lost").forceRelease()]);
  await assert.rejects(locking.execute("lost", job), CONFLICT);
});

test("a step that is retried gets its lock again, and only its owner releases it", async () => {
  await locking.acquire("cart", { ownerId: "order-7", expire: 60 });
  const { token } = await client.lock("cart").status();
  await locking.acquire("cart", { ownerId: "order-7", expire: 60 });
  assert.equal((await client.lock("cart").status()).token, token);

  await assert.rejects(locking.acquire("cart", { ownerId: "order-8" }), CONFLICT);
  await assert.rejects(locking.execute("cart", assert.fail, { timeout: 1 }), CONFLICT);
  assert.equal(await locking.release("cart", { ownerId: "order-8" }), false);
  const waiter = locking.acquire("cart", { ownerId: "order-8", awaitQueue: true });
  assert.equal(await locking.release("cart", { ownerId: "order-7" }), true);
  await waiter;
});

test("a lock with no owner is not acquired twice", async () => {
  await locking.acquire("report");
  await assert.rejects(locking.acquire("report"), CONFLICT);
  assert.deepEqual([await locking.release("report"), await locking.release("report")], [true, false]);
});

test("releaseAll frees one owner's keys, even those that were taken together", async () => {
  await locking.acquire(["x", "y"], { ownerId: "one" });
  await locking.acquire("z", { ownerId: "two" });
  await locking.releaseAll({ ownerId: "one" });
  const { locks } = await client.list("[xyz]");
  assert.deepEqual(
    locks.map(({ name }) => name),
    ["z"],
  );
});

test("it shares its keys with Medusa's Redis provider", async () => {
  const theirs = { provider: "redis" };
  await locking.execute("shared", () => assert.rejects(locking.acquire("shared", theirs), /WRONGTYPE/));
  await locking.execute("shared", () => assert.rejects(locking.acquire("shared"), CONFLICT), theirs);
});
