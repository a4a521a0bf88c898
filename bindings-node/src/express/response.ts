// A response in the form in which it is stored, which the ASGI middleware shares.

import { STATUS_CODES } from "node:http";
import type { ServerResponse } from "node:http";

export interface Stored {
  status: number;
  headers: [name: string, value: string][];
  /** Base64. */
  body: string;
}

/** Thrown for a request that is answered without running. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

export function problem(status: number, detail: string): Stored {
  const json = JSON.stringify({ type: "about:blank", title: STATUS_CODES[status], status, detail });
  return { status, headers: [["content-type", "application/problem+json"]], body: btoa(json) };
}

export function answer(response: ServerResponse, { status, headers, body }: Stored): void {
  response.statusCode = status;
  for (const [name] of headers) response.removeHeader(name);
  for (const [name, value] of headers) response.appendHeader(name, value);
  response.end(Buffer.from(body, "base64"));
}
