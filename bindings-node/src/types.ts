import type { Hold } from "./hold";

/** The options that both builds take. Durations are milliseconds. */
export interface CommonOptions {
  /** The lease of a renewed lock, which is renewed every third of it. Default 30,000; at least 100. */
  watchdogTimeout?: number | undefined;
  /** How long a call goes without an answer before it fails as `Unavailable`. Default 10,000; `null` for never. */
  unavailableAfter?: number | null | undefined;
  /** Put before every key. Default: none. */
  prefix?: string | undefined;
  /** The silence after which a request is sent again. Default 2,000, or a quarter of `watchdogTimeout` if less. */
  commandTimeout?: number | undefined;
  /** How often idle connections are pinged. Default 15,000; `null` for never. */
  keepAlive?: number | null | undefined;
  /** How often Redis is asked whether it still has the holds that are at least that old. Default 1,000; `null` for never. */
  checkInterval?: number | null | undefined;
  /**
   * How long a new primary grants nothing, so that holders can put back what it lacks. Default 2,000, or
   * `watchdogTimeout` if less, which is also the most.
   */
  restorePause?: number | undefined;
  /** Whether `once` may begin new keys on a server that is evicting such records. Default: it refuses. */
  allowEviction?: boolean | undefined;
  /** On a Cluster, tells every node of each release, and not only while somebody listens on the lock's own. Default false. */
  broadcastReleases?: boolean | undefined;
  /** How many replicas must acknowledge a grant or a renewal. Default: one, where the primary has any. */
  replicas?: number | undefined;
  /** How long replicas have to acknowledge. Default: half of `commandTimeout`. */
  replicaTimeout?: number | undefined;
  /** The default of each lock's `reentrant`. */
  reentrant?: boolean | undefined;
  /** Called on the event loop for each event. If it throws or rejects, that becomes a warning. */
  onEvent?: ((event: LockEvent) => unknown) | undefined;
}

/** A lock's options. Durations are milliseconds. */
export interface LockOptions {
  /** The whole budget for acquiring, after which the call fails as `Busy`. Default: no limit. 0 makes one attempt. */
  wait?: number | undefined;
  /** A fixed lease that is never renewed; at least 10. Default: the watchdog renews. */
  lease?: number | undefined;
  /** Overrides the client's. */
  watchdogTimeout?: number | undefined;
  /** The lock stays taken at least this long, even if released. Default 0. */
  minHold?: number | undefined;
  /** The hold is lost after this long. Default: never. */
  maxHold?: number | undefined;
  /**
   * True, on the holder or the caller, lets whatever runs in the async context of `run` re-enter, even an unrelated
   * callback that only inherited it. False on either forbids that. Default: only `within` and `reenter()` re-enter.
   */
  reentrant?: boolean | undefined;
  /** Tells others who holds or waits, such as by a request id. Up to 256 bytes; default: none. */
  label?: string | null | undefined;
  /**
   * Gives the hold to this name in place of this process, so that all who know it share the lock. It needs a `lease`,
   * and no exit or `close` releases it. Default: none.
   */
  owner?: string | undefined;
}

/** A semaphore's options. */
export interface SemaphoreOptions extends LockOptions {
  /** How many permits one hold takes. Default 1. */
  count?: number | undefined;
}

/** The options of `once`. Durations are milliseconds. */
export interface OnceOptions<T = unknown> {
  /** Identifies the request. The same key with another fingerprint, or none, fails as `Mismatch`. */
  fingerprint?: string | Uint8Array | undefined;
  /** How long the key is remembered. Default: 24 h for a result, and 7 days for an unknown outcome. */
  keep?: number | undefined;
  /** How long to wait for a run in progress before failing as `Busy`. Default: no limit. */
  wait?: number | undefined;
  /** Gives true for an error that shows that nothing happened, so that the next caller runs it. Default: none does. */
  retryOn?: ((error: unknown) => boolean) | undefined;
  /**
   * When the last outcome is unknown, one caller runs this while the others wait. It gives the result to store, or
   * `NOT_DONE` to have the operation run. If it throws, or gives null or nothing, the call rejects with
   * `OutcomeUnknown`. It goes before `onCrash`. Default: none.
   */
  recover?: ((hold: Hold) => Recovered<T> | PromiseLike<Recovered<T>>) | undefined;
  /** After a run that threw or was cut short: `"fail"` as `OutcomeUnknown` (the default), or `"retry"`. */
  onCrash?: "fail" | "retry" | undefined;
  /** The hold is lost after this long, which counts as a crash. Default: never. */
  maxHold?: number | undefined;
  /** Overrides the client's. */
  watchdogTimeout?: number | undefined;
  /** Tells others who runs it, such as by a request id. Up to 256 bytes; default: none. */
  label?: string | null | undefined;
  /** Cancels the wait. An operation that has begun is not interrupted. */
  signal?: AbortSignal | undefined;
}

/** What `recover` gives. The symbol is `NOT_DONE`, whose own type TypeScript drops from a function that returns it. */
export type Recovered<T> = T | symbol | null | undefined;

/** Which record `resolve` and `forget` act on. The default is any whose outcome is unknown. */
export interface SettleOptions {
  /** Only if its last run is still the one with this token. */
  token?: number | undefined;
  /** Even if it is running or has finished. A run in progress then loses its hold. */
  force?: boolean | undefined;
}

/** What `onceDetailed` gives. */
export interface OnceResult<T> {
  value: T;
  /** Whether another call ran the operation, and this one got what that stored or what `recover` found. */
  replayed: boolean;
}

/** An election's options. */
export interface ElectionOptions {
  /** What others are told while this process leads, such as its URL. Up to 4 KiB; default: empty. */
  value?: string | undefined;
  /** Overrides the client's, which is how many milliseconds a dead leader goes unreplaced. */
  watchdogTimeout?: number | undefined;
  /** Tells others who leads or campaigns. Up to 256 bytes; default: none. */
  label?: string | null | undefined;
}

/** The leader of an election at one moment. */
export interface Leader {
  /** What it campaigned with. */
  value: string;
  /** The fencing token of its hold. */
  token: number;
  holder: Holder;
}

/** Why a hold is no longer held. */
export type LossReason = "expired" | "lease" | "max_hold" | "removed" | "closed" | "released";

/** Why a wait ended with no hold: its error's code in lower case, or `"cancelled"` by its signal. */
export type GiveUpReason =
  | "busy"
  | "cancelled"
  | "unavailable"
  | "closed"
  | "lock_lost"
  | "mismatch"
  | "outcome_unknown"
  | "invalid_argument";

/** Whose hold or wait an event is about. `label` is there if the caller gave one. */
interface Subject {
  name: string;
  label?: string;
}

/** Something that happened, for logs and metrics. Durations are milliseconds, and `time` is as `Date.now()`. */
export type LockEvent = { time: number } & (
  | ({ type: "acquired"; token: number; waited: number } & Subject)
  | ({ type: "gave_up"; waited: number; reason: GiveUpReason } & Subject)
  | ({ type: "released"; token: number; held: number } & Subject)
  | ({ type: "lost"; token: number; reason: LossReason } & Subject)
  | ({ type: "renewal_failed"; token: number; cause: string } & Subject)
  | ({ type: "unstored"; token: number; cause: string } & Subject)
  | { type: "restored"; holds: number; results: number; releases: number; name?: never; label?: never }
  | { type: "reconnected" }
);

/** The process behind a hold, and the label that it gave the lock. */
export interface Holder {
  host: string;
  pid: number;
  label: string | null;
}

/** One holder of a name. `holder` and `token` are null unless it is a watchlock client. */
export interface HolderStatus {
  holder: Holder | null;
  /** Its nested holds, or its permits. */
  count: number;
  token: number | null;
  /** Milliseconds until its lease ends, if it has one. */
  timeLeft: number | null;
}

/** The state of a name at one moment. It may have changed by the time it is read. */
export interface Status {
  name: string;
  locked: boolean;
  /** What it is held as. `"foreign"` is a string key, as redlock and redis-py write. */
  kind: "lock" | "read" | "write" | "semaphore" | "foreign" | null;
  /** The first holder's process, if that is a watchlock client. */
  holder: Holder | null;
  /** Nested holds or permits taken, over all holders. */
  holdCount: number;
  /** The first holder's token. */
  token: number | null;
  /** Milliseconds until the key expires; null if it is free or has no TTL. */
  timeLeft: number | null;
  /** Milliseconds since the first holder was granted it. */
  age: number | null;
  /** How many watchlock callers are in its queue. */
  waiters: number;
  /** A semaphore's permits. */
  permits: number | null;
  holders: HolderStatus[];
  /** The first 1,000 in its queue, in order. */
  waiting: Waiter[];
  /** The deadlocks that its waiters are part of; see `Listing`. */
  deadlocks: Waiter[][];
}

/** A caller that waits for a name or a `once` key. */
export interface Waiter {
  /** What it waits for. */
  name: string;
  /** What it wants that as; null for a `once` key. */
  kind: "lock" | "read" | "write" | "semaphore" | null;
  label: string | null;
  host: string;
  pid: number;
  /** How many milliseconds it has waited for this name; null for a client of version 0.1.0. */
  waited: number | null;
  /** The names and `once` keys that it keeps held while it waits. They appear within two seconds of waiting. */
  holds: string[];
}

/** The record of a `once` key at one moment. `holder`, `token`, `attempt` and `age` are its last run's. */
export interface OnceStatus {
  key: string;
  /** After `"crashed"` or `"failed"` the outcome is unknown. `"unstorable"` has run, and has no result. */
  state: "running" | "crashed" | "failed" | "done" | "unstorable";
  holder: Holder | null;
  token: number;
  attempt: number;
  /** Milliseconds since the run began. */
  age: number | null;
  /** Milliseconds until its lease ends while it runs, and after that until the record expires. */
  timeLeft: number | null;
  /** The type of the error, if it has failed. */
  error: string | null;
  /** The method of its HTTP request, if an adapter ran it. */
  method: string | null;
  /** That request's path. */
  path: string | null;
  /** The callers that hold something while they wait for it, longest first. Redis has no record of the others. */
  waiting: Waiter[];
  /** The deadlocks that its waiters are part of; see `Listing`. */
  deadlocks: Waiter[][];
}

/** What matches a pattern. Each name is read at a moment of its own. */
export interface Listing {
  /** The names that are held, sorted. */
  locks: Status[];
  /** The `once` keys that are running, have crashed or have failed, sorted. */
  once: OnceStatus[];
  /** Each group of waiters that wait for each other. In a simple cycle each waits for the next. */
  deadlocks: Waiter[][];
}

/** A client's counters. `held` and `waiting` are current; the rest are totals. */
export interface Stats {
  held: number;
  waiting: number;
  acquired: number;
  released: number;
  lost: number;
  busy: number;
  renewals: number;
  renewalFailures: number;
  reconnects: number;
}
