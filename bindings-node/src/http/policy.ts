// An adapter's checked options, and the steps from a request to the run of its handler.

import { callback, checkOptions, refuse } from "../arguments";
import { checkClient } from "../client";
import type { BaseClient } from "../client";
import { InvalidArgument, WatchlockError } from "../errors";
import { NOT_DONE } from "../once";
import type { Running } from "../once";
import { Buffer, messageOf, warn } from "../runtime";
import { runInside } from "../scopes";
import { answerOf } from "./answer";
import { OPTIONS } from "./options";
import { rulesFor } from "./rules";
import type { Answer, Constants, Rules, Step, Verdict } from "./rules";
import { Run } from "./run";

/** What an adapter has captured of a request. */
export interface Captured {
  method: string;
  /** The scheme and the host. */
  origin: string;
  /** The path and the query, as they were sent. */
  target: string;
  contentType: string;
  /** Empty if `body` has been decoded. */
  contentEncoding: string;
  /** Nothing if it cannot be seen. */
  body: Uint8Array | undefined;
  /** What a record of version 0.1 took for the body, where that differs. */
  formerBody?: Uint8Array | undefined;
}

/** What the application's callbacks are given. */
export interface Arguments {
  request: unknown;
  rest?: unknown[];
  /** Gives the request for `recover`, if that could otherwise use up the handler's body. */
  copy?: () => unknown;
}

type Callback = (...values: unknown[]) => unknown;

/** Wherever a step gives an `Answer`, the adapter sends that and runs nothing. */
export class Policy {
  readonly bodyLimit: number;
  readonly tooLarge: Answer;
  readonly incomplete: Answer;
  readonly #client: BaseClient;
  readonly #rules: Rules;
  readonly #header: string;
  readonly #once: object;
  readonly #callbacks: { scope: Callback } & Record<
    "fingerprint" | "label" | "recover" | "store",
    Callback | undefined
  >;

  constructor(client: BaseClient, options: unknown) {
    checkClient(client);
    const { scope, fingerprint, label, recover, store, ...settings } = checkOptions(options, OPTIONS);
    const { wait = 0, keep, onCrash, maxHold, ...rest } = settings;
    this.#client = client;
    this.#callbacks = { scope: callback("scope", scope), fingerprint, label, recover, store };
    client.checkOnce((this.#once = { wait, keep, onCrash, maxHold }));
    this.#rules = rulesFor(client, rest);
    [this.#header, this.bodyLimit, this.tooLarge, this.incomplete] = JSON.parse(
      this.#rules.constants(),
    ) as Constants;
  }

  /** The request's key, or null if it passes through. */
  admit(method: string, header: (name: string) => string | undefined): string | null | Answer {
    return unwrap<string | null>(this.#rules.admit(method, header(this.#header), header("content-length")));
  }

  /** Takes the key. */
  async begin(key: string, captured: Captured, given: Arguments): Promise<Run | Answer> {
    let step: Step | Run | Answer = await this.#identify(key, captured, given);
    while ("claim" in step) {
      try {
        step = await this.#take(step, given);
      } catch (error) {
        const code = error instanceof WatchlockError ? error.code : "";
        const next: Step | Answer | null = this.#advance(step as Step, "failed", code, captured);
        if (!next) throw error;
        step = next;
        if ("status" in step && step.status === 503)
          warn(`idempotency key ${JSON.stringify(key)}: ${messageOf(error)}`);
      }
    }
    return step;
  }

  async #identify(
    key: string,
    captured: Captured,
    { request, rest = [] }: Arguments,
  ): Promise<Step | Answer> {
    const { scope: scopeOf, fingerprint, label: labelOf, recover } = this.#callbacks;
    const scope = (await scopeOf(request, ...rest)) ?? "";
    if (typeof scope !== "string" || !scope.isWellFormed()) {
      throw new InvalidArgument(
        `scope must give a well-formed string or nothing (it gave one of type ${typeof scope})`,
      );
    }
    const body = captured.body ?? Buffer.alloc(0);
    let custom: Uint8Array | undefined;
    if (scope && fingerprint) {
      custom = bytesOf(await fingerprint(request, body, ...rest));
    } else if (scope && !captured.body) {
      throw new InvalidArgument(
        "the request's body was read before idempotent(), which cannot tell a retry from another request; " +
          "put idempotent() before what reads it, or give it a fingerprint",
      );
    }
    const label = (scope && labelOf?.(request, ...rest)) ?? "";
    if (typeof label !== "string") refuse("what label gives", label, "a string or nothing");
    const { method, origin, target, contentType, contentEncoding } = captured;
    const head = {
      ...{ key, scope, method, contentType, contentEncoding, recovers: recover !== undefined },
      ...{ origin: origin.toWellFormed(), target: target.toWellFormed(), label: label.toWellFormed() },
    };
    return unwrap<Step>(this.#rules.identify(JSON.stringify(head), body, custom));
  }

  async #take(step: Step, given: Arguments): Promise<Step | Run | Answer> {
    const begun = await this.#client.beginOnce(step.key, { ...this.#once, ...step.options });
    if (typeof begun === "string") return this.#advance(step, "replayed", begun) as Step | Answer;
    if (step.recovers && begun.hold.attempt > 1) {
      const instead = await this.#recover(step, begun, given);
      if (instead) return instead;
    }
    return new Run(begun, this.#rules.record(step.claim), this.#callbacks.store);
  }

  /** Gives nothing if the handler is to run. */
  async #recover(step: Step, { hold, scope }: Running, given: Arguments): Promise<Step | Answer | undefined> {
    const { request, rest = [], copy = () => request } = given;
    let answer: Answer | undefined;
    try {
      const found = await runInside(scope, () => this.#callbacks.recover?.(hold, copy(), ...rest), hold);
      // Once the hold is lost, another caller may be running the handler.
      if (found === NOT_DONE) return void hold.check();
      if (found !== undefined && found !== null) answer = await answerOf("what recover gives", found);
    } catch (error) {
      warn(`recover failed, so the outcome is still unknown: ${messageOf(error)}`);
    }
    if (!answer) {
      await hold.end(`{"unused":${scope.id}}`).catch(() => {});
      return this.#advance(step, "notRecovered", "") as Step;
    }
    const recovered = this.#rules.recovered(step.claim, scope.id, JSON.stringify(answer));
    const [call, stored] = JSON.parse(recovered) as [string, Answer];
    await Run.endHold(hold, call);
    return stored;
  }

  #advance(step: Step, event: string, detail: string, captured?: Captured): Step | Answer | null {
    const body = captured?.formerBody ?? captured?.body;
    return unwrap<Step | null>(this.#rules.advance(step.claim, JSON.stringify(event), detail, body));
  }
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
