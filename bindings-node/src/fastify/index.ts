// The entry `watchlock/fastify`: the Idempotency-Key header, for Fastify.

import type { FastifyReply, FastifyRequest } from "fastify";

import type { BaseClient } from "../client";
import type { Hold } from "../hold";
import { serve } from "../http/node";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import { exchangeOf } from "./exchange";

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
  return (request, reply, done) => serve(policy, exchangeOf(request, reply), done);
}
