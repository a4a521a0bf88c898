// Keeps a copy of a Response while it goes to the client, and stores that before the client has it all.

import type { Run } from "../http/run";
import { Buffer, timers } from "../runtime";

type Reader = ReadableStreamDefaultReader<Uint8Array>;

export async function record(response: Response, run: Run): Promise<Response> {
  const reader = (response.body as ReadableStream<Uint8Array> | null)?.getReader();
  const { status, statusText, headers } = response;
  const head = { status, statusText, headers };
  run.start(status, [...headers]);
  if (!reader) return run.end().then(() => response);

  const chunks: Uint8Array[] = [];
  let pass: (chunk: Uint8Array) => unknown = (chunk) => chunks.push(chunk);
  const reading = read(reader, run, (chunk) => pass(chunk));

  // A body that is all there has been read before the next turn. It keeps its length, and is stored before a host
  // such as Workers can stop the request.
  await Promise.race([reading, new Promise((resolve) => timers.setImmediate(resolve))]);
  if (run.isOver && (await reading)) return new Response(Buffer.concat(chunks), head);

  const body = new ReadableStream<Uint8Array>({
    async start(controller) {
      chunks.splice(0).forEach((pass = (chunk) => controller.enqueue(chunk)));
      await reading;
    },
    async pull(controller) {
      const { done, value } = await reader.read();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    // The client has left. What can be stored is still read.
    cancel(reason) {
      pass = () => {};
      reading.then(() => reader.cancel(reason)).catch(() => {});
    },
  });
  return new Response(body, head);
}

/** Reads as much as can be stored, and ends the run. Says whether the body came to its end. */
async function read(reader: Reader, run: Run, pass: (chunk: Uint8Array) => void): Promise<boolean> {
  try {
    for (;;) {
      const { done, value } = await reader.read();
      if (!done) run.add(value);
      const isLast = done || run.isWhole;
      if (isLast) await run.end();
      if (!done) pass(value);
      if (isLast) return done;
    }
  } catch (error) {
    await run.fail(error);
    throw error;
  }
}
