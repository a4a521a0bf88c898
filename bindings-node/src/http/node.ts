// One request on Node's server, as Express, Fastify and NestJS have it.

import type { IncomingMessage, ServerResponse } from "node:http";

import { messageOf } from "../runtime";
import { capture, headerOf } from "./node-request";
import type { FrameworkRequest } from "./node-request";
import { record } from "./node-response";
import type { Captured, Policy } from "./policy";
import type { Answer } from "./rules";
import { Run } from "./run";

export interface Exchange {
  /** The application's callbacks are given this. */
  request: FrameworkRequest;
  incoming: IncomingMessage;
  outgoing: ServerResponse;
  /** Called before the handler, for a request that has taken its key. */
  prepare(run: Run): void;
  answer(answer: Answer): void;
}

/** A covered request, with its body. */
export type Admitted = { key: string; captured: Captured } | Answer;

/** For middleware. `next` goes on to the handler, or with an error to the framework. */
export function serve(policy: Policy, exchange: Exchange, next: (error?: Error) => void): void {
  const admitting = admit(policy, exchange);
  if (!admitting) return next();
  admitting
    .then(async (admitted) => (await begin(policy, exchange, admitted))?.call(next))
    // Frameworks take a falsy error as leave to go on to the handler.
    .catch((error: unknown) => next(error instanceof Error ? error : new Error(messageOf(error))));
}

/** Gives nothing for a request that passes through. */
export function admit(policy: Policy, { request, incoming }: Exchange): Promise<Admitted> | undefined {
  const key = policy.admit(incoming.method ?? "", (name) => headerOf(incoming, name));
  if (key === null) return undefined;
  if (typeof key !== "string") return Promise.resolve(key);
  return capture(policy, incoming, request).then((captured) =>
    "status" in captured ? captured : { key, captured },
  );
}

/** Takes the key and records the response. Gives nothing if the request has been answered instead. */
export async function begin(
  policy: Policy,
  exchange: Exchange,
  admitted: Admitted,
): Promise<Run | undefined> {
  const { request, incoming, outgoing } = exchange;
  const begun =
    "key" in admitted ? await policy.begin(admitted.key, admitted.captured, { request }) : admitted;
  // Earlier middleware may have timed the request out meanwhile, and nothing could then be recorded.
  if (outgoing.writableEnded) return void (begun instanceof Run && (await begun.free()));
  if (!(begun instanceof Run)) {
    incoming.resume();
    return void exchange.answer(begun);
  }
  // A parser further on would skip the body of a closed connection, and the handler's complaint be stored.
  if (incoming.socket.readable === false && !incoming.readableEnded) {
    await begun.free();
    return void exchange.answer(policy.incomplete);
  }
  record(outgoing, begun);
  exchange.prepare(begun);
  return begun;
}
