// The rules of the Idempotency-Key header, in the shapes that `bridge/src/idempotency.rs` reads and writes.

import { compiledModule } from "#wasm-http-module";

import type { BaseClient } from "../client";
import { checked } from "../driver";
import * as wasm from "./glue";

/** Strings are JSON, apart from names, codes and stored records. A bad argument is thrown as a message. */
export interface Rules {
  /** The `Constants`. */
  constants(): string;
  /** A `Verdict` with the key, or with null if the request passes through. */
  admit(method: string, header: string | undefined, contentLength: string | undefined): string;
  /** A `Verdict` with the first `Step`. */
  identify(head: string, body: Uint8Array, custom?: Uint8Array): string;
  /** A `Verdict` with the next `Step`, or with null for an error that is the application's. */
  advance(claim: string, event: string, detail: string, body?: Uint8Array): string;
  /** The call that ends the hold, and the `Answer`. */
  recovered(claim: string, hold: number, response: string): string;
  record(claim: string): Recording;
  keysOf(scope: string, key: string): string[];
  toRecord(response: string): string;
  /** Only in WebAssembly. */
  free?(): void;
}

/** `start` and `add` give true when the hold has to end before that part is sent. */
export interface Recording {
  start(head: string): boolean;
  add(chunk: Uint8Array): boolean;
  raised(error: string): void;
  fail(error: string): void;
  isUnknown(): boolean;
  /** The call that ends the hold. Nothing may be called after it. */
  finish(hold: number): string;
}

export type RulesClass = new (options: string) => Rules;

export type Header = [name: string, value: string];

/** A whole response, such as one that is sent in place of the handler's. */
export interface Answer {
  status: number;
  headers: Header[];
  /** Base64. */
  body: string;
}

export type Verdict<T> = { Ok: T; Err?: undefined } | { Err: Answer };

export type Constants = [header: string, bodyLimit: number, tooLarge: Answer, incomplete: Answer];

/** A call of `once`. */
export interface Step {
  claim: string;
  key: string;
  options: object;
  /** Whether a grant after the first attempt is for `recover`. */
  recovers: boolean;
}

export function rulesFor(client: BaseClient, options: object): Rules {
  const Rules = client.nativeRules() ?? (wasm.initSync({ module: compiledModule() }), wasm.Rules);
  return checked(() => new Rules(JSON.stringify(options)));
}
