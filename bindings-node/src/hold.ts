/// <reference lib="esnext.disposable" preserve="true" />

import { refuse } from "./arguments";
import type { Check } from "./arguments";
import { LockLost } from "./errors";
import type { Session, Tenure } from "./session";

/** @internal Sorted, as a hold's tokens are. */
export type Names = readonly [string, ...string[]];

/**
 * A lock that is held. Any code may release it, and `await using` does so at the end of the block.
 *
 * One that is garbage-collected unreleased stays held, with a warning.
 */
export class Hold implements AsyncDisposable {
  /** The lock's name; of several, the first in sorted order. */
  readonly name: string;
  /** The fencing token of `name`: an integer below 2^53, and larger than all earlier ones for that name. */
  readonly token: number;
  /** Which run of a `once` key this is, from 1. Always 1 for a lock. */
  readonly attempt: number;
  readonly #session: Session;
  readonly #names: Names;
  readonly #tenure: Tenure;

  /** @internal */
  constructor(session: Session, names: Names, tenure: Tenure) {
    // Other code has run since the engine gave out this hold, and may have blocked for its whole lease.
    const loss = session.check(tenure);
    if (loss) {
      session.end(tenure);
      session.driver.abandon(tenure.id);
      throw loss;
    }
    this.name = names[0];
    this.token = tenure.tokens[0];
    this.attempt = tenure.attempt;
    this.#session = session;
    this.#names = names;
    this.#tenure = tenure;
  }

  /** @internal A hold that no scope will release. */
  static bare(session: Session, names: Names, tenure: Tenure): Hold {
    const hold = new Hold(session, names, tenure);
    session.bareHolds.add(tenure, hold);
    return hold;
  }

  /** @internal */
  static readonly tenureOf: Check<Tenure> = (name, value) =>
    value instanceof Hold ? value.#tenure : refuse(name, value, "a hold");

  /** The token of each name, in sorted order. */
  get tokens(): ReadonlyMap<string, number> {
    return new Map(this.#tenure.tokens.map((token, index) => [this.#names[index] as string, token]));
  }

  /** Whether the lock is still held, going by the clock at this moment. It asks nothing of Redis. */
  get held(): boolean {
    return !this.#tenure.hasEnded && !this.#session.check(this.#tenure);
  }

  /** Aborts when the lock is lost, with the `LockLost` as its reason. A release does not abort it. */
  get signal(): AbortSignal {
    const tenure = this.#tenure;
    tenure.controller ??= new AbortController();
    if (tenure.loss) tenure.controller.abort(tenure.loss);
    return tenure.controller.signal;
  }

  /** Like `held`, but throws `LockLost` with the reason. */
  check(): void {
    const loss = this.#session.check(this.#tenure);
    if (loss) throw loss;
  }

  /** A nested hold with the same token and lease. Redis is released when the last of them ends. */
  async reenter(): Promise<Hold> {
    const tenure = await this.#session.call<"held">(`{"reenter":${this.#tenure.id}}`);
    return Hold.bare(this.#session, this.#names, tenure);
  }

  /**
   * Releases the lock, and rejects with `LockLost` if it had been lost. Doing it twice is harmless.
   *
   * If Redis cannot be reached this still succeeds, and the release is retried in the background.
   */
  release(): Promise<void> {
    return this.end(`{"release":${this.#tenure.id}}`);
  }

  /** Releases the lock. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** @internal Makes the call that ends this hold, unless one has been made. */
  async end(call: string): Promise<void> {
    const tenure = this.#tenure;
    if (tenure.hasEnded) return;
    this.#session.bareHolds.remove(tenure);
    this.#session.end(tenure);
    try {
      await this.#session.call(call);
    } catch (error) {
      if (error instanceof LockLost) this.#session.lose(tenure, error);
      throw error;
    }
  }
}
