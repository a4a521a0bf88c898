// Takes turns on a lock until it is killed.

import console from "node:console";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "watchlock";

const client = new Client(process.argv[2], { watchdogTimeout: 1500 });
for (;;) {
  await client.lock("printer").run(async (hold) => {
    console.log(`has the lock, with token ${hold.token}`);
    await sleep(600);
    console.log("is done");
  });
}
