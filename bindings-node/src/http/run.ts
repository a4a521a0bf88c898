// The one run of a handler, which holds its key and keeps a copy of its response.

import type { Hold } from "../hold";
import type { Running } from "../once";
import { Buffer, messageOf, warn } from "../runtime";
import { runInside } from "../scopes";
import type { ResponseHead } from "./options";
import type { Header, Rules } from "./rules";

interface Storage {
  rules: Rules;
  store: ((response: ResponseHead) => unknown) | undefined;
  maxBytes: number;
  failure: string;
}

export class Run {
  readonly hold: Hold;
  /** Says whether the framework has answered an error, and so may have copied that error's headers. */
  hasThrown = (): boolean => false;
  readonly #running: Running;
  readonly #storage: Storage;
  #head: [status: number, headers: Header[]] | undefined;
  #chunks: Uint8Array[] = [];
  #size = 0;
  #length = Infinity;
  #ending: Promise<void> | undefined;
  #returnedStatus: number | undefined;

  constructor(running: Running, storage: Storage) {
    this.hold = running.hold;
    this.#running = running;
    this.#storage = storage;
  }

  get hasStarted(): boolean {
    return this.#head !== undefined;
  }

  /** Whether the body has reached its declared length, so that a client would take it for whole. */
  get isWhole(): boolean {
    return this.#size >= this.#length;
  }

  get isOver(): boolean {
    return this.#ending !== undefined;
  }

  /** Calls the handler inside the hold's scope. */
  call<T>(handler: () => T): T {
    return runInside(this.#running.scope, () => handler(), this.#running.hold);
  }

  /** Says which status the handler itself answered with, if any. No other frees the key by default. */
  noteReturned(status: number | undefined): void {
    this.#returnedStatus = status;
  }

  /** The names of `headers` are in lower case. */
  start(status: number, headers: Header[]): void {
    this.#head = [status, headers];
    const declared = headers.find(([name]) => name === "content-length")?.[1];
    this.#length = status === 204 || status === 304 ? 0 : Number(declared ?? Infinity);
  }

  /** Keeps `chunk` itself. A body that grows too large to store ends the run. */
  add(chunk: Uint8Array): void {
    this.#size += chunk.length;
    if (this.#size > this.#storage.maxBytes) void this.end();
    else if (!this.isOver) this.#chunks.push(chunk);
  }

  /** Stores the response or frees the key, unless that has been done. It never rejects. */
  end(): Promise<void> {
    return (this.#ending ??= this.#endWith(() => this.#record()));
  }

  /** The handler threw, or broke off its response. */
  fail(): Promise<void> {
    return (this.#ending ??= this.#endWith(() => this.#storage.failure));
  }

  /** The handler will not be called after all. */
  free(): Promise<void> {
    return (this.#ending ??= this.#endWith(() => undefined));
  }

  async #endWith(recordOf: () => string | null | undefined): Promise<void> {
    const { id } = this.#running.scope;
    try {
      const record = recordOf();
      this.#chunks = [];
      await this.hold.end(JSON.stringify(record ? { returned: [id, record] } : { retryable: id }));
    } catch (error) {
      warn(`a response was sent, but perhaps not stored: ${messageOf(error)}`);
      await this.hold.end(`{"release":${id}}`).catch(() => {});
    }
  }

  #record(): string | null | undefined {
    const { rules, maxBytes, failure } = this.#storage;
    if (!this.#head) return failure;
    const [status, sent] = this.#head;
    // An SDK's error may carry the mark that another service put on its own response.
    const headers = this.hasThrown() ? sent.filter(([name]) => name !== "idempotency-store") : sent;
    const head = JSON.stringify([
      status,
      headers,
      this.#choice(status, headers) ?? null,
      status === this.#returnedStatus,
    ]);
    return rules.record(head, this.#size > maxBytes ? undefined : Buffer.concat(this.#chunks));
  }

  #choice(status: number, headers: Header[]): boolean | undefined {
    try {
      const choice = this.#storage.store?.({ status, headers: Object.fromEntries(headers) });
      if (choice === undefined || typeof choice === "boolean") return choice;
      throw new TypeError(`it gave a value of type ${typeof choice}, not true, false or undefined`);
    } catch (error) {
      warn(`the store callback failed, so the response is stored: ${messageOf(error)}`);
      return true;
    }
  }
}
