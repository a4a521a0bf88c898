import type { Holder, LossReason } from "./types";

/** The base of every error that watchlock raises. */
export abstract class WatchlockError extends Error {
  /** A stable name for the kind of error, the same in every language. */
  abstract readonly code:
    "BUSY" | "LOCK_LOST" | "UNAVAILABLE" | "INVALID_ARGUMENT" | "CLOSED" | "MISMATCH" | "OUTCOME_UNKNOWN";
}

/** The lock was held for the whole wait. */
export class Busy extends WatchlockError {
  override readonly name = "Busy";
  readonly code = "BUSY";
  /** The name or `once` key; of several names, the one that was busy. */
  readonly lockName: string;
  /** One of its holders when Redis last refused it, if that was a watchlock client. */
  readonly holder: Holder | null;
  /** How many milliseconds the call took. */
  readonly waited: number;
  /** Whether it was behind a hold that it is inside or was given, so that a retry may not help. */
  readonly waitedForItself: boolean;

  constructor(
    message?: string,
    details?: Partial<Pick<Busy, "lockName" | "holder" | "waited" | "waitedForItself">>,
  ) {
    super(message);
    this.lockName = details?.lockName ?? "";
    this.holder = details?.holder ?? null;
    this.waited = details?.waited ?? 0;
    this.waitedForItself = details?.waitedForItself ?? false;
  }
}

/** The hold ended before it was released, so others may have got in. */
export class LockLost extends WatchlockError {
  override readonly name = "LockLost";
  readonly code = "LOCK_LOST";

  constructor(
    message: string,
    /** Why the hold ended. */
    readonly reason: LossReason,
  ) {
    super(message);
  }
}

/** Redis did not answer in time, or refused the client. */
export class Unavailable extends WatchlockError {
  override readonly name = "Unavailable";
  readonly code = "UNAVAILABLE";
}

/** A name, an option or what the key holds makes the call impossible. */
export class InvalidArgument extends WatchlockError {
  override readonly name = "InvalidArgument";
  readonly code = "INVALID_ARGUMENT";
}

/** The client is closed. */
export class Closed extends WatchlockError {
  override readonly name = "Closed";
  readonly code = "CLOSED";
}

/** A `once` key was used before with another fingerprint. */
export class Mismatch extends WatchlockError {
  override readonly name = "Mismatch";
  readonly code = "MISMATCH";
}

/** The run of a `once` key threw or was cut short, so nobody knows whether its effect happened. */
export class OutcomeUnknown extends WatchlockError {
  override readonly name = "OutcomeUnknown";
  readonly code = "OUTCOME_UNKNOWN";
}
