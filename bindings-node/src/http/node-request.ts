// Captures a request of Node's server, whether or not a parser has read its body.

import type { IncomingMessage } from "node:http";

import type { Captured, Policy } from "./policy";
import type { Answer } from "./rules";

const MAX_DEPTH = 200;
/** The most that a stream may be asked for. */
const MAX_READ_BYTES = 2 ** 30;
const FORM = /^\s*application\/x-www-form-urlencoded\s*(;|$)/i;
const JSON_TYPE = /^[^;]*[/+]json\s*(;|$)/i;
const MULTIPART = /^\s*multipart\//i;

/** Node joins repeated headers with a comma. Under `serverless-http`, a length may be a number. */
export function headerOf(request: IncomingMessage, name: string): string | undefined {
  return request.headers[name]?.toString();
}

/** What Express and Fastify both know of a request. */
export interface FrameworkRequest {
  protocol?: string;
  originalUrl?: string;
  /** What a parser has made of the body. */
  body?: unknown;
}

export async function capture(
  policy: Policy,
  request: IncomingMessage,
  { protocol = "http", originalUrl: target = request.url ?? "", body: parsed }: FrameworkRequest,
): Promise<Captured | Answer> {
  const contentType = headerOf(request, "content-type") ?? "";
  const origin = `${protocol}://${headerOf(request, "host") ?? headerOf(request, ":authority")}`;
  const head = { method: request.method ?? "", origin, target, contentType, contentEncoding: "" };
  if (!request.readableDidRead && !request.readableEnded) {
    const body = await peek(policy, request);
    const contentEncoding = headerOf(request, "content-encoding") ?? "";
    return body instanceof Uint8Array ? { ...head, contentEncoding, body } : body;
  }
  if (parsed instanceof Uint8Array) return { ...head, body: parsed };
  if (isEmpty(request)) return { ...head, body: Buffer.alloc(0) };

  const shape = shapeOf(parsed, 0);
  if (shape === "beyond") return { ...head, contentType: "", body: flattened(parsed, policy.bodyLimit) };
  if (shape === "opaque" || parsed === undefined) return { ...head, body: undefined };
  const json = Buffer.from(JSON.stringify(parsed));
  if (typeof parsed === "string") {
    // From a parser of text this is the body, and from one of JSON it is a value, whose quotes are gone.
    const text = Buffer.from(parsed);
    const isValue = JSON_TYPE.test(contentType) && `${text.length}` !== headerOf(request, "content-length");
    return { ...head, body: isValue ? json : text, formerBody: text };
  }
  // A parser of uploads keeps the files elsewhere.
  if (MULTIPART.test(contentType) || isPlaceholder(request, json)) {
    return { ...head, body: undefined, formerBody: json };
  }
  if (!FORM.test(contentType)) return { ...head, body: json };
  const fields = Object.entries(parsed ?? {}).flatMap(([name, value]) => fieldsOf(name, value));
  return { ...head, body: Buffer.from(new URLSearchParams(fields).toString()), formerBody: json };
}

function isEmpty(request: IncomingMessage): boolean {
  return !request.readableDidRead && Number(headerOf(request, "content-length") ?? 0) === 0;
}

/** The parsers of Express 4 leave `{}` for a body that they pass over, and set `_body` on one that they read. */
function isPlaceholder(request: IncomingMessage, json: Buffer): boolean {
  if (json.length !== 2 || json[0] !== "{".charCodeAt(0) || "_body" in request) return false;
  const length = headerOf(request, "content-length");
  return length === undefined ? "param" in request : Number(length) > "{\r\n}\r\n".length;
}

/** Whether JSON shows all of a value. It would write infinity as null, and a Map as `{}`. */
function shapeOf(value: unknown, depth: number): "json" | "beyond" | "opaque" {
  if (typeof value === "number") return Number.isFinite(value) ? "json" : "beyond";
  if (typeof value !== "object" || value === null) return typeof value === "bigint" ? "beyond" : "json";
  if (depth === MAX_DEPTH) return "beyond";
  const isArray = Array.isArray(value);
  if (isOpaque(value)) return "opaque";
  for (const item of isArray ? value : ArrayBuffer.isView(value) ? [] : Object.values(value)) {
    const shape = typeof item === "string" ? "json" : shapeOf(item, depth + 1);
    if (shape !== "json") return shape;
  }
  return "json";
}

function isOpaque(value: object): boolean {
  return !Array.isArray(value) && !ArrayBuffer.isView(value) && Symbol.iterator in value;
}

/** Writes a value level by level, so that any depth and any number will do. It stops once it is over the limit. */
function flattened(value: unknown, limit: number): Buffer | undefined {
  const queue = [value];
  let text = "";
  for (const item of queue) {
    if (text.length > limit) break;
    if (typeof item !== "object" || item === null || item instanceof Date) {
      text += `${typeof item === "number" || typeof item === "bigint" ? item : JSON.stringify(item)},`;
    } else if (isOpaque(item)) {
      return undefined;
    } else {
      text += Array.isArray(item) ? `${item.length}[` : `{${JSON.stringify(Object.keys(item))}`;
      for (const member of Object.values(item)) queue.push(member);
    }
  }
  return Buffer.from(text);
}

/** Writes a parsed form's field again, with the brackets that nested ones have. */
function fieldsOf(name: string, value: unknown): [string, string][] {
  if (typeof value !== "object" || value === null) return [[name, String(value)]];
  if (Array.isArray(value) && value.every((item) => typeof item === "string")) {
    return value.map((item) => [value.length === 1 ? `${name}[]` : name, item]);
  }
  const entries = Object.entries(value);
  if (entries.length === 0) return [[name, JSON.stringify(value)]];
  return entries.flatMap(([key, item]) => fieldsOf(`${name}[${key}]`, item));
}

/** Reads the body and puts it back, for whatever parses it later. */
function peek(policy: Policy, request: IncomingMessage): Promise<Buffer | Answer> | Buffer | Answer {
  // Reading an empty stream that is complete would end it, before the handler could listen for that.
  const length = headerOf(request, "content-length");
  if (request.destroyed || request.aborted) return policy.incomplete;
  if (length === undefined ? request.complete && request.readableLength === 0 : Number(length) === 0) {
    return Buffer.alloc(0);
  }
  return new Promise((resolve) => {
    function settle(result: Buffer | Answer): void {
      request.off("readable", read).off("close", cutShort);
      resolve(result);
    }
    function read(): void {
      if (request.readableLength === 0) return settle(Buffer.alloc(0));
      // A stream gives less than it is asked for only at its end.
      const body = request.read(Math.min(policy.bodyLimit + 1, MAX_READ_BYTES)) as Buffer | null;
      if (!body) return;
      if (body.length > policy.bodyLimit || body.length === MAX_READ_BYTES) return settle(policy.tooLarge);
      request.unshift(body);
      // `fetch` and `Request` refuse a stream that has been read from.
      const get = (): boolean => request.readableLength !== body.length;
      Object.defineProperty(request, "readableDidRead", { get, configurable: true });
      settle(body);
    }
    const cutShort = (): void => settle(policy.incomplete);
    // Otherwise the listener would start the reading a tick later, when an empty body may be complete.
    request.read(0);
    request.on("readable", read).on("close", cutShort);
  });
}
