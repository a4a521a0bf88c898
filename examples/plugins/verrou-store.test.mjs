// verrou's own suite for stores, and one key that is shared with its Redis store.

import { assert } from "@japa/assert";
import { configure, run, test } from "@japa/runner";
import { LockFactory } from "@verrou/core";
import { RedisStore } from "@verrou/core/drivers/redis";
import { registerStoreTestSuite } from "@verrou/core/test_suite";
import Redis from "ioredis";
import { Client } from "watchlock";

import { WatchlockStore } from "./verrou-store.mjs";

const redis = new Redis(process.env.WATCHLOCK_URL);
const createStore = () => new WatchlockStore(Client.from(redis));

function register() {
  test.group("the watchlock store", (group) => {
    group.each.setup(() => redis.flushall());
    registerStoreTestSuite({ test, createStore });

    test("shares its keys with the Redis store", async ({ assert }) => {
      const stores = [createStore(), new RedisStore({ connection: redis })];
      const [ours, theirs] = stores.map((store) => new LockFactory(store).createLock("job"));
      assert.deepEqual(await ours.run(() => theirs.acquireImmediately()), [true, false]);
      assert.deepEqual(await theirs.run(() => ours.acquireImmediately()), [true, false]);
    });
  });
}

configure({
  files: () => [new URL(import.meta.url)],
  importer: register,
  plugins: [assert()],
  timeout: 20_000,
});
await run();
redis.disconnect();
