// The one run of a handler, which holds its key and shows its response to the core.

import type { Hold } from "../hold";
import { typeOf } from "../once";
import type { Running } from "../once";
import { messageOf, warn } from "../runtime";
import { isInside, runInside } from "../scopes";
import type { ResponseHead } from "./options";
import type { Header, Recording } from "./rules";

const MARK = "idempotency-store";

/** How long a handler that has lost its client may go without answering, before it is taken to have stopped. */
export const ABANDONED_AFTER_MS = 10 * 60_000;

export class Run {
  readonly hold: Hold;
  hasStarted = false;
  /** Whether the run has to end before the last part that it was shown goes to the client. */
  isWhole = false;
  /** Called just before the head is taken. */
  onStart: (() => void) | undefined;
  /** While a handler is known to be running, settles when it ends. */
  handler: Promise<unknown> | undefined;
  readonly #running: Running;
  readonly #recording: Recording;
  readonly #store: ((response: ResponseHead) => unknown) | undefined;
  #isMarkForeign = false;
  #hasHandlerEnded = false;
  #onHandlerEnded: (() => void) | undefined;
  #ending: Promise<void> | undefined;

  constructor(running: Running, recording: Recording, store?: (response: ResponseHead) => unknown) {
    this.hold = running.hold;
    this.#running = running;
    this.#recording = recording;
    this.#store = store;
  }

  /** It never rejects, as the response is sent whether or not it could be stored. */
  static endHold(hold: Hold, call: string): Promise<void> {
    return hold.end(call).catch((error: unknown) => {
      warn(`a response was sent, but perhaps not stored: ${messageOf(error)}`);
    });
  }

  get isOver(): boolean {
    return this.#ending !== undefined;
  }

  /** Whether the running code is the handler's, or was started by it. */
  get isInHandler(): boolean {
    return isInside(this.#running.scope);
  }

  /** Calls the handler inside the hold's scope. */
  call<T>(handler: () => T): T {
    return runInside(this.#running.scope, () => handler(), this.hold);
  }

  /** The handler has returned, thrown or tried to answer. */
  handlerEnded(): void {
    this.#hasHandlerEnded = true;
    this.#onHandlerEnded?.();
  }

  /** The running code has done so, which counts only if it is the handler's. */
  mayHaveEnded(): void {
    if (this.isInHandler) this.handlerEnded();
  }

  /** Whether other code speaks while the handler may be running. An unknown outcome from that is a time limit's. */
  get #isBesideHandler(): boolean {
    return !this.isOver && !this.#hasHandlerEnded && !this.isInHandler;
  }

  /** As `start`, where a time limit may answer. `store` knows only the handler's responses, so it is not shown that. */
  startInMiddleware(status: number, sent: Header[]): void {
    if (this.#store && this.#isBesideHandler) {
      this.start(status, sent, false);
      if (this.#recording.isUnknown()) return;
    }
    this.start(status, sent);
  }

  /** For middleware, once the response is whole. After a time limit's, the run waits for `handlerEnded`: true. */
  waitForHandler(): boolean {
    if (this.handler || !this.#isBesideHandler || !this.#recording.isUnknown()) return false;
    this.handler = new Promise<void>((resolve) => {
      const abandonment = setTimeout(resolve, ABANDONED_AFTER_MS).unref();
      this.#onHandlerEnded = () => (clearTimeout(abandonment), resolve());
    });
    return true;
  }

  /**
   * The handler threw, and the framework may go on to answer that.
   *
   * Frameworks copy an error's headers, and an SDK's error has those of another service, whose mark is not ours.
   */
  raised(error: unknown, mayHaveMark = hasMark(error)): void {
    if (this.isOver) return;
    this.#recording.raised(typeOf(error));
    this.#isMarkForeign ||= mayHaveMark;
  }

  /** The names of `headers` are in lower case. */
  start(status: number, sent: Header[], asksStore = true): void {
    if (this.isOver) return;
    this.onStart?.();
    const headers = this.#isMarkForeign ? sent.filter(([name]) => name !== MARK) : sent;
    this.hasStarted = true;
    const choice = asksStore ? this.#choice(status, headers) : undefined;
    this.isWhole = this.#recording.start(JSON.stringify([status, headers, choice ?? null]));
  }

  add(chunk: Uint8Array): void {
    if (!this.isOver) this.isWhole = this.#recording.add(chunk);
  }

  /** Stores the response or frees the key, unless that has been done. It never rejects. */
  end(): Promise<void> {
    if (this.#ending) return this.#ending;
    // A time limit has answered for a handler that is still running. Its key stays taken, or `recover` could race it.
    const handler = this.#recording.isUnknown() ? this.handler : undefined;
    const call = this.#recording.finish(this.#running.scope.id);
    const end = (): Promise<void> => Run.endHold(this.hold, call);
    return (this.#ending = handler ? Promise.resolve(void handler.then(end)) : end());
  }

  /** There will be no whole response. */
  fail(error?: unknown): Promise<void> {
    if (!this.isOver) this.#recording.fail(error === undefined ? "a broken response" : typeOf(error));
    return this.end();
  }

  /** The handler will not be called after all. */
  free(): Promise<void> {
    const { id } = this.#running.scope;
    this.#recording.finish(id);
    return (this.#ending = this.hold.end(`{"unused":${id}}`).catch(() => {}));
  }

  #choice(status: number, headers: Header[]): boolean | undefined {
    try {
      const choice = this.#store?.({ status, headers: Object.fromEntries(headers) });
      if (choice === undefined || typeof choice === "boolean") return choice;
      throw new TypeError(`it gave a value of type ${typeof choice}, not true, false or undefined`);
    } catch (error) {
      warn(`the store callback failed, so the response is stored: ${messageOf(error)}`);
      return true;
    }
  }
}

function hasMark(error: unknown): boolean {
  const { headers } = Object(error) as { headers?: object };
  return Object.keys(headers ?? {}).some((name) => name.toLowerCase() === MARK);
}
