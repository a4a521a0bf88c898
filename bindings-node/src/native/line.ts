// The fast path: the event loop reads the replies itself, so that a call wakes no other thread.

import type { Socket } from "node:net";

import { timers } from "../runtime";
import type { Engine } from "./addon";

/** Only Node on Unix can watch a socket by its descriptor. */
export const HAS_FAST_PATH = process.platform !== "win32" && !process.versions.bun && !process.versions.deno;

/** Each read is handed over before the next, so all lines can share this. */
const buffer = new Uint8Array(64 * 1024);

/** Watches whichever socket the engine has at the moment. */
export class Line {
  readonly #engine: Engine;
  readonly #wake: () => void;
  #number = 0;
  #socket: Socket | undefined;

  constructor(engine: Engine, wake: () => void) {
    this.#engine = engine;
    this.#wake = wake;
  }

  flush(): void {
    const isFull = this.#engine.flush();
    if (isFull) timers.setTimeout(this.#wake, 1).unref();

    const number = this.#engine.line();
    if (number === this.#number) return;
    this.#number = number;
    this.#socket?.destroy();
    this.#socket = number === 0 ? undefined : watch(new WeakRef(this.#engine), number, this.#wake);
  }
}

/** An open socket is never collected, so it holds the engine weakly. */
function watch(engine: WeakRef<Engine>, number: number, wake: () => void): Socket | undefined {
  const feed = (length: number): true => {
    engine.deref()?.feed(number, buffer, length);
    wake();
    return true;
  };
  const fd = engine.deref()?.duplicateSocket();
  if (typeof fd !== "number") {
    feed(0);
    return undefined;
  }
  const options = { fd, readable: true, writable: false, onread: { buffer, callback: feed } };
  const socket = new (process.getBuiltinModule("node:net").Socket)(options);
  // An error is followed by "close", and the engine then sends the requests again another way.
  return socket
    .on("error", () => {})
    .on("close", () => feed(0))
    .unref();
}
