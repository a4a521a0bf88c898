// watchlock/sql on SQLite, in both builds. tests/sql has the other databases and drivers.

import assert from "node:assert/strict";
import { test } from "node:test";

import initSqlite from "sql.js";
import { createTable, fence } from "watchlock/sql";

import { BUILDS, startRedis, unique } from "./support.mjs";

const [{ Database }, ...servers] = await Promise.all([initSqlite(), startRedis(), startRedis()]);

for (const [build, open] of Object.entries(BUILDS)) {
  test(`${build}: a fence refuses an earlier holder, and what cannot fence`, async (t) => {
    const [client, forgetful] = servers.map(({ url }) => open(url));
    t.after(() => Promise.all([client.close({ grace: 0 }), forgetful.close({ grace: 0 })]));
    const database = new Database();
    const run = (sql, values) => database.exec(sql, values)[0]?.values;
    const connection = { dialect: "sqlite", run };
    await createTable(connection);

    const name = unique();
    const earlier = await client.lock(name).acquire();
    await fence(connection, await earlier.reenter());
    const later = await forgetful.lock(name).acquire();
    await fence(connection, later);
    await assert.rejects(fence(connection, earlier), { code: "LOCK_LOST", message: /a later holder/ });
    const token = await client.once(name, (hold) => fence(connection, hold).then(() => hold.token));
    assert.deepEqual(run("SELECT name, token FROM watchlock_fence ORDER BY token"), [
      [name, later.token],
      [`watchlock:once:${name}`, token],
    ]);

    const reader = await client.rwLock(unique()).read().acquire();
    for (const [given, hold, message] of [
      [connection, reader, /holders overlap/],
      [connection, later.token, /must be a hold/],
      [database, later, /connection must be/],
      [{ dialect: "oracle", run }, later, /"oracle"/],
      [{ dialect: "sqlite", run() {} }, later, /no verdict/],
    ]) {
      await assert.rejects(fence(given, hold), { code: "INVALID_ARGUMENT", message });
    }

    const releasing = { dialect: "sqlite", run: (...given) => later.release().then(() => run(...given)) };
    await assert.rejects(fence(releasing, later), { code: "LOCK_LOST", reason: "released" });
  });
}
