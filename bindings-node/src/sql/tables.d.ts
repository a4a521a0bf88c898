// The build writes `tables.js` from the files in `core/sql`.

/** For each dialect, the statement that makes the table. */
export const TABLES: Record<"postgres" | "mysql" | "sqlite", string>;
