import { LOCK_OPTIONS, checkOptions, count, duration, label, refuse, text } from "./arguments";
import { fromCore } from "./driver";
import { Election } from "./election";
import { InvalidArgument } from "./errors";
import type { Hold } from "./hold";
import type { RulesClass } from "./http/rules";
import type { Codec, Json, Storable } from "./json";
import { Lock, RwLock } from "./lock";
import { begin, forget, once, resolve, specOf } from "./once";
import type { Running } from "./once";
import { innermostHold } from "./scopes";
import type { ClientState, Observer } from "./client-state";
import type {
  ElectionOptions,
  Listing,
  LockOptions,
  OnceOptions,
  OnceResult,
  OnceStatus,
  SemaphoreOptions,
  SettleOptions,
  Stats,
} from "./types";

type Operation<T> = (hold: Hold) => T | PromiseLike<T>;
type IfStorable<T> = [T] extends [Storable<T>]
  ? unknown
  : "an operation whose result is JSON, or has a codec";
type PlainOptions<T> = OnceOptions<NoInfer<T | Json<T>>> & { codec?: undefined };
type CodecOptions<T, Stored> = OnceOptions<NoInfer<T>> & { codec: Codec<T, Stored> };

const SEMAPHORE_OPTIONS = { ...LOCK_OPTIONS, count };
const ELECTION_OPTIONS = { value: text, watchdogTimeout: duration, label };
const CLOSE_OPTIONS = { grace: duration };

/** What the clients of `watchlock` and `watchlock/wasm` have in common: all but the constructor. */
export abstract class BaseClient implements AsyncDisposable {
  readonly #state: ClientState;

  /** @internal */
  protected constructor(state: ClientState) {
    this.#state = state;
  }

  /** The reentrant lock with this name. Throws `InvalidArgument` for a bad name or option. */
  lock(name: string, options?: LockOptions): Lock {
    text("name", name);
    if (options === undefined) return new Lock(this.#state, name);
    return new Lock(this.#state, { names: [name], ...checkOptions(options, LOCK_OPTIONS) });
  }

  /** The read/write lock with this name. `options` go for both sides. */
  rwLock(name: string, options?: LockOptions): RwLock {
    return new RwLock(this.#state, text("name", name), checkOptions(options, LOCK_OPTIONS));
  }

  /** A lock on `options.count` (default 1) of a semaphore's `permits`. It never re-enters. */
  semaphore(name: string, permits: number, options?: SemaphoreOptions): Lock {
    return new Lock(this.#state, {
      kind: "semaphore",
      names: [text("name", name)],
      permits: count("permits", permits),
      ...checkOptions(options, SEMAPHORE_OPTIONS),
    });
  }

  /** One lock on up to 1,000 names, all or none. Their order does not matter, and duplicates are ignored. */
  lockAll(names: readonly string[], options?: LockOptions): Lock {
    if (!Array.isArray(names)) refuse("names", names, "an array of strings");
    const checked = Array.from(names, (name) => text("name", name));
    return new Lock(this.#state, { names: checked, ...checkOptions(options, LOCK_OPTIONS) });
  }

  /**
   * The lock that takes over a detached hold, from any process or language. Throws `InvalidArgument` for a malformed
   * ticket. Acquiring it never waits: one taker gets the hold, and every other, or a late one, gets `LockLost`.
   */
  adopt(ticket: string, options?: LockOptions): Lock {
    const checked = checkOptions(options, LOCK_OPTIONS);
    return new Lock(this.#state, { kind: "adopted", names: [], value: text("ticket", ticket), ...checked });
  }

  /** The election with this name, which no lock should share. */
  election(name: string, options?: ElectionOptions): Election {
    return new Election(this.#state, text("name", name), checkOptions(options, ELECTION_OPTIONS));
  }

  /**
   * The hold of this client's innermost `run` or `once` around the running code, if there is one. Given a name or a
   * `once` key, only the scopes that have it count.
   */
  currentHold(name?: string): Hold | undefined {
    if (name !== undefined) text("name", name);
    return innermostHold(this.#state.serial, name) as Hold | undefined;
  }

  /**
   * Runs `operation` a single time for `key` and stores its result, or gives the result that is stored.
   * Either way the value has been through JSON, of at most 1 MiB; `undefined` becomes null.
   *
   * An error may come after the effect, so later callers get `OutcomeUnknown`, unless `retryOn` accepts it.
   */
  once<T>(key: string, operation: Operation<T> & IfStorable<T>, options?: PlainOptions<T>): Promise<Json<T>>;
  /** With a `codec`, every caller gets what its `decode` makes of the stored value. */
  once<T, Stored>(key: string, operation: Operation<T>, options: CodecOptions<T, Stored>): Promise<T>;
  async once(key: string, operation: Operation<unknown>, options?: OnceOptions): Promise<unknown> {
    return (await once(this.#state, key, operation, options)).value;
  }

  /** Like `once`, but also says whether the value is a replay. */
  onceDetailed<T>(
    key: string,
    operation: Operation<T> & IfStorable<T>,
    options?: PlainOptions<T>,
  ): Promise<OnceResult<Json<T>>>;
  onceDetailed<T, Stored>(
    key: string,
    operation: Operation<T>,
    options: CodecOptions<T, Stored>,
  ): Promise<OnceResult<T>>;
  onceDetailed(
    key: string,
    operation: Operation<unknown>,
    options?: OnceOptions,
  ): Promise<OnceResult<unknown>> {
    return once(this.#state, key, operation, options);
  }

  /** @internal Checks options of `once` ahead of their use. */
  checkOnce(options: object): void {
    this.#state.prepare({ text: specOf("key", options), isName: false });
  }

  /** @internal For the HTTP adapters, which end the run themselves. */
  beginOnce(key: string, options: object): Promise<string | Running> {
    return begin(this.#state, key, options);
  }

  /** @internal For `watchlock/opentelemetry`. */
  observeWith(make: (state: ClientState) => Observer): void {
    this.#state.observer = make(this.#state);
  }

  /** @internal The HTTP adapters' rules, if this build has them. They are no part of the WebAssembly module. */
  nativeRules(): RulesClass | undefined {
    return undefined;
  }

  /**
   * Stores `result` as what really became of a `once` key whose outcome is unknown, and says whether it did.
   * The fingerprint stays, and `codec` is as in `once`.
   */
  resolve<T, Stored>(
    key: string,
    result: T,
    options?: SettleOptions & { codec?: Codec<T, Stored> | undefined },
  ): Promise<boolean> {
    return resolve(this.#state, key, result, options);
  }

  /** Clears a `once` key whose outcome is unknown, so that it runs again, and says whether it did. */
  forget(key: string, options?: SettleOptions): Promise<boolean> {
    return forget(this.#state, key, options);
  }

  /** How the last run of a `once` key stands, or null if it has no record. */
  async onceStatus(key: string): Promise<OnceStatus | null> {
    return this.#state.ask(`{"status":${specOf(key)}}`);
  }

  /**
   * The held names and the unfinished `once` keys that match a Redis glob (default `*`), and their deadlocks.
   * It scans every primary, so it is for people and not for each request.
   */
  async list(pattern = "*"): Promise<Listing> {
    return this.#state.ask(JSON.stringify({ list: text("pattern", pattern) }));
  }

  /** Checks that Redis can be reached and runs scripts, and rejects with `Unavailable` if not. */
  async ping(): Promise<void> {
    await this.#state.call('"ping"');
  }

  /** The client's counters. */
  stats(): Stats {
    return fromCore(JSON.parse(this.#state.driver.stats())) as Stats;
  }

  /**
   * Fails waiters with `Closed`, and gives every hold `grace` (default 10,000 ms) to be released; its work may take
   * further locks meanwhile. After that holders are told of their loss, and each key is freed when its holder lets go.
   */
  async close(options?: { grace?: number | undefined }): Promise<void> {
    const { grace } = checkOptions(options, CLOSE_OPTIONS);
    await this.#state.call(grace === undefined ? '"close"' : `{"closeWithin":${grace}}`);
    this.#state.noteClosed();
  }

  /** Closes the client, with the default grace. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** @internal The value is not shown, as a URL may hold a password. */
export function checkClient(client: unknown): void {
  if (client instanceof BaseClient) return;
  throw new InvalidArgument(`client (of type ${typeof client}) must be a watchlock client`);
}
