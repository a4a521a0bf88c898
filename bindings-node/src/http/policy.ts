// An adapter's checked options, and the steps from a request to the run of its handler.

import { compiledModule } from "#wasm-http-module";

import { callback, checkOptions } from "../arguments";
import { checkClient } from "../client";
import type { BaseClient } from "../client";
import { checked } from "../driver";
import { InvalidArgument, WatchlockError } from "../errors";
import { Buffer, messageOf, warn } from "../runtime";
import * as wasm from "./glue";
import { OPTIONS } from "./options";
import type { Answer, Constants, Identity, Rules, RulesClass, Verdict } from "./rules";
import { Run } from "./run";

/** What an adapter has captured of a request. */
export interface Captured {
  method: string;
  /** The path and the query, as they were sent. */
  target: string;
  contentType: string;
  /** Empty if `body` has been decoded. */
  contentEncoding: string;
  /** Nothing if it cannot be seen. */
  body: Uint8Array | undefined;
  /** What version 0.1 took for the body, where that differs. */
  formerBody?: Uint8Array | undefined;
}

/** Wherever a step gives an `Answer`, the adapter sends that and runs nothing. */
export class Policy {
  readonly bodyLimit: number;
  readonly tooLarge: Answer;
  readonly incomplete: Answer;
  readonly beyondJson: Answer;
  readonly #client: BaseClient;
  readonly #rules: Rules;
  readonly #header: string;
  readonly #once: object;
  readonly #scope: (...values: unknown[]) => unknown;
  readonly #fingerprint: ((...values: unknown[]) => unknown) | undefined;
  readonly #storage: ConstructorParameters<typeof Run>[1];

  constructor(client: BaseClient, options: unknown) {
    checkClient(client);
    const { scope, fingerprint, store, wait = 0, keep, onCrash, ...rest } = checkOptions(options, OPTIONS);
    this.#client = client;
    this.#scope = callback("scope", scope);
    this.#fingerprint = fingerprint;
    client.checkOnce((this.#once = { wait, keep, onCrash }));
    const Rules = client.nativeRules() ?? wasmRules();
    this.#rules = checked(() => new Rules(JSON.stringify(rest)));
    const [header, bodyLimit, maxBytes, failure, refusals] = JSON.parse(this.#rules.constants()) as Constants;
    this.#header = header;
    this.bodyLimit = bodyLimit;
    [this.tooLarge, this.incomplete, this.beyondJson] = refusals;
    this.#storage = { rules: this.#rules, store, maxBytes, failure };
  }

  /** The request's key, or null if it passes through. */
  admit(method: string, header: (name: string) => string | undefined): string | null | Answer {
    return unwrap<string | null>(this.#rules.admit(method, header(this.#header), header("content-length")));
  }

  /** Takes the key. `request` and `rest` are for the application's callbacks. */
  async begin(
    key: string,
    captured: Captured,
    request: unknown,
    rest: unknown[] = [],
  ): Promise<Run | Answer> {
    const { body, formerBody, ...head } = captured;
    const scope = (await this.#scope(request, ...rest)) ?? "";
    if (typeof scope !== "string" || !scope.isWellFormed()) {
      throw new InvalidArgument(
        `scope must give a well-formed string or nothing (it gave one of type ${typeof scope})`,
      );
    }
    const seen = body ?? Buffer.alloc(0);
    let custom: Uint8Array | undefined;
    if (scope && this.#fingerprint) {
      custom = bytesOf(await this.#fingerprint(request, seen, ...rest));
    } else if (scope && !body) {
      throw new InvalidArgument(
        "the request's body was read before idempotent(), which cannot tell a retry from another request; " +
          "put idempotent() before what reads it, or give it a fingerprint",
      );
    }
    const json = JSON.stringify({ ...head, target: head.target.toWellFormed(), key, scope });
    const identity = unwrap<Identity>(this.#rules.identify(json, seen, formerBody, custom));
    if ("status" in identity) return identity;

    try {
      const { key: name, ...fingerprints } = identity;
      const begun = await this.#client.beginOnce(name, { ...this.#once, ...fingerprints });
      if (typeof begun !== "string") return new Run(begun, this.#storage);
      return JSON.parse(this.#rules.replay(begun)) as Answer;
    } catch (error) {
      const code = error instanceof WatchlockError ? error.code : "";
      const answer = JSON.parse(this.#rules.forError(code)) as Answer | null;
      if (!answer) throw error;
      if (answer.status === 503) warn(`idempotency key ${JSON.stringify(key)}: ${messageOf(error)}`);
      return answer;
    }
  }
}

function wasmRules(): RulesClass {
  wasm.initSync({ module: compiledModule() });
  return wasm.Rules;
}

function unwrap<T>(json: string): T | Answer {
  const verdict = JSON.parse(json) as Verdict<T>;
  return verdict.Err ? verdict.Err : verdict.Ok;
}

/** Lone surrogates have no UTF-8, so two different fingerprints could otherwise become one. */
function bytesOf(fingerprint: unknown): Uint8Array {
  if (fingerprint instanceof Uint8Array) return fingerprint;
  if (typeof fingerprint === "string" && fingerprint.isWellFormed()) return Buffer.from(fingerprint);
  throw new InvalidArgument(
    `fingerprint must give a well-formed string or a Uint8Array (it gave one of type ${typeof fingerprint})`,
  );
}
