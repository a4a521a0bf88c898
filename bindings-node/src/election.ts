import { onAbort } from "./abort";
import { abortSignal, callback, checkOptions } from "./arguments";
import { Closed, LockLost } from "./errors";
import type { Hold } from "./hold";
import { runScope } from "./lock";
import { currentScopes } from "./scopes";
import type { ClientState, HoldState } from "./client-state";
import type { Leader } from "./types";

const OPTIONS = { signal: abortSignal };

/** A name that one process at a time leads. It is a plain lock whose holder also publishes a value. */
export class Election {
  /** The election's name. */
  readonly name: string;
  readonly #client: ClientState;
  readonly #spec: string;

  /** @internal */
  constructor(client: ClientState, name: string, options: object) {
    this.name = name;
    this.#client = client;
    this.#spec = JSON.stringify({ kind: "election", names: [name], ...options });
    client.checkSpec(this.#spec);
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
      const call = `{"enter":[${this.#spec},${currentScopes(this.#client.serial)}]}`;
      const state = await this.#client.call<"held">(call, signal).catch(endIfClosed);
      if (!state) return undefined;
      const ended = await this.#lead(state, body, signal);
      if (ended) return ended.result;
    }
  }

  /** Asks Redis who leads, if anybody. */
  leader(): Promise<Leader | null> {
    return this.#client.ask(`{"leader":${this.#spec}}`);
  }

  /**
   * Yields the present leader and then each change, in order; null is a vacancy. A slow reader skips to the latest.
   *
   * It waits through outages, ends when the client begins to close, and rejects when `options.signal` aborts.
   */
  async *watch(options?: { signal?: AbortSignal | undefined }): AsyncGenerator<Leader | null, void> {
    const { signal } = checkOptions(options, OPTIONS);
    for (let token = 0, isVacant = false; ;) {
      const call: string = `{"nextLeader":[${this.#spec},${token},${isVacant}]}`;
      const leader = await this.#client.ask<Leader | null>(call, signal).catch(endIfClosed);
      if (leader === undefined) return;
      [token, isVacant] = [leader?.token ?? token, !leader];
      yield leader;
    }
  }

  /** One term. Gives nothing if the lead was lost. */
  async #lead<T>(
    state: HoldState,
    body: (hold: Hold) => T | PromiseLike<T>,
    signal: AbortSignal | undefined,
  ): Promise<{ result: T } | undefined> {
    const resign = (): void => {
      const message = `lock ${JSON.stringify(this.name)} was given up: its campaign was cancelled`;
      this.#client.lose(state, new LockLost(message, "released"));
    };
    if (signal?.aborted) resign();
    const stopListening = signal && onAbort(signal, resign);
    try {
      const result = await runScope(this.#client, [this.name], state, body);
      return state.loss ? undefined : { result };
    } catch (error) {
      if (state.loss && isStop(error)) return undefined;
      throw error;
    } finally {
      stopListening?.();
    }
  }
}

function endIfClosed(error: unknown): undefined {
  if (!(error instanceof Closed)) throw error;
}

/** Whether this is how work ends when it is told to. */
function isStop(error: unknown): boolean {
  return (
    error instanceof LockLost || error instanceof Closed || (error as Error | null)?.name === "AbortError"
  );
}
