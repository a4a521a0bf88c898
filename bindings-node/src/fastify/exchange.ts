// One request in Fastify.

import type { FastifyReply, FastifyRequest } from "fastify";

import type { Exchange } from "../http/node";
import { sendAnswer } from "../http/node-response";
import type { Run } from "../http/run";
import { channel } from "../runtime";

/** Fastify says here that a handler's promise has settled, even after a time limit has answered for it. */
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
      observeEnd(request, run);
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
    if (run.isInHandler) run.handlerEnded();
    return send(payload);
  };
}

function observeEnd(request: FastifyRequest, run: Run): void {
  runs.set(request, run);
  if (isSubscribed) return;
  isSubscribed = true;
  settled.subscribe((event) => runs.get((event as { request: object }).request)?.handlerEnded());
}
