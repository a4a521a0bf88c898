// Drives the redlock package, by the part of the protocol in tests/workers/README.md that it can speak.
import { createInterface } from "node:readline";

import Redis from "ioredis";
import Redlock from "redlock";

const LEASE_MS = 30_000;
const known = new Map();

async function perform({ id, op, url, lock, hold }) {
  switch (op) {
    case "connect":
      known.set(id, new Redlock([new Redis(url)], { retryCount: 0 }));
      return null;
    case "try_acquire":
      try {
        known.set(id, await known.get(lock.client).lock(lock.name, LEASE_MS));
      } catch (error) {
        if (error instanceof Redlock.LockError) return null;
        throw error;
      }
      return { name: lock.name, token: 0, tokens: {}, attempt: 0 };
    case "release":
      await known.get(hold).unlock();
      return null;
    default:
      return null;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  const outcome = await perform(request).then(
    (ok) => ({ ok }),
    (error) => ({ error: { code: "UNEXPECTED", message: String(error) } }),
  );
  console.log(JSON.stringify({ id: request.id, ...outcome }));
}
process.exit();
