// The entry `watchlock/fastify`: the Idempotency-Key header, for Fastify.

import type { FastifyReply, FastifyRequest } from "fastify";

import type { BaseClient } from "../client";
import type { Hold } from "../hold";
import { serve } from "../http/node";
import { sendAnswer } from "../http/node-response";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import type { Run } from "../http/run";

export type { IdempotencyOptions, ResponseHead } from "../http/options";

declare module "fastify" {
  interface FastifyRequest {
    /** The hold on the request's idempotency key, if it has one. */
    hold?: Hold;
  }
}

/**
 * A `preHandler` hook that runs a request once for each `Idempotency-Key`, and replays its response to retries.
 *
 * The handler finds the hold in `request.hold`. It is not interrupted when its client disconnects.
 */
export function idempotent(
  client: BaseClient,
  options: IdempotencyOptions<FastifyRequest>,
): (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => void {
  const policy = new Policy(client, options);
  return (request, reply, done) =>
    serve(policy, {
      request,
      incoming: request.raw,
      outgoing: reply.raw,
      prepare(run) {
        request.hold = run.hold;
        watchSends(reply, run);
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
      next: done,
    });
}

/** Whatever is thrown goes through `send`, and then through it again as the error handler's response. */
function watchSends(reply: FastifyReply, run: Run): void {
  const send = reply.send.bind(reply);
  let sends = 0;
  run.hasThrown = () => sends > 1;
  reply.send = (payload?: unknown) => {
    run.noteReturned(++sends === 1 && !(payload instanceof Error) ? reply.statusCode : undefined);
    return send(payload);
  };
}
