// What the API needs of a build. Strings are JSON, in the shapes that `bridge/` reads and writes.

import {
  Busy,
  Closed,
  InvalidArgument,
  LockLost,
  Mismatch,
  OutcomeUnknown,
  Unavailable,
  WatchlockError,
} from "./errors";
import type { LockEvent, LossReason } from "./types";

/** A primitive with its options, as JSON. A plain lock with no options is only its name. */
export interface Spec {
  readonly text: string;
  readonly isName: boolean;
}

export function jsonOf({ text, isName }: Spec): string {
  return isName ? JSON.stringify({ names: [text] }) : text;
}

/** The ways to acquire. Those that enter begin a scope, and all but `acquire` and `enter` ask only once. */
export const VERBS = { acquire: 0, tryAcquire: 1, enter: 2, tryEnter: 3, resume: 4 } as const;

export type Verb = (typeof VERBS)[keyof typeof VERBS];

/** The engine of one client. What it throws for a bad spec or call has to be `translated`. */
export interface Driver {
  /** Checks a spec for the acquires that follow, and gives its names in token order unless it has just one. */
  prepare(spec: string, isName: boolean): string | null | undefined;
  /** Begins a call, and gives its id, which is also the id of the hold that it may yield. */
  acquire(verb: Verb, scopes: number[] | undefined, within: number | undefined): number;
  release(hold: number): number;
  /** The `Description` of a call or of a spec's acquire, if it means anything for the spans. */
  describe(json: string, isSpec: boolean): string | null | undefined;
  /** Begins any other call. */
  start(call: string): number;
  /** Takes the `Message`s that have come. */
  collect(): string;
  cancel(call: number): void;
  /** The `Failure` of a hold that is not held. */
  check(hold: number): string | null | undefined;
  /** The `Statement`s that fence a transaction with a hold. What it throws has to be `translated`. */
  fence(hold: number, tokens: readonly number[], dialect: string, wantsQuestion: boolean): string;
  /** The `Failure` that the answer to one of those means, if any. */
  judgeFence(name: string, answer: string, isOutside: boolean): string | null | undefined;
  markLeaked(hold: number): void;
  stats(): string;
  reportHolds(enabled: boolean): void;
  /** Called at the end of each busy turn of the event loop. */
  flush?(): void;
  /** Lets go of the handle through which another thread calls `wake`. */
  stopWaking?(): void;
  refreshCredentials?(): void;
}

export type Description =
  | { type: "acquire"; name: string; kind: string; label: string | null }
  | { type: "reenter"; hold: number }
  | { type: "end"; hold: number; aim: string };

export type Failure =
  | { code: "LOCK_LOST"; message: string; reason: LossReason }
  | { code: "BUSY"; message: string; busy: ConstructorParameters<typeof Busy>[1] }
  | { code: keyof typeof ERRORS; message: string };

export type Granted = [id: number, attempt: number, tokens: [number, ...number[]]];

/** The id of a call that has ended with nothing to tell. */
type Done = number;

export type Outcome =
  { type: "replayed"; id: number; json: string } | { type: "answered"; id: number; value: unknown };

export type Message =
  | Granted
  | Done
  | Outcome
  | LockEvent
  | { type: "failed"; id: number; error: Failure }
  | { type: "revoked"; id: number; error: Failure }
  | { type: "credentials_wanted" }
  | { type: "warning"; message: string };

const ERRORS = {
  UNAVAILABLE: Unavailable,
  INVALID_ARGUMENT: InvalidArgument,
  CLOSED: Closed,
  MISMATCH: Mismatch,
  OUTCOME_UNKNOWN: OutcomeUnknown,
};

export function errorOf(failure: Failure): WatchlockError {
  if (failure.code === "LOCK_LOST") return new LockLost(failure.message, failure.reason);
  if (failure.code === "BUSY") return new Busy(failure.message, failure.busy);
  return new ERRORS[failure.code](failure.message);
}

/** An error as the core's rules take it. One that is not ours has ended the call. */
export function codeOf(error: unknown): string {
  return error instanceof WatchlockError ? error.code : "CANCELLED";
}

/** The addon refuses an argument with a code, and a WebAssembly module with a string. Both become `InvalidArgument`. */
export function translated(error: unknown): unknown {
  if (typeof error === "string") return new InvalidArgument(error);
  const { code, message } = error as { code?: string; message: string };
  return code === "InvalidArg" ? new InvalidArgument(message) : error;
}

/** Makes a call into the addon or a WebAssembly module that may refuse an argument. */
export function checked<T>(action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw translated(error);
  }
}

const DURATIONS = ["age", "time_left", "waited"];

/** A record as the core serialises it, but in camelCase and milliseconds, and without its holders' internal ids. */
export function fromCore(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(fromCore);
  const record: Record<string, unknown> = {};
  for (const [name, field] of Object.entries(value)) {
    const isDuration = typeof field === "number" && DURATIONS.includes(name);
    if (name !== "id")
      record[camelCase(name)] = isDuration ? Math.round(field * 1e6) / 1000 : fromCore(field);
  }
  return record;
}

function camelCase(name: string): string {
  return name.includes("_") ? name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()) : name;
}
