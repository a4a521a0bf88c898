// One request in Fastify.

import type { FastifyReply, FastifyRequest } from "fastify";

import type { Exchange } from "../http/node";
import { sendAnswer } from "../http/node-response";
import type { Run } from "../http/run";
import { channel } from "../runtime";

/** Fastify says here that the promise of a handler, or of an error handler, has settled, even after a time limit. */
const settled = channel("tracing:fastify.request.handler:asyncEnd");
const runs = new WeakMap<object, Run>();
let isSubscribed = false;

export function exchangeOf(request: FastifyRequest, reply: FastifyReply): Exchange {
  return {
    request,
    incoming: request.raw,
    outgoing: reply.raw,
    prepare(run) {
      request.hold = run.hold;
      observeErrors(reply, run);
      observeEnd(request, reply, run);
      // Fastify cancels a stream that it is sending when the connection closes.
      reply.raw.once("close", () => void (reply.raw.headersSent && !reply.sent && run.fail()));
    },
    // What is stored has been through the `onSend` hooks already. Headers from earlier hooks are kept.
    answer(answer) {
      for (const [name, value] of Object.entries(reply.hijack().getHeaders())) {
        if (value !== undefined) reply.raw.setHeader(name, value);
      }
      sendAnswer(reply.raw, answer);
    },
  };
}

/** Whatever is thrown goes through `send`, and is followed there by the error handler's response. */
function observeErrors(reply: FastifyReply, run: Run): void {
  const send = reply.send.bind(reply);
  const sent: unknown[] = [];
  reply.send = (payload?: unknown) => {
    if (sent.push(payload) > 1 || payload instanceof Error) run.raised(sent[0]);
    run.mayHaveEnded();
    return send(payload);
  };
}

function observeEnd(request: FastifyRequest, reply: FastifyReply, run: Run): void {
  runs.set(request, run);
  const then = reply.then.bind(reply);
  // A handler that awaits or returns the reply settles with a limit's answer, so only its own `send` is its end.
  reply.then = (fulfilled, rejected) => {
    if (run.isInHandler) runs.delete(request);
    then(fulfilled, rejected);
  };
  if (isSubscribed) return;
  isSubscribed = true;
  settled.subscribe((event) => runs.get((event as { request: object }).request)?.mayHaveEnded());
}
