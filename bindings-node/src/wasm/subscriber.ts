// Keeps the wanted channels subscribed. Messages only hasten waiters, so every failure here is just tried again.

import { timers } from "../runtime";
import { Link } from "./link";
import type { Servers } from "./servers";

const RETRY_MS = 250;

export interface SubscriberEvents {
  onSubscribed(channel: string): void;
  onMessage(channel: string, payload: string): void;
}

export class Subscriber {
  readonly #wanted = new Set<string>();
  #link: Link | undefined;
  #retry: NodeJS.Timeout | undefined;
  #isOff = false;

  constructor(
    readonly servers: Servers,
    readonly events: SubscriberEvents,
  ) {}

  get link(): Link | undefined {
    return this.#link;
  }

  subscribe(channel: string): void {
    this.#wanted.add(channel);
    if (this.#link) this.#ask(this.#link, channel);
    else if (!this.#retry) this.#open();
  }

  unsubscribe(channel: string): void {
    this.#wanted.delete(channel);
    this.#link?.use(async (connection) => connection.unsubscribe?.(channel)).catch(() => {});
  }

  close(): void {
    this.#isOff = true;
    timers.clearTimeout(this.#retry);
    this.#link?.close("the client is closed");
  }

  #open(): void {
    this.#retry = undefined;
    const [first] = this.#wanted;
    if (this.#isOff || first === undefined) return;
    // In a Cluster, any node hears every plain channel.
    const link = new Link(this.servers.transport, this.servers.ownerOf(first), {
      onMessage: (channel, payload) => this.events.onMessage(channel, payload),
      onEnd: () => {
        this.#link = undefined;
        this.servers.rediscover();
        if (!this.#isOff) this.#retry = timers.setTimeout(() => this.#open(), RETRY_MS).unref();
      },
    });
    this.#link = link;
    for (const channel of this.#wanted) this.#ask(link, channel);
  }

  #ask(link: Link, channel: string): void {
    const asked = link.use(async (connection) => {
      if (!connection.subscribe) return this.close();
      // An error reply, such as an ACL's refusal of this channel, leaves the others subscribed.
      if (!((await connection.subscribe(channel)) instanceof Error)) this.events.onSubscribed(channel);
    });
    asked.catch(() => {});
  }
}
