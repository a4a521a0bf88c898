// The entry `watchlock/redlock`: the interface of redlock 5, on the same keys.

import { Busy, Client, InvalidArgument, LockLost, Unavailable } from "../index";
import type { Hold, LockOptions } from "../index";
import { timers } from "../runtime";
import { ExecutionError, ResourceLockedError, attemptsOf } from "./outcomes";
import type { ExecutionResult, ExecutionStats } from "./outcomes";

export { ExecutionError, ResourceLockedError };
export type { ExecutionResult, ExecutionStats };

const { EventEmitter } = process.getBuiltinModule("node:events");

const [SHORTEST_LEASE, SHORTEST_WATCHDOG_TIMEOUT, LONGEST] = [10, 100, 10 * 365 * 24 * 3_600_000];

/** redlock's settings. Durations are milliseconds. */
export interface Settings {
  /** The part of a duration that `expiration` leaves out. Default 0.01. */
  readonly driftFactor: number;
  /** A call waits for this many times `retryDelay`, or with no limit if it is -1. Default 10. */
  readonly retryCount: number;
  /** Default 200. */
  readonly retryDelay: number;
  /** Unused, since waiters are woken in order. */
  readonly retryJitter: number;
  /** Unused, since the watchdog renews every third of the duration. */
  readonly automaticExtensionThreshold: number;
}

const DEFAULTS: Settings = {
  driftFactor: 0.01,
  retryCount: 10,
  retryDelay: 200,
  retryJitter: 100,
  automaticExtensionThreshold: 500,
};

/** Aborts when the lock of `using` is lost, and then has the `error`. `hold.token` is the fencing token. */
export type RedlockAbortSignal = AbortSignal & { error?: Error; readonly hold: Hold };

/** The ioredis client, of a server or a Cluster. Its settings are copied, and it is used only by `quit`. */
export interface RedisClient {
  quit(): unknown;
}

/** Programs often make a `Redlock` for each request, and those share the connections. */
const clients = new WeakMap<RedisClient, Client>();

/** Resources that are held until `expiration`, whatever becomes of this process. */
export class Lock {
  constructor(
    readonly redlock: Redlock,
    readonly resources: string[],
    /** The owner's name. A `Lock` that another process makes with it can extend and release. */
    readonly value: string,
    readonly attempts: readonly Promise<ExecutionStats>[],
    /** The time until which it is safely held, as `Date.now()` counts. */
    public expiration: number,
    /** Has the fencing token as `token`. A `Lock` that was made by hand has none. */
    readonly hold?: Hold,
  ) {}

  /** Rejects with `ExecutionError` if it was no longer held. */
  release(): Promise<ExecutionResult> {
    return this.redlock.release(this);
  }

  /** Gives a lock that lasts for at least `duration` from now, in place of this one. */
  extend(duration: number): Promise<Lock> {
    return this.redlock.extend(this, duration);
  }
}

/** Locks that never re-enter. Each failure is also an `error` event, which needs no listener. */
export class Redlock extends EventEmitter {
  readonly clients: Set<RedisClient>;
  readonly settings: Settings;
  readonly #redis: RedisClient;
  readonly #client: Client;

  /** Takes exactly one client, and throws `InvalidArgument` otherwise. */
  constructor(redisClients: Iterable<RedisClient>, settings?: Partial<Settings>, scripts?: object) {
    super();
    this.on("error", () => {});
    this.clients = new Set(redisClients);
    const [redis, another] = this.clients;
    if (!redis) throw new InvalidArgument("Redlock must be instantiated with at least one redis client.");
    if (another) {
      throw new InvalidArgument(
        `watchlock/redlock was given ${this.clients.size} clients, but locks on one primary, so a redlock that won ` +
          "a majority of the others would hold the same lock; move every process to one server or Cluster first",
      );
    }
    if (Object.values(scripts ?? {}).some(Boolean)) {
      throw new InvalidArgument("watchlock/redlock cannot run changed scripts, since it has its own");
    }
    this.settings = merged(DEFAULTS, settings);
    this.#redis = redis;
    this.#client = clients.get(redis) ?? Client.from(redis);
    clients.set(redis, this.#client);
  }

  /** Takes all the resources or none, for `duration`. Nothing renews them. */
  async acquire(resources: string[], duration: number, settings?: Partial<Settings>): Promise<Lock> {
    const [value, lease] = [crypto.randomUUID().replaceAll("-", ""), bounded(duration, SHORTEST_LEASE)];
    const start = Date.now();
    const hold = await this.#take(resources, { owner: value, lease }, settings);
    const lock = this.#lock({ resources, value }, hold, start, lease, settings);
    if (Date.now() - start <= lease / 20) return lock;
    // The lease began at some time during the wait, so only a new request shows how long it lasts.
    return this.#prolong(lock, lease, settings).catch(() => lock);
  }

  /** Gives a lock that lasts for at least `duration` from now. Unlike redlock's, it never shortens one. */
  async extend(existing: Lock, duration: number, settings?: Partial<Settings>): Promise<Lock> {
    const lease = bounded(duration, SHORTEST_LEASE);
    if (existing.expiration < Date.now())
      throw new ExecutionError("Cannot extend an already-expired lock.", []);
    const extended = await this.#execute(() => this.#prolong(existing, lease, settings));
    existing.expiration = 0;
    return extended;
  }

  /** Rejects with `ExecutionError` if it was no longer held. In an outage it goes on in the background. */
  async release(lock: Lock, settings?: Partial<Settings>): Promise<ExecutionResult>;
  async release(lock: Lock): Promise<ExecutionResult> {
    lock.expiration = 0;
    await this.#execute(async () => (await this.#holdOf(lock)).release());
    return { attempts: attemptsOf(this.#redis) };
  }

  /**
   * Runs `routine` under the watchdog, so `duration` is only how long the lock outlives a dead process.
   * After a loss it rejects with `ExecutionError`, unless `routine` threw an error of its own.
   */
  using<T>(resources: string[], duration: number, routine: Routine<T>): Promise<T>;
  using<T>(
    resources: string[],
    duration: number,
    settings: Partial<Settings>,
    routine: Routine<T>,
  ): Promise<T>;
  async using<T>(
    resources: string[],
    duration: number,
    settingsOrRoutine: Partial<Settings> | Routine<T>,
    routine = settingsOrRoutine,
  ): Promise<T> {
    const watchdogTimeout = bounded(duration, SHORTEST_WATCHDOG_TIMEOUT);
    if (typeof routine !== "function") throw new InvalidArgument("the routine must be a function");
    const settings = typeof settingsOrRoutine === "function" ? undefined : settingsOrRoutine;
    const hold = await this.#take(resources, { watchdogTimeout }, settings);
    let result: T;
    try {
      result = await routine(signalOf(hold));
    } catch (error) {
      await hold.release().catch(() => {});
      throw error;
    }
    await this.#execute(() => hold.release());
    return result;
  }

  /** Gives each `using` 10 s to end, and then closes watchlock's connections and the Redis client. */
  async quit(): Promise<void> {
    clients.delete(this.#redis);
    await this.#client.close();
    await this.#redis.quit();
  }

  #take(resources: string[], options: LockOptions, settings?: Partial<Settings>): Promise<Hold> {
    const { retryCount, retryDelay } = merged(this.settings, settings);
    const isEndless = retryCount === -1 || retryCount === Infinity;
    const deadline = performance.now() + (isEndless ? Infinity : retryCount * retryDelay);
    return this.#execute(async () => {
      for (;;) {
        const wait = Math.max(deadline - performance.now(), 0);
        try {
          return await this.#client.lockAll(resources, { ...options, wait, reentrant: false }).acquire();
        } catch (error) {
          // redlock's retries also cover an outage.
          if (!(error instanceof Unavailable) || performance.now() + retryDelay >= deadline) throw error;
          this.emit("error", error);
          await new Promise((resolve) => timers.setTimeout(resolve, retryDelay));
        }
      }
    });
  }

  async #prolong(lock: Lock, lease: number, settings?: Partial<Settings>): Promise<Lock> {
    const [start, hold] = [Date.now(), await this.#holdOf(lock)];
    await hold.extend(lease);
    return this.#lock(lock, hold, start, lease, settings);
  }

  /** A lease that has ended by this clock may have been extended by another process. */
  async #holdOf({ hold, resources, value }: Lock): Promise<Hold> {
    if (hold?.held) return hold;
    const resumed = await this.#client.lockAll(resources, { owner: value, lease: SHORTEST_LEASE }).resume();
    if (!resumed) throw new LockLost("the lock has expired or has been released", "lease");
    return resumed;
  }

  #lock(
    { resources, value }: Pick<Lock, "resources" | "value">,
    hold: Hold,
    start: number,
    lease: number,
    settings?: Partial<Settings>,
  ): Lock {
    const drift = Math.round(merged(this.settings, settings).driftFactor * lease) + 2;
    return new Lock(this, resources, value, attemptsOf(this.#redis), start + lease - drift, hold);
  }

  /** A bad argument stays `InvalidArgument`, since callers take `ExecutionError` to mean a busy lock. */
  async #execute<T>(call: () => Promise<T>): Promise<T> {
    try {
      return await call();
    } catch (cause) {
      if (cause instanceof InvalidArgument || !(cause instanceof Error)) throw cause;
      const isRefused = cause instanceof Busy || cause instanceof LockLost;
      const vote = isRefused ? new ResourceLockedError(cause.message) : cause;
      this.emit("error", vote);
      const message = "The operation was unable to achieve a quorum during its retry window.";
      throw new ExecutionError(message, attemptsOf(this.#redis, vote), { cause });
    }
  }
}

export default Redlock;

type Routine<T> = (signal: RedlockAbortSignal) => T | PromiseLike<T>;

function merged(base: Settings, settings?: Partial<Settings>): Settings {
  const names = (Object.keys(base) as (keyof Settings)[]).filter(
    (name) => typeof settings?.[name] === "number",
  );
  return { ...base, ...Object.fromEntries(names.map((name) => [name, settings?.[name]])) };
}

/** The nearest duration that watchlock takes. */
function bounded(duration: number, least: number): number {
  if (!Number.isInteger(duration))
    throw new InvalidArgument("Duration must be an integer value in milliseconds.");
  if (duration <= 0) throw new InvalidArgument(`duration (${duration}) must be more than 0`);
  return Math.min(Math.max(duration, least), LONGEST);
}

function signalOf(hold: Hold): RedlockAbortSignal {
  const { signal } = hold;
  const error = { get: () => signal.reason as Error | undefined };
  return Object.defineProperties(signal, { error, hold: { value: hold } }) as RedlockAbortSignal;
}
