// Leader election: start this on several hosts, and one of them leads at a time.
//
//   WATCHLOCK_URL=redis://127.0.0.1:6379 node leader-election.mjs

import { setTimeout as sleep } from "node:timers/promises";
import { Client, LockLost, Unavailable } from "watchlock";

const client = new Client(process.env.WATCHLOCK_URL ?? "redis://127.0.0.1:6379", { watchdogTimeout: 3000 });
const leadership = client.lock("leader");

const stopping = new AbortController();
process.once("SIGTERM", () => stopping.abort()).once("SIGINT", () => stopping.abort());

async function lead(hold) {
  console.log(`leading with token ${hold.token}`);
  // A round of work. Give the token to whatever it writes to, so that a deposed leader is refused.
  while (!hold.signal.aborted && !stopping.signal.aborted) await sleep(100);
}

while (!stopping.signal.aborted) {
  try {
    const { holder } = await leadership.status();
    console.log(holder ? `following pid ${holder.pid} on ${holder.host}` : "campaigning");
    await leadership.run(lead, { signal: stopping.signal });
  } catch (error) {
    if (error instanceof LockLost) {
      console.log(`deposed: ${error.reason}`);
    } else if (error instanceof Unavailable) {
      console.log(error.message);
      await sleep(1000);
    } else if (error !== stopping.signal.reason) {
      throw error;
    }
  }
}
await client.close();
