// The entry `watchlock/express`: the Idempotency-Key header, for Express 4 and 5.

import type { IncomingMessage, ServerResponse } from "node:http";

import type { Request as ExpressRequest } from "express";

import type { BaseClient } from "../client";
import type { Hold } from "../hold";
import { serve } from "../http/node";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import { exchangeOf } from "./exchange";

export type { IdempotencyOptions, ResponseHead } from "../http/options";

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- This is how Express's types are extended.
  namespace Express {
    interface Locals {
      /** The hold on the request's idempotency key, if it has one. */
      hold?: Hold;
    }
  }
}

/**
 * Express middleware that runs a request once for each `Idempotency-Key`, and replays its response to retries.
 *
 * It goes last before the handler, which finds the hold in `res.locals.hold`, and goes on if its client disconnects.
 */
export function idempotent<Request extends IncomingMessage = ExpressRequest>(
  client: BaseClient,
  options: IdempotencyOptions<Request>,
): (request: IncomingMessage, response: ServerResponse, next: (error?: unknown) => void) => void {
  const policy = new Policy(client, options);
  return (request, response, next) => serve(policy, exchangeOf(request, response), next);
}
