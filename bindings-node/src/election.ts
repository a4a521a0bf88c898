import { onAbort } from "./abort";
import { abortSignal, callback, checkOptions } from "./arguments";
import { applyRule } from "./core-rules";
import type { Seen } from "./core-rules";
import { VERBS, codeOf } from "./driver";
import type { Spec } from "./driver";
import { Closed, LockLost } from "./errors";
import type { Hold } from "./hold";
import { runScope } from "./lock";
import type { ClientState, HoldState } from "./client-state";
import type { Leader } from "./types";

const OPTIONS = { signal: abortSignal };

/** A name that one process at a time leads. It is a plain lock whose holder also publishes a value. */
export class Election {
  /** The election's name. */
  readonly name: string;
  readonly #client: ClientState;
  readonly #spec: Spec;

  /** @internal */
  constructor(client: ClientState, name: string, options: object) {
    this.name = name;
    this.#client = client;
    this.#spec = { text: JSON.stringify({ kind: "election", names: [name], ...options }), isName: false };
    client.prepare(this.#spec);
  }

  /**
   * Campaigns, runs `body` while leading, and campaigns again if the lead was lost by the time that ended. Gives what
   * `body` returned while it still led, or undefined once the client closes. An outage is waited out.
   *
   * `body` has to stop when `hold.signal` aborts: on a loss, when the client begins to close, and when
   * `options.signal` aborts, after which this rejects with that signal's reason. The lock is not released before then.
   */
  async run<T>(
    body: (hold: Hold) => T | PromiseLike<T>,
    options?: { signal?: AbortSignal | undefined },
  ): Promise<T | undefined> {
    callback("body", body);
    const { signal } = checkOptions(options, OPTIONS);
    for (;;) {
      const call = { spec: this.#spec, verb: VERBS.enter };
      let state: HoldState | undefined;
      let returned: { value: T } | undefined;
      let failure: { error: unknown } | undefined;
      try {
        const granted: HoldState = await this.#client.call<"held">(call, signal);
        state = granted;
        await this.#lead(granted, async (hold) => (returned = { value: await body(hold) }), signal);
      } catch (error) {
        failure = { error };
      }
      // Work that heeds `hold.signal` may throw this in place of the loss.
      const isAborted = !!state?.loss && (failure?.error as Error | null)?.name === "AbortError";
      const code = failure ? (isAborted ? "LOCK_LOST" : codeOf(failure.error)) : null;
      const next = applyRule("afterTerm", !!state, !!returned, !!state?.loss, code);
      if (next === "raise") throw failure?.error;
      if (next !== "campaign") return returned?.value;
    }
  }

  /** Asks Redis who leads, if anybody. */
  leader(): Promise<Leader | null> {
    return this.#client.ask(`{"leader":${this.#spec.text}}`);
  }

  /**
   * Yields the present leader and then each change, in order; null is a vacancy. A slow reader skips to the latest.
   *
   * It waits through outages, ends when the client begins to close, and rejects when `options.signal` aborts.
   */
  async *watch(options?: { signal?: AbortSignal | undefined }): AsyncGenerator<Leader | null, void> {
    const { signal } = checkOptions(options, OPTIONS);
    for (let seen: Seen = null; ;) {
      const call: string = `{"nextLeader":[${this.#spec.text},${JSON.stringify(seen)}]}`;
      const leader = await this.#client.ask<Leader | null>(call, signal).catch(endIfClosed);
      if (leader === undefined) return;
      seen = applyRule("seen", seen, leader?.token ?? null);
      yield leader;
    }
  }

  /** Runs `body` under the hold, which is told to resign when `signal` aborts. */
  async #lead(
    state: HoldState,
    body: (hold: Hold) => unknown,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const resign = (): void => {
      const message = `lock ${JSON.stringify(this.name)} was given up: its campaign was cancelled`;
      this.#client.lose(state, new LockLost(message, "released"));
    };
    if (signal?.aborted) resign();
    const stopListening = signal && onAbort(signal, resign);
    try {
      await runScope(this.#client, [this.name], state, body);
    } finally {
      stopListening?.();
    }
  }
}

function endIfClosed(error: unknown): undefined {
  if (!(error instanceof Closed)) throw error;
}
