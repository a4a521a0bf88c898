// Turns a driver's messages into settled promises, loss signals and events.

import { onAbort } from "./abort";
import { checked, errorOf, fromCore, translated } from "./driver";
import type { Driver, Failure, Granted, Message, Outcome, Spec, Verb } from "./driver";
import { DropWatch } from "./dropped";
import { FOREVER_MS, channel, messageOf, timers, warn } from "./runtime";
import { currentScopes, runOutside } from "./scopes";
import type { Scope } from "./scopes";
import type { LockEvent } from "./types";

/** What is known of a hold apart from its object, which must stay collectable. */
export interface HoldState extends Scope {
  readonly type: "held";
  readonly tokens: readonly [number, ...number[]];
  readonly attempt: number;
  loss: Error | undefined;
  /** Made when the signal is first asked for, as most holds never need one. */
  controller: AbortController | undefined;
}

export type Result = Outcome | HoldState | typeof DONE;

/** A call: an acquire, the id of a hold to release, or any other as JSON. */
export type Command = { spec: Spec; verb: Verb; within?: Scope | undefined } | number | string;

/** Follows a client's calls for `watchlock/opentelemetry`. No method throws. */
export interface Observer {
  /** Is called in the caller's context, and hears of `result` before the caller does. */
  onCall(command: Command, result: Promise<Result>, signal: AbortSignal | undefined): void;
  /** A hold is over without a call to end it. */
  onAbandoned(state: HoldState): void;
  onEvent(event: LockEvent): void;
}

interface Call {
  resolve(result: Result): void;
  reject(error: unknown): void;
  stopListening: (() => void) | undefined;
}

const DONE = { type: "done" } as const;

/** How often a closed client, which its driver no longer wakes, collects while a call is pending. */
const POLL_MS = 1;

const diagnostics = channel("watchlock");
/** A scope that awaits nothing but its loss signal is reachable only from here. */
const clientsWithHolds = new Set<ClientState>();
let clientsMade = 0;

export class ClientState<D extends Driver = Driver> {
  readonly serial = ++clientsMade;
  readonly driver: D;
  readonly bareHolds = new DropWatch<HoldState>((state) => {
    this.abandon(state);
    this.driver.markLeaked(state.id);
    this.receive();
  });
  observer: Observer | undefined;
  readonly #onEvent: ((event: LockEvent) => unknown) | undefined;
  readonly #calls = new Map<number, Call>();
  readonly #states = new Map<number, HoldState>();
  #prepared: Spec | undefined;
  #reportsHolds = false;
  #isTurnEnding = false;
  #isPolling = false;
  /** Runs while a call is pending, to keep both the process and this client alive. */
  #keepAlive: NodeJS.Timeout | undefined;

  /** `open` makes the driver, which calls `wake` when there is something to collect. */
  constructor(open: (wake: () => void) => D, onEvent: ((event: LockEvent) => unknown) | undefined) {
    const wake = wakerOf(new WeakRef(this));
    this.driver = checked(() => open(wake));
    this.#onEvent = onEvent;
  }

  /** Makes a call that yields one of the results named by `Type`. */
  call<Type extends Result["type"]>(
    command: Command,
    signal?: AbortSignal,
  ): Promise<Result & { type: Type }> {
    const result = new Promise<Result>((resolve, reject) => {
      signal?.throwIfAborted();
      this.#followListeners();
      let id: number;
      try {
        id = this.#start(command);
      } catch (error) {
        throw translated(error);
      }
      const stopListening = signal && onAbort(signal, () => this.#cancel(id, signal.reason));
      this.#calls.set(id, { resolve, reject, stopListening });
      this.#endTurnSoon();
    });
    this.observer?.onCall(command, result, signal);
    return result as Promise<Result & { type: Type }>;
  }

  /** Makes a call that yields a plain value, such as a status. */
  async ask<T>(json: string, signal?: AbortSignal): Promise<T> {
    return fromCore((await this.call<"answered">(json, signal)).value) as T;
  }

  /** Checks a spec, and gives its names in token order unless it has just one. */
  prepare(spec: Spec): string[] | undefined {
    this.#prepared = undefined;
    const names = checked(() => this.driver.prepare(spec.text, spec.isName));
    this.#prepared = spec;
    return names ? (JSON.parse(names) as string[]) : undefined;
  }

  /** Why a hold is not held, going by the clock at this moment. */
  check(state: HoldState): Error | undefined {
    if (state.loss) return state.loss;
    const failure = this.driver.check(state.id);
    if (!failure) return undefined;
    const error = errorOf(JSON.parse(failure) as Failure);
    if (!state.hasEnded) this.lose(state, error);
    return error;
  }

  /** Signals every loss now, ahead of its notice. */
  checkAll(): void {
    for (const state of this.#states.values()) this.check(state);
  }

  /** Records the loss of a hold, and signals it. */
  lose(state: HoldState, loss: Error): void {
    state.loss ??= loss;
    runOutside(() => state.controller?.abort(loss));
  }

  /** Stops following a hold. */
  end(state: HoldState): void {
    state.hasEnded = true;
    state.hold = undefined;
    this.#states.delete(state.id);
  }

  /** Like `end`, for a hold that no call will end. */
  abandon(state: HoldState): void {
    this.end(state);
    this.observer?.onAbandoned(state);
  }

  /** Leaves no handle open once `close` has ended. A holder that was told of its loss may still release. */
  noteClosed(): void {
    if (!this.driver.stopWaking) return;
    this.driver.stopWaking();
    this.#isPolling = true;
    timers.clearInterval(this.#keepAlive);
    this.#keepAlive = undefined;
    this.receive();
  }

  receive(): void {
    for (const message of JSON.parse(this.driver.collect()) as Message[]) this.#dispatch(message);
    this.#endTurnSoon();
  }

  #start(command: Command): number {
    if (typeof command === "string") return this.driver.start(command);
    if (typeof command === "number") return this.driver.release(command);
    const { spec, verb, within } = command;
    const scopes = currentScopes(this.serial);
    // The driver acquires the spec that it was given last, so nothing may come between these two.
    if (spec !== this.#prepared) this.prepare(spec);
    return this.driver.acquire(verb, scopes, within?.client === this.serial ? within.id : undefined);
  }

  #dispatch(message: Message): void {
    if (typeof message === "number") return this.#take(message)?.resolve(DONE);
    if (Array.isArray(message)) return this.#take(message[0])?.resolve(this.#begin(message));
    switch (message.type) {
      case "answered":
      case "replayed":
        return this.#take(message.id)?.resolve(message);
      case "failed":
        return this.#take(message.id)?.reject(errorOf(message.error));
      case "revoked": {
        const state = this.#states.get(message.id);
        return state && this.lose(state, errorOf(message.error));
      }
      case "warning":
        return warn(message.message);
      case "credentials_wanted":
        return runOutside(() => this.driver.refreshCredentials?.());
      default:
        // Later, so that a hook which calls the client never finds a batch half dealt with.
        return runOutside(() => queueMicrotask(() => void this.#report(message)));
    }
  }

  #begin([id, attempt, tokens]: Granted): HoldState {
    const state: HoldState = {
      type: "held",
      client: this.serial,
      id,
      tokens,
      attempt,
      hasEnded: false,
      hold: undefined,
      names: undefined,
      loss: undefined,
      controller: undefined,
    };
    this.#states.set(id, state);
    return state;
  }

  #take(id: number): Call | undefined {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    call?.stopListening?.();
    return call;
  }

  #cancel(id: number, reason: unknown): void {
    this.driver.cancel(id);
    this.#take(id)?.reject(reason);
    this.#endTurnSoon();
  }

  async #report(event: LockEvent): Promise<void> {
    if (event.type === "unstored") {
      warn(`the result of key ${JSON.stringify(event.name)} was not stored: ${event.cause}`);
    }
    this.observer?.onEvent(event);
    diagnostics.publish(event);
    try {
      await this.#onEvent?.(event);
    } catch (error) {
      warn(`the onEvent hook failed: ${messageOf(error)}`);
    }
  }

  /** Events for each hold cost time, so the engine makes them only while somebody listens. */
  #followListeners(): void {
    const isHeard = this.#onEvent !== undefined || diagnostics.hasSubscribers;
    if (isHeard !== this.#reportsHolds) this.driver.reportHolds((this.#reportsHolds = isHeard));
  }

  #endTurnSoon(): void {
    if (this.#isTurnEnding) return;
    this.#isTurnEnding = true;
    timers.setImmediate(this.#endTurn);
  }

  readonly #endTurn = (): void => {
    this.#isTurnEnding = false;
    this.driver.flush?.();
    if (this.#states.size > 0) clientsWithHolds.add(this);
    else clientsWithHolds.delete(this);
    if (this.#calls.size > 0) {
      this.#keepAlive ??= timers.setInterval(() => this.receive(), this.#isPolling ? POLL_MS : FOREVER_MS);
    } else if (this.#keepAlive) {
      timers.clearInterval(this.#keepAlive);
      this.#keepAlive = undefined;
    }
  };
}

/** A driver's thread or sockets hold on to this function, which must not keep a dropped client open. */
function wakerOf(client: WeakRef<ClientState>): () => void {
  return () => client.deref()?.receive();
}
