// What identifies a request: its key and its fingerprint.

import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";

import { InvalidArgument } from "../errors";
import { Refusal } from "./response";

const MAX_KEY_LENGTH = 255;
const STRING = /^"((?:[ !#-[\]-~]|\\["\\])+)"$/;
const TOKEN = /^[\w!#$%&'*+.^`|~:/=-]+$/;

/** What the middleware uses of Express's request. */
export interface Request extends IncomingMessage {
  originalUrl?: string;
  body?: unknown;
}

/** Node joins repeated headers with a comma, which makes them malformed here. */
export function parseKey(header: string | string[] | undefined): string {
  if (header === undefined) throw new Refusal(400, "This request needs an Idempotency-Key header.");
  const value = String(header);
  const key = STRING.exec(value)?.[1]?.replace(/\\(.)/g, "$1") ?? TOKEN.exec(value)?.[0];
  if (!key) throw new Refusal(400, "Idempotency-Key must be one quoted string or token, and not empty.");
  if (key.length > MAX_KEY_LENGTH) {
    throw new Refusal(400, `Idempotency-Key must be at most ${MAX_KEY_LENGTH} characters.`);
  }
  return key;
}

/** Gives nothing if the client left before it had sent the whole body. */
export async function fingerprintOf(request: Request, bodyLimit: number): Promise<Buffer | undefined> {
  const checkSize = (size: number): void => {
    if (size > bodyLimit) throw new Refusal(413, `The body must be at most ${bodyLimit} bytes.`);
  };
  checkSize(Number(request.headers["content-length"] ?? 0));
  const body = request.readableDidRead ? parsedBody(request) : await peekBody(request, checkSize);
  if (!body) return undefined;
  checkSize(body.length);
  // A digest, since passing a whole body to the core would block the event loop.
  const line = `${request.method} ${request.originalUrl ?? request.url}\n`;
  return createHash("sha256").update(line).update(body).digest();
}

function parsedBody({ body }: Request): Uint8Array {
  if (body === undefined) {
    throw new InvalidArgument("the request's body was read before idempotent(), and req.body was not set");
  }
  return body instanceof Uint8Array
    ? body
    : Buffer.from(typeof body === "string" ? body : JSON.stringify(body));
}

/** Reads the body and puts it back, for whatever parses it later. */
async function peekBody(request: Request, checkSize: (size: number) => void): Promise<Buffer | undefined> {
  const chunks: Buffer[] = [];
  let size = 0;
  for (;;) {
    // Reading an empty stream that is complete would end it, as would waiting before putting the body back.
    while (request.readableLength > 0) {
      const chunk = request.read() as Buffer;
      chunks.push(chunk);
      checkSize((size += chunk.length));
    }
    if (request.complete) break;
    if (request.destroyed) return undefined;
    await new Promise<void>((resolve) => {
      const wake = (): void => resolve(void request.off("readable", wake).off("close", wake));
      request.on("readable", wake).on("close", wake);
    });
  }
  const body = Buffer.concat(chunks);
  if (size > 0) request.unshift(body);
  return body;
}
