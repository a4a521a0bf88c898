// Adds one to the balance under the lock, for ever. ../README.md describes a turn.
import { spawn } from "node:child_process";
import { openSync, writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, WatchlockError } from "watchlock";

const [url, timeout, name, journalPath, psql, ...psqlOptions] = process.argv.slice(2);
const store = spawn(psql, psqlOptions, { stdio: ["pipe", "pipe", "inherit"] });
const answers = createInterface({ input: store.stdout })[Symbol.asyncIterator]();
const journal = openSync(journalPath, "a");

function record(event, detail) {
  writeSync(journal, `${event} ${name} ${detail} ${Date.now() / 1000}\n`);
}

async function select(call) {
  store.stdin.write(`SELECT ${call};\n`);
  return (await answers.next()).value.trim();
}

async function turn(hold) {
  record("enter", hold.token);
  const balance = await select(`read_balance(${hold.token})`);
  for (let ticks = Math.random() < 0.025 ? 60 : 1; ticks > 0; ticks--) {
    await sleep(50);
    record(hold.held ? "held" : "lost", hold.token);
  }
  const isAccepted = balance && (await select(`write_balance(${hold.token}, ${Number(balance) + 1})`));
  record(isAccepted ? "wrote" : "refused", hold.token);
  record(hold.held ? "held" : "lost", hold.token);
}

const lock = new Client(url, { watchdogTimeout: timeout * 1000 }).lock("account");
for (;;) {
  try {
    await lock.run(turn);
  } catch (error) {
    if (!(error instanceof WatchlockError)) throw error;
    record("error", error.code);
    await sleep(50);
  }
}
