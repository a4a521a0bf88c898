// The entry `watchlock/hono`: the Idempotency-Key header, for Hono.

import type { Context, Env, HonoRequest, MiddlewareHandler } from "hono";

import type { BaseClient } from "../client";
import { record } from "../fetch/recording";
import { admit, capture, headOf } from "../fetch/request";
import type { Hold } from "../hold";
import { responseOf } from "../http/answer";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import type { Captured } from "../http/policy";
import type { Answer } from "../http/rules";
import { Run } from "../http/run";
import { Buffer } from "../runtime";

export type { IdempotencyOptions, ResponseHead } from "../http/options";

/**
 * Hono middleware that runs a request once for each `Idempotency-Key`, and replays its response to retries.
 *
 * It goes last before the handler, after authentication and validators. The callbacks are given the context, and the
 * handler finds the hold in `c.get("hold")`.
 */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- Hono's own default, which lets `c.get` take any name.
export function idempotent<E extends Env = any>(
  client: BaseClient,
  options: IdempotencyOptions<Context<E>>,
): MiddlewareHandler<{ Variables: { hold?: Hold } }> {
  const policy = new Policy(client, options);
  return async (context, next) => {
    const key = admit(policy, context.req.raw);
    if (key === null) return next();
    const begun = typeof key === "string" ? await begin(policy, key, context) : key;
    if (!(begun instanceof Run)) {
      const response = responseOf(begun);
      // This keeps the headers that earlier middleware has set.
      return context.newResponse(response.body, response);
    }

    context.set("hold", begun.hold);
    try {
      await begun.call(async () => {
        await next();
        if (context.error) begun.raised(context.error);
        if (!context.finalized) return begun.fail();
        const response = await record(context.res, begun);
        // Otherwise Hono would merge the two.
        context.res = undefined;
        context.res = response;
      });
    } catch (error) {
      await begun.fail(error);
      throw error;
    }
  };
}

async function begin(policy: Policy, key: string, context: { req: HonoRequest }): Promise<Run | Answer> {
  const isCached = Object.keys(context.req.bodyCache).length > 0;
  const captured = isCached ? await captureCached(context.req) : await capture(policy, context.req.raw);
  return "status" in captured ? captured : policy.begin(key, captured, { request: context });
}

/** Hono keeps a body in the form in which it was first read. */
async function captureCached(request: HonoRequest): Promise<Captured> {
  const head = headOf(request.raw);
  if (Object.keys(request.bodyCache)[0] !== "formData") {
    return { ...head, body: new Uint8Array(await request.arrayBuffer()) };
  }
  const form = await request.formData();
  if (!head.contentType.toLowerCase().startsWith("multipart/")) {
    return { ...head, body: Buffer.from(new URLSearchParams([...form] as [string, string][]).toString()) };
  }
  // It is written again with a new boundary.
  const written = new Response(form);
  const contentType = written.headers.get("content-type") ?? "";
  return { ...head, contentType, body: new Uint8Array(await written.arrayBuffer()) };
}
