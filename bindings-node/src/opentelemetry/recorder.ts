// Follows a client's calls, and records each wait and hold as a span and in the metrics.

import { SpanStatusCode, context } from "@opentelemetry/api";
import type { Attributes, Context, MeterProvider, Tracer } from "@opentelemetry/api";

import type { ClientState, Command, HoldState, Observer, Result } from "../client-state";
import { applyRule } from "../core-rules";
import { codeOf, jsonOf } from "../driver";
import type { Description } from "../driver";
import { LockLost } from "../errors";
import { messageOf, warn } from "../runtime";
import type { LockEvent } from "../types";
import { instrumentsOf } from "./instruments";
import type { Instruments } from "./instruments";

/** What is being waited for or held. */
type Subject = Description & { type: "acquire" };

/** Gives false if the span goes on. `code` is that of the call's error. */
type End = (aim: string, code?: string, attributes?: Attributes) => boolean;

export class Recorder implements Observer {
  readonly #client: ClientState;
  readonly #tracer: Tracer;
  readonly #meterProvider: () => MeterProvider;
  readonly #holds = new Map<number, { subject: Subject; end: End }>();
  #instruments: Instruments | undefined;

  constructor(client: ClientState, tracer: Tracer, meterProvider: () => MeterProvider) {
    this.#client = client;
    this.#tracer = tracer;
    this.#meterProvider = meterProvider;
  }

  onCall(command: Command, result: Promise<Result>, signal: AbortSignal | undefined): void {
    safely(() => {
      const isSpec = typeof command === "object";
      const json = isSpec
        ? jsonOf(command.spec)
        : typeof command === "number"
          ? `{"release":${command}}`
          : command;
      const call = JSON.parse(this.#client.driver.describe(json, isSpec) ?? "null") as Description | null;
      if (call?.type === "acquire") return this.#followWait(call, result, signal);
      const hold = call && this.#holds.get(call.hold);
      if (!hold) return;
      if (call.type === "reenter") return this.#followWait(hold.subject, result, signal);
      result.then(
        () => this.#endHold(call.hold, call.aim),
        (error: unknown) => this.#endHold(call.hold, call.aim, error),
      );
    });
  }

  onAbandoned(state: HoldState): void {
    if (state.loss) return this.#endHold(state.id, "released", state.loss);
    // One that was collected unreleased may still be held, so its span has no end.
    const kind = this.#holds.get(state.id)?.subject.kind;
    this.#holds.delete(state.id);
    if (kind) safely(() => this.#metrics().hold.active.add(-1, { "watchlock.kind": kind }));
  }

  onEvent(event: LockEvent): void {
    const attributes = event.type === "lost" ? { "watchlock.reason": event.reason } : {};
    safely(() => this.#metrics().events[event.type]?.add(1, attributes));
  }

  #followWait(subject: Subject, result: Promise<Result>, signal: AbortSignal | undefined): void {
    const parent = context.active();
    const end = this.#begin("wait", subject, parent);
    const onResult = (state: Result): void => {
      if (state.type !== "held") return void end("replayed");
      const granted: Attributes = { "watchlock.token": state.tokens[0] };
      if (subject.kind === "once") granted["watchlock.attempt"] = state.attempt;
      end("acquired", undefined, granted);
      this.#holds.set(state.id, { subject, end: this.#begin("hold", subject, parent, granted) });
    };
    result.then(
      (state) => safely(() => onResult(state)),
      (error: unknown) =>
        safely(() => end("acquired", error === signal?.reason ? "CANCELLED" : codeOf(error))),
    );
  }

  #endHold(id: number, aim: string, error?: unknown): void {
    const hold = this.#holds.get(id);
    this.#holds.delete(id);
    safely(() => {
      const reason = error instanceof LockLost ? { "watchlock.reason": error.reason } : {};
      if (hold && !hold.end(aim, error ? codeOf(error) : undefined, reason)) this.#holds.set(id, hold);
    });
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
    return (aim, code, last = {}) => {
      const end = applyRule("spanEnd", aim, kind, code ?? null);
      if (!end) return false;
      const [outcome, isError] = end;
      active.add(-1, series);
      duration.record(
        (performance.now() - began) / 1000,
        { ...series, "watchlock.outcome": outcome },
        parent,
      );
      span.setAttributes({ ...last, "watchlock.outcome": outcome });
      if (isError) span.setStatus({ code: SpanStatusCode.ERROR });
      span.end();
      return true;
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
