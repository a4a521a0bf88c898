import { LOCK_OPTIONS, abortSignal, callback, checkOptions, flag, wholeNumber } from "./arguments";
import { VERBS, jsonOf } from "./driver";
import type { Spec, Verb } from "./driver";
import { Busy } from "./errors";
import { Hold } from "./hold";
import type { Names } from "./hold";
import { runInside } from "./scopes";
import type { ClientState, HoldState } from "./client-state";
import type { LockOptions, Status } from "./types";

const ACQUIRE_OPTIONS = { signal: abortSignal, within: Hold.stateOf };
const FORCE_OPTIONS = { token: wholeNumber(Number.MAX_SAFE_INTEGER), foreign: flag };

/** The options of one attempt to take a lock. */
export interface AcquireOptions {
  /** Cancels the wait, leaving nothing held, and rejects with the signal's reason. It does not end a hold. */
  signal?: AbortSignal | undefined;
  /** Re-enters this hold or, if it is a write hold, takes the read side under it. */
  within?: Hold | undefined;
}

/** What the core needs to know of a primitive, besides its options. */
interface Primitive {
  kind?: "read" | "write" | "semaphore" | "adopted";
  names: readonly string[];
  permits?: number;
  /** The ticket of a lock that is adopted. */
  value?: string;
}

/** A name with options. It holds nothing itself, so it may be kept and shared freely. */
export class Lock {
  /** The lock's name; of several, the first in sorted order. */
  readonly name: string;
  readonly #client: ClientState;
  readonly #spec: Spec;
  readonly #names: Names;
  #within: HoldState | undefined;

  /** @internal A string is the name of a plain lock with no options, and a lock is copied. */
  constructor(client: ClientState, spec: Primitive | string | Lock) {
    this.#client = client;
    if (spec instanceof Lock) {
      [this.#spec, this.#names, this.name] = [spec.#spec, spec.#names, spec.name];
      return;
    }
    const isName = typeof spec === "string";
    this.#spec = { text: isName ? spec : JSON.stringify(spec), isName };
    this.#names = (client.prepare(this.#spec) ?? (isName ? [spec] : spec.names)) as Names;
    this.name = this.#names[0];
  }

  /** The same lock, which re-enters `hold` from any task. Undefined adds nothing. */
  within(hold: Hold | undefined): Lock {
    const lock = new Lock(this.#client, this);
    lock.#within = hold === undefined ? this.#within : Hold.stateOf("within", hold);
    return lock;
  }

  /** Waits for the lock, for up to its `wait`, and then rejects with `Busy`. */
  async acquire(options?: AcquireOptions): Promise<Hold> {
    return Hold.bare(this.#client, this.#names, await this.#take(VERBS.acquire, options));
  }

  /** Makes one attempt, and gives null if the lock is busy. */
  async tryAcquire(options?: AcquireOptions): Promise<Hold | null> {
    const state = await this.#tryTake(VERBS.tryAcquire, options);
    return state && Hold.bare(this.#client, this.#names, state);
  }

  /** Gives the hold that this lock's `owner` has, or else null. It never takes a free lock. */
  async resume(options?: AcquireOptions): Promise<Hold | null> {
    const state = await this.#tryTake(VERBS.resume, options);
    return state && Hold.bare(this.#client, this.#names, state);
  }

  /**
   * Acquires, runs `body` and releases. To take the same name inside `body`, pass the hold as `within`.
   *
   * If the lock was lost this rejects with `LockLost`, unless `body` threw an error of its own.
   * `body` is never interrupted: pass `hold.signal` to work that can be cancelled.
   */
  run<T>(body: (hold: Hold) => T | PromiseLike<T>, options?: AcquireOptions): Promise<T> {
    // An async function here would be a second frame for as long as the lock is held.
    try {
      callback("body", body);
      return runScope(this.#client, this.#names, this.#take(VERBS.enter, options), body);
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  /** Like `run`, but makes one attempt, and gives null without running `body` if the lock is busy. */
  async runIfFree<T>(body: (hold: Hold) => T | PromiseLike<T>, options?: AcquireOptions): Promise<T | null> {
    callback("body", body);
    const state = await this.#tryTake(VERBS.tryEnter, options);
    return state && runScope(this.#client, this.#names, state, body);
  }

  /** Asks Redis who holds the name and who waits for it. */
  status(): Promise<Status> {
    return this.#client.ask(`{"status":${jsonOf(this.#spec)}}`);
  }

  /**
   * Frees the name whoever holds it or, given a `token`, only that hold. Says whether there was one.
   *
   * The holder is told at once, but works on until it heeds that. A string at the key may be data, so
   * it is refused unless `foreign` (default false) says that it is another library's lock.
   */
  async forceRelease(options?: {
    token?: number | undefined;
    foreign?: boolean | undefined;
  }): Promise<boolean> {
    const { token = null, foreign = false } = checkOptions(options, FORCE_OPTIONS);
    return this.#client.ask(`{"forceRelease":[${jsonOf(this.#spec)},${token},${foreign}]}`);
  }

  async #tryTake(verb: Verb, options?: AcquireOptions): Promise<HoldState | null> {
    try {
      return await this.#take(verb, options);
    } catch (error) {
      if (error instanceof Busy && error !== options?.signal?.reason) return null;
      throw error;
    }
  }

  #take(verb: Verb, options: unknown): Promise<HoldState> {
    const { signal, within = this.#within } = checkOptions(options, ACQUIRE_OPTIONS);
    return this.#client.call<"held">({ spec: this.#spec, verb, within }, signal);
  }
}

/** @internal Runs `body` under a new hold, and releases it. The body's own error comes before a loss. */
export async function runScope<T>(
  client: ClientState,
  names: Names,
  granted: HoldState | Promise<HoldState>,
  body: (hold: Hold) => T | PromiseLike<T>,
): Promise<T> {
  const state = await granted;
  const hold = new Hold(client, names, state);
  state.names = names;
  let result: T;
  try {
    result = await runInside(state, body, hold);
  } catch (error) {
    await hold.release().catch(() => {});
    throw error;
  }
  await hold.release();
  return result;
}

/** A name that many readers or one writer may hold. */
export class RwLock {
  /** The lock's name. */
  readonly name: string;
  readonly #client: ClientState;
  readonly #options: object;

  /** @internal */
  constructor(client: ClientState, name: string, options: object) {
    this.name = name;
    this.#client = client;
    this.#options = options;
    // Bad options are reported here, as they are for every other primitive.
    this.write();
  }

  /** The shared side. `options` go over those given to `rwLock`. */
  read(options?: LockOptions): Lock {
    return this.#side("read", options);
  }

  /** The exclusive side. `options` go over those given to `rwLock`. */
  write(options?: LockOptions): Lock {
    return this.#side("write", options);
  }

  #side(kind: "read" | "write", options: unknown): Lock {
    const merged = { ...this.#options, ...checkOptions(options, LOCK_OPTIONS) };
    return new Lock(this.#client, { kind, names: [this.name], ...merged });
  }
}
