/// <reference lib="esnext.disposable" preserve="true" />

import { checkOptions, duration, refuse } from "./arguments";
import type { Check } from "./arguments";
import { InvalidArgument, LockLost } from "./errors";
import type { ClientState, HoldState } from "./client-state";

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
  readonly #client: ClientState;
  readonly #names: Names;
  readonly #state: HoldState;

  /** @internal */
  constructor(client: ClientState, names: Names, state: HoldState) {
    // Other code has run since the engine gave out this hold, and may have blocked for its whole lease.
    const loss = client.check(state);
    if (loss) {
      client.abandon(state);
      client.driver.cancel(state.id);
      throw loss;
    }
    this.name = names[0];
    this.token = state.tokens[0];
    this.attempt = state.attempt;
    this.#client = client;
    this.#names = names;
    this.#state = state;
  }

  /** @internal A hold that no scope will release. */
  static bare(client: ClientState, names: Names, state: HoldState): Hold {
    const hold = new Hold(client, names, state);
    client.bareHolds.add(state, hold);
    return hold;
  }

  /** @internal */
  static readonly stateOf: Check<HoldState> = (name, value) =>
    value instanceof Hold ? value.#state : refuse(name, value, "a hold");

  /** @internal */
  static driverOf(hold: Hold): ClientState["driver"] {
    return hold.#client.driver;
  }

  /** The token of each name, in sorted order. */
  get tokens(): ReadonlyMap<string, number> {
    return new Map(this.#state.tokens.map((token, index) => [this.#names[index] as string, token]));
  }

  /** Whether the lock is still held, going by the clock at this moment. It asks nothing of Redis. */
  get held(): boolean {
    return !this.#state.hasEnded && !this.#client.check(this.#state);
  }

  /** Aborts when the lock is lost, with the `LockLost` as its reason. A release does not abort it. */
  get signal(): AbortSignal {
    const state = this.#state;
    state.controller ??= new AbortController();
    if (state.loss) state.controller.abort(state.loss);
    return state.controller.signal;
  }

  /** Like `held`, but throws `LockLost` with the reason. */
  check(): void {
    const loss = this.#client.check(this.#state);
    if (loss) throw loss;
  }

  /** A nested hold with the same token and lease. Redis is released when the last of them ends. */
  async reenter(): Promise<Hold> {
    const state = await this.#client.call<"held">(`{"reenter":${this.#state.id}}`);
    return Hold.bare(this.#client, this.#names, state);
  }

  /**
   * Makes a fixed `lease` or `maxHold` end no sooner than this many milliseconds from now. It never shortens one, does
   * nothing to a hold that has neither, and rejects with `LockLost` if the hold is lost.
   */
  async extend(milliseconds: number): Promise<void> {
    await this.#client.call(`{"extend":[${this.#state.id},${duration("duration", milliseconds)}]}`);
  }

  /**
   * Ends this hold without freeing the lock, and gives a ticket for `client.adopt`. Unless it is adopted within `keep`
   * (default 60,000 ms), the lock frees itself.
   *
   * A nested hold, and that of a `once` or an election, is refused as `InvalidArgument` and stays held. After any other
   * error the lock is released.
   */
  async detach(options?: { keep?: number | undefined }): Promise<string> {
    const { keep = null } = checkOptions(options, { keep: duration });
    try {
      const ticket = await this.#client.ask<string>(`{"detach":[${this.#state.id},${keep}]}`);
      this.#forget();
      return ticket;
    } catch (error) {
      if (!(error instanceof InvalidArgument)) this.#forget();
      throw error;
    }
  }

  /**
   * Releases the lock, and rejects with `LockLost` if it had been lost. Doing it twice is harmless.
   *
   * If Redis cannot be reached this still succeeds, and the release is retried in the background.
   */
  release(): Promise<void> {
    return this.end(this.#state.id);
  }

  /** Releases the lock. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** @internal Makes the call that ends this hold, unless one has been made. */
  async end(call: number | string): Promise<void> {
    const state = this.#state;
    if (state.hasEnded) return;
    this.#forget();
    try {
      await this.#client.call(call);
    } catch (error) {
      if (error instanceof LockLost) this.#client.lose(state, error);
      throw error;
    }
  }

  #forget(): void {
    this.#client.bareHolds.remove(this.#state);
    this.#client.end(this.#state);
  }
}
