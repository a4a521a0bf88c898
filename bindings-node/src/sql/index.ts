// Fencing a transaction in PostgreSQL, MySQL or SQLite, with a hold of either build.

import { checked, errorOf } from "../driver";
import type { Failure } from "../driver";
import { Hold } from "../hold";
import { runnerFor } from "./connections";
import type { Connection } from "./connections";
import { TABLES } from "./tables";

export type { Connection, Dialect, Statements } from "./connections";

interface Statement {
  sql: string;
  values: (string | number)[];
  /** For a query, the name to judge its answer with. */
  checks: string | null;
}

/**
 * Shuts every earlier holder out of the database, and keeps later ones waiting until the transaction ends. Make it the
 * transaction's first statement.
 *
 * It waits for the transaction of an earlier holder that is still open. It rejects with `LockLost` if the hold is lost
 * or a later holder has been there, and with `InvalidArgument` outside a transaction, or for a read hold or a
 * semaphore's. After any error, roll the transaction back.
 */
export async function fence(connection: Connection, hold: Hold): Promise<void> {
  const { id, tokens } = Hold.stateOf("hold", hold);
  const driver = Hold.driverOf(hold);
  const runner = runnerFor(connection);
  hold.check();
  const statements = checked(() => driver.fence(id, tokens, runner.dialect, runner.wantsQuestion ?? false));
  for (const { sql, values, checks } of JSON.parse(statements) as Statement[]) {
    const rows = await runner.run(sql, values);
    const failure = checks !== null && driver.judgeFence(checks, answerIn(rows), runner.isOutside ?? false);
    if (failure) throw errorOf(JSON.parse(failure) as Failure);
  }
  hold.check();
}

/** Makes the table that `fence` needs, unless it exists. Several processes may call it at once. */
export async function createTable(connection: Connection): Promise<void> {
  const runner = runnerFor(connection);
  await runner.run(TABLES[runner.dialect], []);
}

/** A row may be an object or an array. */
function answerIn(rows: unknown): string {
  return Array.isArray(rows) ? String(Object.values(Object(rows[0]) as object)[0]) : "";
}
