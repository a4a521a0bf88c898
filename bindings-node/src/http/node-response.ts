// Keeps a copy of a response of Node's server while it goes to the client, and stores that before it ends.

import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Readable } from "node:stream";

import type { Answer, Header } from "./rules";
import { ABANDONED_AFTER_MS } from "./run";
import type { Run } from "./run";

type Method = (...args: unknown[]) => unknown;

export function sendAnswer(response: ServerResponse, { status, headers, body }: Answer): void {
  const values = new Map<string, string[]>();
  for (const [name, value] of headers) values.set(name, [...(values.get(name) ?? []), value]);
  for (const [name, all] of values) response.setHeader(name, all.length === 1 ? all.join() : all);
  response.statusCode = status;
  response.end(Buffer.from(body, "base64"));
}

export function record(response: ServerResponse, run: Run): void {
  const { socket } = response.req;
  const methods = response as unknown as Record<"writeHead" | "write" | "end" | "flushHeaders", Method>;
  const { writeHead, write, end, flushHeaders } = methods;
  let abandonment: NodeJS.Timeout | undefined;
  /** The calls that wait for the response to be stored. */
  let delayed: [Method, unknown[]][] | undefined;
  let hasEnded = false;
  let isStored = false;

  // The head is taken before earlier middleware sees it: a compressor there changes it and the body together.
  function keep([chunk, encoding]: unknown[]): void {
    const text = typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8";
    const bytes = typeof chunk === "string" ? Buffer.from(chunk, text) : chunk;
    if (!run.hasStarted) run.startInMiddleware(response.statusCode, headersOf(response));
    if (bytes instanceof Uint8Array) run.add(bytes);
    abandonment?.refresh();
  }

  function delay(method: Method, args: unknown[]): void {
    if (delayed) return void delayed.push([method, args]);
    const calls = (delayed = [[method, args]]);
    if (run.waitForHandler()) observeLateAnswer(response, run);
    const unfreeze = freeze(response, () => hasEnded);
    clearTimeout(abandonment);
    void run.end().then(() => {
      isStored = true;
      unfreeze();
      try {
        for (const [call, given] of calls) call.apply(response, given);
      } catch (error) {
        response.destroy(error as Error);
      }
    });
  }

  methods.writeHead = (...args) => {
    if (run.hasStarted) return writeHead.apply(response, args);
    const [status, message, given] = args;
    const headers = headersOf(response, typeof message === "string" ? given : (given ?? message));
    // A call that throws has sent nothing, and the error handler's response follows.
    const result = writeHead.apply(response, args);
    run.startInMiddleware(Number(status), headers);
    return result;
  };
  methods.flushHeaders = () => {
    if (!isStored) keep([]);
    return run.isWhole && !isStored ? delay(flushHeaders, []) : flushHeaders.call(response);
  };
  methods.write = (...args) => {
    if (isStored || !isChunk(args[0])) return write.apply(response, args);
    keep(args);
    if (delayed || run.isWhole) return (delay(write, args), true);
    // A closed connection never drains, and the handler should get to its end all the same.
    return write.apply(response, args) || (socket.destroyed && !run.isOver);
  };
  methods.end = (...args) => {
    const isRefused = args[0] && typeof args[0] !== "function" && !isChunk(args[0]);
    if (isStored || isRefused) return end.apply(response, args);
    keep(args);
    hasEnded = true;
    return (delay(end, args), response);
  };

  function onClose(): void {
    socket.off("close", onClose);
    if (run.isOver || abandonment) return;
    // Frameworks answer an exception that follows the headers by destroying the connection.
    const wasClosedHere = !socket.readableEnded && !socket.errored;
    if (response.errored || (wasClosedHere && response.headersSent)) return void run.fail();
    abandonment = setTimeout(() => void run.fail(), ABANDONED_AFTER_MS).unref();
    response.emit("drain");
  }

  // A stream that is piped into a closed response is cut off, and nothing will end that.
  const failIfCutOff = (): unknown => socket.destroyed && run.fail();
  response.on("unpipe", failIfCutOff).on("pipe", (source: Readable) => source.once("close", failIfCutOff));
  if (response.closed) return onClose();
  response.once("close", onClose);
  // Under `serverless-http`, the response does not hear of the request's socket.
  if (response.socket !== socket) socket.once("close", onClose);
}

/** On a response that has been sent, `end` is a handler's last call, and the other two throw. */
function observeLateAnswer(response: ServerResponse, run: Run): void {
  const methods = response as unknown as Record<"setHeader" | "writeHead" | "end", Method>;
  for (const name of ["setHeader", "writeHead", "end"] as const) {
    const method = methods[name];
    methods[name] = (...args) => {
      run.mayHaveEnded();
      return method.apply(response, args);
    };
  }
}

/** Node throws for any other value. */
function isChunk(value: unknown): boolean {
  return typeof value === "string" || value instanceof Uint8Array;
}

/** Until the function that this gives is called, the response acts as if its head had been sent. */
function freeze(response: ServerResponse, hasEnded: () => boolean): () => void {
  const { statusCode } = response;
  const shadows: PropertyDescriptorMap = {
    setHeader: { value: refuseHeaders, writable: true },
    writeHead: { value: refuseHeaders, writable: true },
    headersSent: { value: true },
    writableEnded: { get: hasEnded },
  };
  const names = Object.keys(shadows);
  const before = names.map((name) => Object.getOwnPropertyDescriptor(response, name));
  for (const name of names) Object.defineProperty(response, name, { ...shadows[name], configurable: true });
  return () => {
    response.statusCode = statusCode;
    for (const [at, name] of [...names.entries()].reverse()) {
      const own = before[at];
      if (own) Object.defineProperty(response, name, own);
      else Reflect.deleteProperty(response, name);
    }
  };
}

function refuseHeaders(): never {
  const error = new Error("Cannot set headers after they are sent to the client");
  throw Object.assign(error, { code: "ERR_HTTP_HEADERS_SENT" });
}

/** `given` is what `writeHead` was passed: an object, a list of pairs or a flat list. */
function headersOf(response: ServerResponse, given?: unknown): Header[] {
  let pairs = Object.entries((given ?? {}) as OutgoingHttpHeaders) as unknown[][];
  if (Array.isArray(given)) {
    const isFlat = !Array.isArray(given[0]);
    pairs = isFlat
      ? given.flatMap((_, at) => (at % 2 ? [] : [given.slice(at, at + 2)]))
      : (given as unknown[][]);
  }
  const all = new Map<string, unknown>(Object.entries(response.getHeaders()));
  for (const [name, value] of pairs) all.set(String(name).toLowerCase(), value);
  const headers: Header[] = [];
  for (const [name, values] of all) {
    for (const value of Array.isArray(values) ? values : [values]) headers.push([name, String(value)]);
  }
  return headers;
}
