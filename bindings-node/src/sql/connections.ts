// How each library runs a statement, and what it knows of its transaction.

import { InvalidArgument } from "../errors";

/** A database that a transaction can be fenced in. `mysql` covers MariaDB. */
export type Dialect = "postgres" | "mysql" | "sqlite";

/** Any other library, such as Prisma. */
export interface Statements {
  dialect: Dialect;
  /**
   * Runs a statement in the transaction, and gives its rows, if it has any. The placeholders are the database's own:
   * `$1` in PostgreSQL, and otherwise `?`.
   */
  run(sql: string, values: (string | number)[]): unknown;
}

/** A client of pg, a connection of mysql2, a transaction of Knex, or a way to run statements. */
export type Connection =
  Statements | { query(...values: never[]): unknown } | { raw(...values: never[]): unknown };

/** @internal */
export interface Runner extends Statements {
  /** Whether each placeholder has to be a `?`. */
  wantsQuestion?: boolean;
  /**
   * Whether the last write is known to have been committed by itself. A pool always counts as outside: after a `BEGIN`
   * through it, any later statement may go to another connection.
   */
  isOutside?: boolean;
}

type Query = (sql: string, values: unknown[]) => Promise<unknown>;

/** The little that is needed of each library, none of which is a dependency. */
interface Known extends Partial<Statements> {
  query: Query;
  raw: Query;
  client?: { dialect?: string };
  isTransaction?: boolean;
  promise?(): Known;
}

/** With the other names that Knex and Prisma have for them. */
const DIALECTS = new Map<unknown, Dialect>([
  ["postgres", "postgres"],
  ["postgresql", "postgres"],
  ["mysql", "mysql"],
  ["mariadb", "mysql"],
  ["sqlite", "sqlite"],
  ["sqlite3", "sqlite"],
]);

/** @internal */
export function runnerFor(connection: unknown): Runner {
  const known = Object(connection) as Known;
  if ("raw" in known && known.client?.dialect) return knex(known);
  if (typeof known.run === "function" && typeof known.dialect === "string") {
    return { dialect: dialectOf(known.dialect), run: (sql, values) => known.run?.(sql, values) };
  }
  if ("escapeId" in known && "execute" in known) return mysql2(known.promise?.() ?? known);
  if ("escapeLiteral" in known || "Client" in known) {
    const run: Runner["run"] = async (sql, values) => rowsOf(await known.query(sql, values));
    return { dialect: "postgres", run, isOutside: "totalCount" in known };
  }
  // It is not quoted, since a connection has a password.
  throw new InvalidArgument(
    "connection must be a client of pg, a connection of mysql2, a transaction of Knex, or { dialect, run }",
  );
}

function dialectOf(name: unknown): Dialect {
  const dialect = DIALECTS.get(name);
  if (dialect) return dialect;
  throw new InvalidArgument(`dialect (${JSON.stringify(name)}) must be postgres, mysql or sqlite`);
}

function rowsOf(result: unknown): unknown {
  return (result as { rows: unknown }).rows;
}

function knex(transaction: Known): Runner {
  const dialect = dialectOf(transaction.client?.dialect);
  return {
    dialect,
    wantsQuestion: true,
    isOutside: !transaction.isTransaction,
    // Knex gives the driver's own result.
    async run(sql, values) {
      const result = await transaction.raw(sql, values);
      if (dialect === "postgres") return rowsOf(result);
      return dialect === "mysql" ? (result as unknown[])[0] : result;
    },
  };
}

function mysql2(connection: Known): Runner {
  const isPool = "getConnection" in connection;
  const runner: Runner = {
    dialect: "mysql",
    async run(sql, values) {
      const [result] = (await connection.query(sql, values)) as [{ serverStatus?: number }];
      // The lowest bit of the status that follows a write says whether a transaction is open.
      if (result.serverStatus !== undefined) runner.isOutside = isPool || result.serverStatus % 2 === 0;
      return result;
    },
  };
  return runner;
}
