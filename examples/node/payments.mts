// Charges a card at a provider, and books the amount to an account: once, whatever fails.

import express from "express";
import pg from "pg";
import { Client, NOT_DONE, type Hold } from "watchlock";
import { idempotent } from "watchlock/express";
import { fence } from "watchlock/sql";

const client = new Client(process.env.WATCHLOCK_URL!, { watchdogTimeout: 3000 });
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const provider = (path: string, options?: RequestInit) =>
  fetch(process.env.PROVIDER_URL + path, { ...options, signal: AbortSignal.timeout(3000) });

/** Books a charge, unless that has been done. So it is safe to call again after any error. */
async function book(answer: Response): Promise<Response> {
  if (answer.status === 402) return Response.json({ error: "declined" }, { status: 402 });
  if (!answer.ok) throw new Error(`the provider answered ${answer.status}`);
  const { id, account, amount } = (await answer.json()) as { id: string; account: string; amount: number };
  return client.lock(`account:${account}`, { wait: 5000 }).run(async (hold) => {
    const db = await pool.connect();
    try {
      await db.query("BEGIN");
      await fence(db, hold);
      let [booking] = (await db.query("SELECT balance FROM booking WHERE charge = $1", [id])).rows;
      if (!booking) {
        const [before] = (await db.query("SELECT balance FROM account WHERE id = $1", [account])).rows;
        booking = { balance: Number(before.balance) + amount };
        await db.query("UPDATE account SET balance = $1 WHERE id = $2", [booking.balance, account]);
        await db.query("INSERT INTO booking VALUES ($1, $2)", [id, booking.balance]);
      }
      await db.query("COMMIT");
      db.release();
      return Response.json({ charge: id, balance: Number(booking.balance) }, { status: 201 });
    } catch (error) {
      db.release(true); // Closing the connection rolls back.
      throw error;
    }
  });
}

async function recover(hold: Hold) {
  const answer = await provider(`/charges?key=${encodeURIComponent(hold.name)}`);
  return answer.status === 404 ? NOT_DONE : book(answer);
}

const userId = (req: express.Request) => req.get("User"); // This stands for your authentication.
const validate: express.RequestHandler = (req, res, next) =>
  Number.isSafeInteger(req.body?.amount) && req.body.amount > 0 ? next() : res.sendStatus(422);
const once = idempotent(client, { scope: userId, required: true, recover });

const app = express().post("/payments", express.json(), validate, once, async (req, res) => {
  const headers = { "Idempotency-Key": res.locals.hold!.name };
  const body = JSON.stringify({ account: userId(req), amount: req.body.amount });
  const booked = await book(await provider("/charges", { method: "POST", headers, body }));
  res.status(booked.status).json(await booked.json());
});

const server = app.listen(Number(process.env.PORT), "127.0.0.1");

// The server waits for the payments whose callers are still there, and the client then for the rest.
process.once("SIGTERM", () => server.close(() => void client.close().then(() => pool.end())));
