// The connections to one server, and what it says of itself. They end together, since the next connection to
// the same address may reach another server.

import { clock } from "./clock";
import { Broken, Link } from "./link";
import type { Address, Transport } from "./transport";

/** Facts older than this are checked again, in the background, when they are next used. */
const FRESH_MS = 1000;

/** Errors that say nothing of whether a command is allowed. */
const PASSING = /^(LOADING|BUSY|NOAUTH|ERR max number|DENIED)/;

export interface Facts {
  /** Changes when a replica is promoted; empty where the server does not tell. */
  replicationId: string;
  replicas: number;
  allowsWait: boolean;
  evictionPolicy: string | undefined;
}

/** `WAIT` blocks its connection, so it has its own. */
export type Purpose = "caller" | "watchdog" | "caller waits" | "watchdog waits";

export interface ServerEvents {
  onOpen(): void;
  onEnd(): void;
}

export class Server {
  readonly #links = new Map<Purpose, Link>();
  #endedBy: string | undefined;
  #facts: Promise<Facts> | undefined;
  #askedAt = 0;
  #replicas = 0;

  constructor(
    readonly transport: Transport,
    readonly address: Address | undefined,
    readonly events: ServerEvents,
  ) {}

  get links(): Link[] {
    return [...this.#links.values()];
  }

  send(purpose: Purpose, commands: string[][]): Promise<unknown[]> {
    if (this.#endedBy !== undefined) return Promise.reject(new Broken("unsent", this.#endedBy));
    let link = this.#links.get(purpose);
    if (!link) {
      const events = { onOpen: () => this.events.onOpen(), onEnd: (cause: string) => this.close(cause) };
      this.#links.set(purpose, (link = new Link(this.transport, this.address, events)));
    }
    return link.send(commands);
  }

  /** Only the first use waits for the server. */
  facts(): Promise<Facts> {
    if (this.#facts && clock.now() - this.#askedAt < FRESH_MS) return this.#facts;
    this.#askedAt = Infinity;
    const probe = this.#probe();
    probe.then(
      ({ replicas }) => {
        // The replica may have been promoted, in which case a new connection leads to it.
        if (replicas < this.#replicas) return this.close("the primary has lost a replica");
        this.#replicas = replicas;
        this.#facts = probe;
        this.#askedAt = clock.now();
      },
      (error: Broken) => this.close(error.message),
    );
    return (this.#facts ??= probe);
  }

  close(cause: string): void {
    if (this.#endedBy !== undefined) return;
    this.#endedBy = cause;
    this.events.onEnd();
    for (const link of this.#links.values()) link.close(cause);
  }

  /** Any of these commands may be refused. */
  async #probe(): Promise<Facts> {
    const questions = [
      ["INFO", "replication"],
      ["WAIT", "0", "1"],
      ...(this.#facts ? [] : [["INFO", "memory"]]),
    ];
    const answers = await this.send("watchdog", questions);
    for (const answer of answers) {
      if (answer instanceof Error && PASSING.test(answer.message)) throw new Broken("unsent", answer.message);
    }
    const info = answers.filter((answer) => typeof answer === "string").join("\n");
    const waitError = answers[1] instanceof Error ? answers[1].message : undefined;
    const isReplica = waitError?.includes("with replica instances") ?? false;
    const allowsWait = isReplica || waitError === undefined;

    // A replica that is still loading cannot acknowledge anything.
    let replicas = info.match(/^slave\d+:.*state=online/gm)?.length ?? 0;
    if (isReplica) {
      // It takes no write until it is promoted, and what is known now says nothing of its replicas then.
      replicas = 1;
    } else if (allowsWait && !/^role:/m.test(info)) {
      replicas = Number((await this.send("watchdog", [["WAIT", "1", "20"]]))[0]) || 0;
    }
    return {
      replicationId: /^master_replid:(\w+)/m.exec(info)?.[1] ?? "",
      replicas,
      allowsWait,
      evictionPolicy: /^maxmemory_policy:(\S+)/m.exec(info)?.[1],
    };
  }
}
