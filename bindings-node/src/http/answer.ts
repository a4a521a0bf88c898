// Between a standard Response and the form that the rules read and write.

import { refuse } from "../arguments";
import { Buffer } from "../runtime";
import type { Answer } from "./rules";

export async function answerOf(name: string, given: unknown): Promise<Answer> {
  // Not `instanceof`, since Hono's server replaces the global class.
  const response = Object(given) as Response;
  if (typeof response.arrayBuffer !== "function" || !response.status) refuse(name, given, "a Response");
  const { status, headers } = response;
  return {
    status,
    headers: [...headers],
    body: Buffer.from(await response.arrayBuffer()).toString("base64"),
  };
}

export function responseOf({ status, headers, body }: Answer): Response {
  const hasBody = body !== "" && ![204, 205, 304].includes(status);
  return new Response(hasBody ? Buffer.from(body, "base64") : null, { status, headers });
}
