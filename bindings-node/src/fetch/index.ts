// The entry `watchlock/fetch`: the Idempotency-Key header, for handlers from a Request to a Response.

import { callback } from "../arguments";
import type { BaseClient } from "../client";
import type { Hold } from "../hold";
import { responseOf } from "../http/answer";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import type { Answer } from "../http/rules";
import { Run } from "../http/run";
import { record } from "./recording";
import { admit, capture } from "./request";

export type { IdempotencyOptions, ResponseHead } from "../http/options";

const holds = new WeakMap<Request, Hold>();

/** The hold on a request's idempotency key, if it has one. */
export function holdOf(request: Request): Hold | undefined {
  return holds.get(request);
}

/**
 * Wraps `handler`, so that it runs once for each `Idempotency-Key`, and its response is replayed to retries.
 *
 * Further arguments, such as a Worker's environment, go on to the handler and the callbacks. `recover` gets a copy of
 * the request, whose body it may read. If the handler throws, retries get a 500 and the error is thrown on.
 */
export function idempotent<In extends Request = Request, Rest extends unknown[] = []>(
  client: BaseClient,
  options: IdempotencyOptions<In, Rest, Request>,
  handler: (request: In, ...rest: Rest) => Response | PromiseLike<Response>,
): (request: In, ...rest: Rest) => Promise<Response> {
  const policy = new Policy(client, options);
  callback("handler", handler);
  return async (request, ...rest) => {
    const key = admit(policy, request);
    if (key === null) return handler(request, ...rest);
    const begun = typeof key === "string" ? await begin(policy, key, request, rest) : key;
    if (!(begun instanceof Run)) return responseOf(begun);

    holds.set(request, begun.hold);
    try {
      return await begun.call(async () => record(await handler(request, ...rest), begun));
    } catch (error) {
      const redirect = redirectOf(error);
      if (redirect) begun.start(redirect.status, redirect.headers);
      await (redirect ? begun.end() : begun.fail(error));
      throw error;
    }
  };
}

/** Next.js's `redirect` gives its response by throwing. */
function redirectOf(error: unknown): Omit<Answer, "body"> | undefined {
  const { digest } = Object(error) as { digest?: unknown };
  const [, location, status] =
    /^NEXT_REDIRECT;\w+;(.*);(3\d\d);$/.exec(typeof digest === "string" ? digest : "") ?? [];
  return location === undefined ? undefined : { status: Number(status), headers: [["location", location]] };
}

async function begin(policy: Policy, key: string, request: Request, rest: unknown[]): Promise<Run | Answer> {
  const captured = await capture(policy, request);
  if ("status" in captured) return captured;
  const { url, method, headers } = request;
  const body = captured.body?.length ? captured.body : null;
  return policy.begin(key, captured, {
    request,
    rest,
    copy: () => new Request(url, { method, headers, body }),
  });
}
