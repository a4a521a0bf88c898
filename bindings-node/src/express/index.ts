// The entry `watchlock/express`: the Idempotency-Key header, for Express 4 and 5.

import type { IncomingMessage, ServerResponse } from "node:http";

import type { Request as ExpressRequest } from "express";

import type { BaseClient } from "../client";
import type { Hold } from "../hold";
import { serve } from "../http/node";
import { sendAnswer } from "../http/node-response";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";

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
 * The handler finds the hold in `res.locals.hold`. It is not interrupted when its client disconnects.
 *
 * Express does not show middleware whether a response was made from an error, so no status frees the key by itself.
 */
export function idempotent<Request extends IncomingMessage = ExpressRequest>(
  client: BaseClient,
  options: IdempotencyOptions<Request>,
): (request: IncomingMessage, response: ServerResponse, next: (error?: unknown) => void) => void {
  const policy = new Policy(client, options);
  return (
    request: IncomingMessage & { body?: unknown },
    response: ServerResponse & { locals?: object },
    next,
  ) =>
    serve(policy, {
      request,
      incoming: request,
      outgoing: response,
      prepare(run) {
        response.locals = Object.assign(response.locals ?? {}, { hold: run.hold });
        run.hasThrown = () => isErrorPage(response);
      },
      answer: (answer) => sendAnswer(response, answer),
      next,
    });
}

/** Whether this is what Express itself makes of an error that no error handler has answered. */
function isErrorPage(response: ServerResponse): boolean {
  return (
    response.getHeader("content-security-policy") === "default-src 'none'" &&
    response.getHeader("content-type") === "text/html; charset=utf-8"
  );
}
