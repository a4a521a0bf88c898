// Payments with an idempotency key, a lock on the account and a fenced write.
//
// The key keeps a retry from paying twice. The lock keeps two payments from spending one balance. The fence keeps a
// payment that has lost its lock from writing.
//
//   WATCHLOCK_URL=redis://127.0.0.1:6379 PORT=3000 node payments.mts

import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Busy, Client, Closed, LockLost, Unavailable } from "watchlock";
import type { Hold } from "watchlock";
import { idempotent } from "watchlock/express";

declare module "express-serve-static-core" {
  interface Request {
    user: string;
  }
}

const TOKENS = new Map([
  ["Bearer first", "ada"],
  ["Bearer refreshed", "ada"],
]);

/** Stands for a row in your database, where each method is the one statement above it. */
const account = {
  balance: 100,
  fence: 0,
  // UPDATE account SET fence = $token WHERE id = $id AND fence <= $token RETURNING balance
  read(token: number): number | undefined {
    if (this.fence > token) return undefined;
    this.fence = token;
    return this.balance;
  },
  // UPDATE account SET balance = $balance WHERE id = $id AND fence = $token
  write(token: number, balance: number): boolean {
    if (this.fence === token) this.balance = balance;
    return this.fence === token;
  },
};

/** Only for when nothing was written: `Idempotency-Store` frees the key for the retry. */
function tryAgain(res: express.Response, status: number) {
  res.set({ "Retry-After": "1", "Idempotency-Store": "false" }).sendStatus(status);
}

async function debit(res: express.Response, amount: number, token: number) {
  const before = account.read(token);
  if (before === undefined) return tryAgain(res, 503);
  if (before < amount) return res.sendStatus(402);
  await sleep(1000); // A fraud check, say, during which the lock may be lost.
  if (!account.write(token, before - amount)) return tryAgain(res, 503);
  res.status(201).json({ balance: before - amount });
}

const client = new Client(process.env.WATCHLOCK_URL ?? "redis://127.0.0.1:6379");
const app = express();

app.use(express.json(), (req, res, next) => {
  const user = TOKENS.get(req.get("Authorization") ?? "");
  if (!user) return res.sendStatus(401);
  req.user = user;
  next();
});

app.post("/payments", idempotent(client, { scope: (req) => req.user, required: true }), async (req, res) => {
  const amount = req.body?.amount;
  if (!Number.isSafeInteger(amount) || amount <= 0) return res.sendStatus(422);
  let hold: Hold;
  try {
    hold = await client.lock(`account:${req.user}`, { wait: 2000 }).acquire();
  } catch (error) {
    if (error instanceof Busy) return tryAgain(res, 409);
    if (error instanceof Closed || error instanceof Unavailable) return tryAgain(res, 503);
    throw error;
  }
  try {
    await debit(res, amount, hold.token);
  } finally {
    // The database has had the last word, so a loss changes nothing now.
    await hold.release().catch((error) => error instanceof LockLost || Promise.reject(error));
  }
});

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1");

// The server waits for the payments whose callers are still there, and the client then for the rest.
process.once("SIGTERM", () => server.close(() => void client.close()));
