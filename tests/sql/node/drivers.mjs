// Each library that watchlock/sql knows. $URLS has those of the databases, and of two Redis servers on which an earlier
// and a later hold of one name can both be held.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";

import knex from "knex";
import mysqlCallbacks from "mysql2";
import mysql from "mysql2/promise";
import pg from "pg";

const require = createRequire(new URL("../../../package.json", import.meta.url));
const { Client } = require("watchlock");
const { createTable, fence } = require("watchlock/sql");

const urls = JSON.parse(process.env.URLS);

/** For a library whose transactions are begun and ended by statements. */
function byStatements(connection, query, outside, close) {
  async function transaction(body) {
    await query("BEGIN");
    try {
      await body(connection);
    } catch (error) {
      await query("ROLLBACK");
      throw error;
    }
    await query("COMMIT");
  }
  return { query, transaction, outside: [connection, ...outside], close };
}

function withKnex(client, connection) {
  const database = knex({ client, connection, useNullAsDefault: true });
  const transaction = (body) => database.transaction(body);
  return {
    query: (sql) => database.raw(sql),
    transaction,
    outside: [database],
    close: () => database.destroy(),
  };
}

const LIBRARIES = {
  async pg() {
    const pool = new pg.Pool({ connectionString: urls.postgres });
    const client = await pool.connect();
    return byStatements(
      client,
      (sql) => client.query(sql),
      [pool],
      () => (client.release(), pool.end()),
    );
  },
  async mysql2() {
    const pool = mysql.createPool(urls.mysql);
    const connection = await pool.getConnection();
    return byStatements(
      connection,
      (sql) => connection.query(sql),
      [pool],
      () => pool.end(),
    );
  },
  "mysql2 with callbacks"() {
    const connection = mysqlCallbacks.createConnection({ uri: urls.mysql, rowsAsArray: true });
    const promised = connection.promise();
    return byStatements(
      connection,
      (sql) => promised.query(sql),
      [],
      () => promised.end(),
    );
  },
  "Knex on PostgreSQL": () => withKnex("pg", urls.postgres),
  "Knex on MySQL": () => withKnex("mysql2", urls.mysql),
  "Knex on SQLite": () => withKnex("better-sqlite3", { filename: urls.sqlite.slice("sqlite:///".length) }),
  async "a function on PostgreSQL"() {
    const client = new pg.Client(urls.postgres);
    await client.connect();
    const run = async (sql, values) => (await client.query(sql, values)).rows;
    return byStatements({ dialect: "postgres", run }, run, [], () => client.end());
  },
  async "a function on MySQL, with prepared statements"() {
    const connection = await mysql.createConnection(urls.mysql);
    const run = async (sql, values) => (await connection.execute(sql, values))[0];
    const query = (sql) => connection.query(sql);
    // A function does not say whether a transaction is open, and only PostgreSQL itself does.
    return { ...byStatements({ dialect: "mysql", run }, query, [], () => connection.end()), outside: [] };
  },
};

for (const [library, open] of Object.entries(LIBRARIES)) {
  test(library, async (t) => {
    const { query, transaction, outside, close } = await open();
    const clients = urls.redis.map((url) => new Client(url));
    t.after(() => Promise.all([close(), ...clients.map((client) => client.close({ grace: 0 }))]));
    await query("DROP TABLE watchlock_fence");
    await (outside[0] ? createTable(outside[0]) : transaction(createTable));

    const name = `${library}: '?' $1 \\ \0`;
    const earlier = await clients[0].lockAll([name, library]).acquire();
    const later = await clients[1].lock(name).acquire();
    for (const connection of outside) {
      await assert.rejects(fence(connection, earlier), {
        code: "INVALID_ARGUMENT",
        message: /not in a trans/,
      });
    }

    const undone = transaction((connection) => fence(connection, later).then(() => Promise.reject("undone")));
    await assert.rejects(undone, /undone/);
    for (const hold of [earlier, earlier, later]) await transaction((connection) => fence(connection, hold));
    const refused = transaction((connection) => fence(connection, earlier));
    await assert.rejects(refused, { code: "LOCK_LOST", message: /a later holder/ });
  });
}

for (const [library, open] of Object.entries({
  pg: () => new pg.Pool({ connectionString: urls.postgres }),
  mysql2: () => mysql.createPool(urls.mysql),
})) {
  test(`a pool of ${library} is refused although BEGIN was sent through it`, async (t) => {
    const pool = open();
    const client = new Client(urls.redis[0]);
    t.after(() => Promise.all([pool.end(), client.close()]));
    await createTable(pool);
    await pool.query("BEGIN");
    const fenced = client.lock(`a pool of ${library}`).run((hold) => fence(pool, hold));
    await assert.rejects(fenced, { code: "INVALID_ARGUMENT", message: /give fence its connection/ });
  });
}
