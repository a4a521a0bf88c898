// A payment service whose handler outlasts three leases.

import { setTimeout as sleep } from "node:timers/promises";

import express from "express";
import Redis from "ioredis";
import { Client } from "watchlock";
import { idempotent } from "watchlock/express";

const LEASE_MS = 1500;
const [url, onCrash] = process.argv.slice(2);
const ledger = new Redis(url);
const client = new Client(url, { watchdogTimeout: LEASE_MS });

const app = express().use(express.json());
app.post("/payments", idempotent(client, { scope: () => "ada", onCrash }), async (req, res) => {
  await ledger.rpush(req.body.account, process.pid);
  if (res.locals.hold.attempt === 1) await sleep(3.2 * LEASE_MS);
  res.status(201).json({ receipt: crypto.randomUUID(), attempt: res.locals.hold.attempt });
});
const server = app.listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
