// One connection, from opening to its end. It is never reopened, so nothing on it is ever sent twice.

import { messageOf } from "../runtime";
import { clock } from "./clock";
import type { Fate } from "./glue";
import type { Address, Connection, Transport } from "./transport";

/** Why commands have no reply. */
export class Broken extends Error {
  constructor(
    readonly fate: Fate,
    cause: string,
  ) {
    super(cause);
  }
}

export interface LinkEvents {
  onOpen?(): void;
  onMessage?(channel: string, payload: string): void;
  /** Called once, however the link ends. */
  onEnd(cause: string): void;
}

export class Link {
  readonly #events: LinkEvents;
  readonly #closing = new AbortController();
  readonly #pending = new Set<(cause: string) => void>();
  /** Gives nothing if the link could not be opened. */
  readonly #opened: Promise<Connection | void>;
  #endedBy: string | undefined;
  #heardAt = -Infinity;
  #pingedAt = -Infinity;
  readonly #madeAt = clock.now();

  constructor(transport: Transport, address: Address | undefined, events: LinkEvents) {
    this.#events = events;
    const open = async (): Promise<Connection> => {
      const connection = await transport.connect({
        address,
        signal: this.#closing.signal,
        onMessage: (channel, payload) => events.onMessage?.(String(channel), String(payload)),
        onClose: () => this.close("the connection was closed"),
      });
      this.#heardAt = clock.now();
      if (this.#endedBy === undefined) events.onOpen?.();
      return connection;
    };
    this.#opened = Promise.resolve()
      .then(open)
      .catch((error: unknown) => this.close(describe(error)));
  }

  /** Sends commands one after the other, and gives all their replies. Rejects with `Broken`. */
  send(commands: string[][]): Promise<unknown[]> {
    // Each has its own promise, so that a transport which throws half-way leaves no rejection unhandled.
    return this.use((connection) => Promise.all(commands.map(async (command) => connection.send(command))));
  }

  /** Does something once the connection is open. If that fails, the link ends. Rejects with `Broken`. */
  use<T>(action: (connection: Connection) => PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      let fate: Fate = "unsent";
      const fail = (cause: string): void => reject(new Broken(fate, cause));
      if (this.#endedBy !== undefined) return fail(this.#endedBy);
      this.#pending.add(fail);

      const act = async (connection: Connection | void): Promise<void> => {
        if (this.#endedBy !== undefined) return;
        fate = "unanswered";
        resolve(await action(connection as Connection));
        this.#heardAt = clock.now();
        this.#pending.delete(fail);
      };
      this.#opened.then(act).catch((error: unknown) => this.close(describe(error)));
    });
  }

  /** Whether it owes a reply and has said nothing since then. One that is being opened gets a second chance. */
  isSilentSince(time: number): boolean {
    return this.#pending.size > 0 && Math.max(this.#madeAt, this.#heardAt) <= time;
  }

  /** Called at intervals. Pings, and ends a link that has not answered the last ping. */
  keepAlive(patienceMs: number): void {
    if (this.#heardAt >= this.#pingedAt) {
      this.#pingedAt = clock.now();
      this.send([["PING"]]).catch(() => {});
    } else if (clock.now() - this.#pingedAt > patienceMs) {
      this.close("no reply in time");
    }
  }

  close(cause: string): void {
    if (this.#endedBy !== undefined) return;
    this.#endedBy = cause;
    for (const fail of this.#pending) fail(cause);
    this.#pending.clear();
    this.#closing.abort();
    this.#events.onEnd(cause);
  }
}

function describe(error: unknown): string {
  // Node reports a host with several addresses as an AggregateError that has no message.
  return messageOf(error instanceof AggregateError ? error.errors[0] : error);
}
