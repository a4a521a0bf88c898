// An Express service that shuts down gracefully: running work finishes, and waiting requests are turned away.
//
//   WATCHLOCK_URL=redis://127.0.0.1:6379 PORT=3000 node express-service.mjs

import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Busy, Client, Closed, Unavailable } from "watchlock";

const client = new Client(process.env.WATCHLOCK_URL ?? "redis://127.0.0.1:6379");
const app = express();

app.post("/orders/:id/ship", async (req, res) => {
  const shipment = await client.lock(`order:${req.params.id}`, { wait: 10_000 }).run(async (hold) => {
    console.log(`shipping order ${JSON.stringify(req.params.id)}`);
    await sleep(2000, undefined, { signal: hold.signal }); // The work, which stops if the lock is lost.
    return { order: req.params.id, fence: hold.token };
  });
  res.json(shipment);
});

app.use((error, req, res, next) => {
  if (error instanceof Busy) res.sendStatus(409);
  else if (error instanceof Closed || error instanceof Unavailable) res.sendStatus(503);
  else next(error);
});

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`listening on port ${server.address().port}`);
});

process.once("SIGTERM", async () => {
  server.close();
  await client.close({ grace: 20_000 });
  console.log("stopped");
});
