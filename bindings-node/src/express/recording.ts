// Keeps a copy of a response while it goes to the client.

import type { OutgoingHttpHeaders, ServerResponse } from "node:http";

import { problem } from "./response";
import type { Stored } from "./response";

const STORED_HEADER = /^(content-(disposition|encoding|language|location|range|type)|etag|location)$/;

/** What `once` stores at most, which the body takes up as base64. */
const MAX_STORED_BYTES = 1024 * 1024;
/** How long a handler whose connection has closed may go without writing, before it is taken to have stopped. */
const ABANDONED_AFTER_MS = 10 * 60_000;

const TOO_LARGE = problem(500, "The request was run, but its response was too large to be stored.");
const UNFINISHED = problem(500, "The request was run, but its response was broken off.");

/** Resolves with what to store, once the response has ended or never will. */
export function record(response: ServerResponse): Promise<Stored> {
  return new Promise((resolve) => {
    const { socket } = response.req;
    const chunks: Buffer[] = [];
    let size = 0;
    let head: Omit<Stored, "body"> | undefined;
    let abandonment: NodeJS.Timeout | undefined;

    // The head is taken before earlier middleware sees it: a compressor there changes it and the body together.
    function keep(chunk: unknown, encoding: unknown): void {
      head ??= headOf(response);
      abandonment?.refresh();
      if (size > MAX_STORED_BYTES) return;
      if (typeof chunk === "string") {
        chunks.push(Buffer.from(chunk, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8"));
      } else if (chunk instanceof Uint8Array) {
        chunks.push(Buffer.from(chunk));
      } else {
        return;
      }
      size += chunks.at(-1)?.length ?? 0;
    }

    function finish(stored: Stored): void {
      clearTimeout(abandonment);
      resolve(JSON.stringify(stored).length > MAX_STORED_BYTES ? TOO_LARGE : stored);
    }

    /** A call that throws has sent nothing, and the error handler's response follows. */
    function watch(
      method: "writeHead" | "write" | "end",
      watcher: (args: unknown[], pass: () => unknown) => unknown,
    ): void {
      const original = response[method].bind(response) as (...args: unknown[]) => unknown;
      const watched = (...args: unknown[]): unknown => {
        const before = { head, size, count: chunks.length };
        try {
          return watcher(args, () => original(...args));
        } catch (error) {
          ({ head, size, count: chunks.length } = before);
          throw error;
        }
      };
      Object.assign(response, { [method]: watched });
    }

    watch("writeHead", ([status, message, headers], pass) => {
      head ??= headOf(response, Number(status), typeof message === "string" ? headers : (headers ?? message));
      return pass();
    });
    watch("write", ([chunk, encoding], pass) => {
      keep(chunk, encoding);
      // A closed connection never drains, and the handler should get to its end all the same.
      return pass() || socket.destroyed;
    });
    watch("end", ([chunk, encoding], pass) => {
      keep(chunk, encoding);
      const result = pass();
      const body = size > MAX_STORED_BYTES ? undefined : Buffer.concat(chunks).toString("base64");
      finish(head && body !== undefined ? { ...head, body } : TOO_LARGE);
      return result;
    });

    function onClose(): void {
      if (response.writableEnded) return;
      // Express answers an exception that follows the headers by destroying the connection.
      const wasClosedHere = !socket.readableEnded && !socket.errored;
      if (response.errored || (wasClosedHere && response.headersSent)) return finish(UNFINISHED);
      abandonment = setTimeout(() => finish(UNFINISHED), ABANDONED_AFTER_MS).unref();
      response.emit("drain");
    }

    // A stream that is piped into a closed response is cut off, and nothing will end that.
    response.on("unpipe", () => socket.destroyed && !response.writableEnded && finish(UNFINISHED));
    if (response.closed) onClose();
    else response.once("close", onClose);
  });
}

/** `given` is what `writeHead` was passed: an object, a list of pairs or a flat list. */
function headOf(
  response: ServerResponse,
  status = response.statusCode,
  given?: unknown,
): Omit<Stored, "body"> {
  let pairs = Object.entries((given ?? {}) as OutgoingHttpHeaders) as unknown[][];
  if (Array.isArray(given)) {
    const isFlat = !Array.isArray(given[0]);
    pairs = isFlat
      ? given.flatMap((_, at) => (at % 2 ? [] : [given.slice(at, at + 2)]))
      : (given as unknown[][]);
  }
  const all = new Map<string, unknown>(Object.entries(response.getHeaders()));
  for (const [name, value] of pairs) all.set(String(name).toLowerCase(), value);

  const kept = [...all].filter(([name]) => STORED_HEADER.test(name));
  const headers = kept.flatMap(([name, values]) =>
    [values].flat().map((value): [string, string] => [name, String(value)]),
  );
  return { status, headers };
}
