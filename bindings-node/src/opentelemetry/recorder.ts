// Follows a client's calls, and records each wait and hold as a span and in the metrics.

import { SpanStatusCode, context } from "@opentelemetry/api";
import type { Attributes, Context, MeterProvider, Tracer } from "@opentelemetry/api";

import type { ClientState, HoldState, Observer, Result } from "../client-state";
import { LockLost, WatchlockError } from "../errors";
import { messageOf, warn } from "../runtime";
import type { LockEvent } from "../types";
import { instrumentsOf } from "./instruments";
import type { Instruments } from "./instruments";

/** What is being waited for or held. */
interface Subject {
  name: string;
  kind: string;
  label: string | undefined;
}

type End = (outcome: string, attributes?: Attributes) => void;

const ACQUIRES = new Set(["acquire", "tryAcquire", "enter", "tryEnter"]);
/** The outcome of each call that ends a hold, if it succeeds. */
const ENDINGS: Record<string, string | undefined> = {
  release: "released",
  detach: "detached",
  returned: "stored",
  retryable: "retryable",
  failed: "failed",
  unstorable: "failed",
};
const NO_ERRORS = new Set("acquired replayed busy cancelled released detached stored retryable".split(" "));

export class Recorder implements Observer {
  readonly #client: ClientState;
  readonly #tracer: Tracer;
  readonly #meterProvider: () => MeterProvider;
  readonly #holds = new Map<number, { subject: Subject; state: HoldState; end: End }>();
  #instruments: Instruments | undefined;

  constructor(client: ClientState, tracer: Tracer, meterProvider: () => MeterProvider) {
    this.#client = client;
    this.#tracer = tracer;
    this.#meterProvider = meterProvider;
  }

  onCall(json: string, result: Promise<Result>, signal: AbortSignal | undefined): void {
    safely(() => {
      // Only the start of a call is read unless it has a spec, as a result may be large.
      const [, verb = "", id] = /^\{"(\w+)":\[?(\d*)/.exec(json) ?? [];
      const hold = this.#holds.get(Number(id));
      const outcome = ENDINGS[verb];
      if (ACQUIRES.has(verb)) {
        const [spec] = (JSON.parse(json) as Record<string, [object]>)[verb] as [object];
        this.#followWait(this.#subjectOf(spec), result, signal);
      } else if (hold && verb === "reenter") {
        this.#followWait(hold.subject, result, signal);
      } else if (hold && outcome) {
        const isCutShort = verb === "release" && hold.subject.kind === "once";
        result.then(
          () => this.#endHold(hold.state, isCutShort ? "failed" : outcome),
          (error: unknown) => {
            // A hold that may not be detached stays held.
            if (verb === "detach" && (error as WatchlockError).code === "INVALID_ARGUMENT") return;
            this.#endHold(hold.state, "failed", error);
          },
        );
      }
    });
  }

  onAbandoned(state: HoldState): void {
    // One that was collected unreleased is still held, so its span has no end.
    if (state.loss) this.#endHold(state, "failed", state.loss);
    this.#holds.delete(state.id);
  }

  onEvent(event: LockEvent): void {
    const attributes = event.type === "lost" ? { "watchlock.reason": event.reason } : {};
    safely(() => this.#metrics().events[event.type]?.add(1, attributes));
  }

  #subjectOf(spec: { kind?: string; names?: string[]; label?: string }): Subject {
    const { kind = "lock", names = [], label } = spec;
    const [name = ""] = names.length === 1 ? names : (this.#client.checkSpec(JSON.stringify(spec)) ?? []);
    return { name, kind, label: label || undefined };
  }

  #followWait(subject: Subject, result: Promise<Result>, signal: AbortSignal | undefined): void {
    const parent = context.active();
    const end = this.#begin("wait", subject, parent);
    const onResult = (state: Result): void => {
      if (state.type !== "held") return end("replayed");
      const granted: Attributes = { "watchlock.token": state.tokens[0] };
      if (subject.kind === "once") granted["watchlock.attempt"] = state.attempt;
      end("acquired", granted);
      this.#holds.set(state.id, { subject, state, end: this.#begin("hold", subject, parent, granted) });
    };
    const outcomeOf = (error: unknown): string =>
      error instanceof WatchlockError && error !== signal?.reason ? error.code.toLowerCase() : "cancelled";
    result.then(
      (state) => safely(() => onResult(state)),
      (error: unknown) => safely(() => end(outcomeOf(error))),
    );
  }

  #endHold({ id }: HoldState, outcome: string, error?: unknown): void {
    const hold = this.#holds.get(id);
    this.#holds.delete(id);
    safely(() =>
      error instanceof LockLost
        ? hold?.end("lost", { "watchlock.reason": error.reason })
        : hold?.end(outcome),
    );
  }

  #begin(stage: "wait" | "hold", { name, kind, label }: Subject, parent: Context, more?: Attributes): End {
    const [{ duration, active }, series] = [this.#metrics()[stage], { "watchlock.kind": kind }];
    const attributes = {
      ...series,
      "watchlock.name": name,
      ...(label && { "watchlock.label": label }),
      ...more,
    };
    const span = this.#tracer.startSpan(`watchlock.${stage}`, { attributes }, parent);
    const began = performance.now();
    active.add(1, series);
    return (outcome, last = {}) => {
      active.add(-1, series);
      duration.record(
        (performance.now() - began) / 1000,
        { ...series, "watchlock.outcome": outcome },
        parent,
      );
      span.setAttributes({ ...last, "watchlock.outcome": outcome });
      if (!NO_ERRORS.has(outcome)) span.setStatus({ code: SpanStatusCode.ERROR });
      span.end();
    };
  }

  /** Unlike a tracer, a meter that was made before the SDK started would never record anything. */
  #metrics(): Instruments {
    const provider = this.#meterProvider();
    if (this.#instruments?.provider !== provider) this.#instruments = instrumentsOf(provider);
    return this.#instruments;
  }
}

/** A span processor's error must not fail the call that it is told of. */
function safely(record: () => void): void {
  try {
    record();
  } catch (error) {
    warn(`OpenTelemetry failed: ${messageOf(error)}`);
  }
}
