// The entry `watchlock/fetch`: the Idempotency-Key header, for handlers from a Request to a Response.

import { callback } from "../arguments";
import type { BaseClient } from "../client";
import type { Hold } from "../hold";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import type { Answer } from "../http/rules";
import { Run } from "../http/run";
import { Buffer } from "../runtime";
import { record } from "./recording";

export type { IdempotencyOptions, ResponseHead } from "../http/options";

const holds = new WeakMap<Request, Hold>();

/** The hold on a request's idempotency key, if it has one. */
export function holdOf(request: Request): Hold | undefined {
  return holds.get(request);
}

/**
 * Wraps `handler`, so that it runs once for each `Idempotency-Key`, and its response is replayed to retries.
 *
 * Further arguments, such as Hono's context or a Worker's environment, go on to the handler and the callbacks.
 * If the handler throws, retries get a 500 and the error is thrown on.
 */
export function idempotent<In extends Request = Request, Rest extends unknown[] = []>(
  client: BaseClient,
  options: IdempotencyOptions<In, Rest>,
  handler: (request: In, ...rest: Rest) => Response | PromiseLike<Response>,
): (request: In, ...rest: Rest) => Promise<Response> {
  const policy = new Policy(client, options);
  callback("handler", handler);
  return async (request, ...rest) => {
    const key = policy.admit(request.method, (name) => request.headers.get(name) ?? undefined);
    if (key === null) return handler(request, ...rest);
    const begun = typeof key === "string" ? await begin(policy, key, request, rest) : key;
    if (!(begun instanceof Run)) return responseOf(begun);

    holds.set(request, begun.hold);
    try {
      return await begun.call(async () => {
        const response = await handler(request, ...rest);
        begun.noteReturned(response.status);
        return record(response, begun);
      });
    } catch (error) {
      await begun.fail();
      throw error;
    }
  };
}

async function begin(policy: Policy, key: string, request: Request, rest: unknown[]): Promise<Run | Answer> {
  const body = request.bodyUsed ? undefined : await peek(policy, request);
  if (body && "status" in body) return body;
  const { method, url, headers } = request;
  const { pathname, search } = new URL(url);
  const contentType = headers.get("content-type") ?? "";
  const contentEncoding = headers.get("content-encoding") ?? "";
  const captured = { method, target: pathname + search, contentType, contentEncoding, body };
  return policy.begin(key, captured, request, rest);
}

/** Reads a clone, since the handler has to get the very request that its framework made. */
async function peek(policy: Policy, request: Request): Promise<Uint8Array | Answer> {
  const reader = (request.clone().body as ReadableStream<Uint8Array> | null)?.getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  try {
    for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
      if ((size += read.value.length) > policy.bodyLimit) return policy.tooLarge;
      chunks.push(read.value);
    }
  } catch {
    return policy.incomplete;
  }
  return Buffer.concat(chunks);
}

function responseOf({ status, headers, body }: Answer): Response {
  const hasBody = body !== "" && ![204, 205, 304].includes(status);
  return new Response(hasBody ? Buffer.from(body, "base64") : null, { status, headers });
}
