// The event loop reads the replies itself, so that a call wakes no other thread.

import type { Socket } from "node:net";

import type { NativeClient } from "./addon";

/** Only Node on Unix can watch a socket by its descriptor. */
export const CAN_WATCH_SOCKETS =
  process.platform !== "win32" && !process.versions.bun && !process.versions.deno;

/** Each read is handed over before the next, so all sockets can share this. */
const buffer = new Uint8Array(64 * 1024);

/** Watches whichever sockets the client has at the moment. */
export class Sockets {
  readonly #client: NativeClient;
  readonly #wake: () => void;
  readonly #watched = new Map<number, Socket | undefined>();
  #generation = 0;

  constructor(client: NativeClient, wake: () => void) {
    this.#client = client;
    this.#wake = wake;
  }

  flush(): void {
    const generation = this.#client.send();
    if (generation === this.#generation) return;
    this.#generation = generation;
    const connections = this.#client.connections();
    for (const [connection, socket] of this.#watched) {
      if (connections.includes(connection)) continue;
      socket?.destroy();
      this.#watched.delete(connection);
    }
    for (const connection of connections.filter((each) => !this.#watched.has(each))) {
      this.#watched.set(connection, watch(new WeakRef(this.#client), connection, this.#wake));
    }
  }
}

/** An open socket is never collected, so it holds the client weakly. */
function watch(client: WeakRef<NativeClient>, connection: number, wake: () => void): Socket | undefined {
  const feed = (length: number): true => {
    client.deref()?.feed(connection, buffer, length);
    wake();
    return true;
  };
  const fd = client.deref()?.duplicateSocket(connection);
  if (typeof fd !== "number") {
    feed(0);
    return undefined;
  }
  const options = { fd, readable: true, writable: false, onread: { buffer, callback: feed } };
  const socket = new (process.getBuiltinModule("node:net").Socket)(options);
  // An error is followed by "close", and the client then sends the requests again another way.
  return socket
    .on("error", () => {})
    .on("close", () => feed(0))
    .unref();
}
