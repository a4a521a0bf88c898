// A provider for Medusa's locking module, on the same keys as its own Redis provider. In medusa-config:
//
//   { resolve: "@medusajs/medusa/locking", options: { providers: [
//     { id: "watchlock", resolve: "./src/medusa-provider.cjs", is_default: true, options: { redisUrl } },
//   ] } }
//
// A workflow locks in one step and releases in another, perhaps in another process, and any step may be retried.
// So its locks have an owner that it names. Medusa's durations are seconds.
//
// While both providers run, they exclude each other, but a refused `acquire` of the old one fails with WRONGTYPE.

const { asValue } = require("@medusajs/framework/awilix");
const { MedusaError, ModuleProvider, Modules } = require("@medusajs/framework/utils");
const { Busy, Client, LockLost } = require("watchlock");

/** watchlock's longest lease, for a lock that Medusa gives no expiry. */
const FOREVER = 10 * 365 * 24 * 3_600_000;
/** The owner of a lock that was given none. Anybody may release it, and nobody acquires it again. */
const ANYBODY = "*";

const milliseconds = (seconds) => Math.max(seconds || 1, 1) * 1000;
const listOf = (keys) => [...new Set([keys].flat())].sort();

class WatchlockProvider {
  static identifier = "locking-watchlock";
  #client;

  constructor({ watchlock }) {
    this.#client = watchlock;
  }

  /** The watchdog renews the keys while the job runs, and the job's signal aborts if they are lost. */
  async execute(keys, job, { timeout, expire } = {}) {
    const options = { wait: milliseconds(timeout ?? 5), watchdogTimeout: milliseconds(expire ?? 60) };
    return asConflict(this.#client.lockAll(listOf(keys), options).run((hold) => job(hold.signal)));
  }

  async acquire(keys, { ownerId, expire, awaitQueue } = {}) {
    const [owner, lease] = [ownerId ?? ANYBODY, expire ? milliseconds(expire) : FOREVER];
    // A step that is retried gets its own lock again. One that asks to queue waits for its owner too.
    const options = { owner, lease, wait: awaitQueue ? Infinity : 0 };
    if (owner === ANYBODY || awaitQueue) options.reentrant = false;
    await asConflict(this.#client.lockAll(listOf(keys), options).acquire());
  }

  async release(keys, { ownerId } = {}) {
    const released = await Promise.all(listOf(keys).map((key) => this.#release(key, ownerId ?? ANYBODY)));
    return released.every(Boolean);
  }

  async releaseAll(options) {
    const { locks } = await this.#client.list();
    const keys = locks.map(({ name }) => name);
    await this.release(keys, options);
  }

  async #release(key, owner) {
    try {
      const hold = await this.#client.lock(key, { owner, lease: FOREVER }).resume();
      await hold?.release();
      return hold !== null;
    } catch (error) {
      if (error instanceof LockLost) return false;
      throw error;
    }
  }
}

async function asConflict(call) {
  try {
    return await call;
  } catch (error) {
    const isConflict = error instanceof Busy || error instanceof LockLost;
    throw isConflict ? new MedusaError(MedusaError.Types.CONFLICT, error.message) : error;
  }
}

async function connect({ container, options: { redisUrl, namespace = "medusa_lock:" } }) {
  container.register({ watchlock: asValue(new Client(redisUrl, { prefix: namespace })) });
}

module.exports = ModuleProvider(Modules.LOCKING, { services: [WatchlockProvider], loaders: [connect] });
