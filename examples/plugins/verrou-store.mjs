// A store for verrou, and so for AdonisJS's locks, on the same keys as verrou's own Redis store:
//
//   new Verrou({ default: "redis", stores: { redis: { driver: watchlockStore(Client.from(redis)) } } })
//
// verrou names each lock's owner, so a lock that is serialized can be released by another process.

import { E_LOCK_NOT_OWNED } from "@verrou/core";
import { LockLost } from "watchlock";

/** watchlock's longest lease, for a lock that verrou gives no TTL. */
const FOREVER = 10 * 365 * 24 * 3_600_000;

export const watchlockStore = (client) => ({ factory: () => new WatchlockStore(client) });

export class WatchlockStore {
  #client;

  constructor(client) {
    this.#client = client;
  }

  /** Callers may share one verrou lock, and so its owner. They must still take turns. */
  async save(key, owner, ttl) {
    const lock = this.#client.lock(key, { owner, lease: ttl || FOREVER, reentrant: false });
    return (await lock.tryAcquire()) !== null;
  }

  delete(key, owner) {
    return this.#asOwner(key, owner, (hold) => hold.release());
  }

  extend(key, owner, duration) {
    return this.#asOwner(key, owner, (hold) => hold.extend(duration));
  }

  async exists(key) {
    return (await this.#client.lock(key).status()).locked;
  }

  async forceDelete(key) {
    await this.#client.lock(key).forceRelease({ foreign: true });
  }

  async #asOwner(key, owner, action) {
    const hold = await this.#client.lock(key, { owner, lease: FOREVER }).resume();
    if (!hold) throw new E_LOCK_NOT_OWNED();
    try {
      await action(hold);
    } catch (error) {
      throw error instanceof LockLost ? new E_LOCK_NOT_OWNED() : error;
    }
  }
}
