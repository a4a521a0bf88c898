// Which server a key belongs to.
//
// The Cluster clients of ioredis and node-redis cannot serve here: they send a command again after a broken
// connection without saying so, and cannot follow it with WAIT on a connection of its own.

import { messageOf, timers } from "../runtime";
import { slotOf } from "./glue";
import { Broken } from "./link";
import { Server } from "./server";
import type { Address, Transport } from "./transport";

type SlotRange = [first: number, last: number, primary: [host: string | null, port: number]];

const nameOf = (address: Address | undefined): string => (address ? `${address.host}:${address.port}` : "");

export class Servers {
  readonly #open = new Map<string, Server>();
  /** The owner of each slot; empty for a single server. */
  #owners: Address[] = [];
  #discovery: Promise<void> | undefined;
  #discoveries = 0;
  #hasConnected = false;
  #owesReconnect = false;
  #isClosed = false;

  constructor(
    readonly transport: Transport,
    readonly timeoutMs: number,
    readonly onReconnect: () => void,
  ) {}

  get all(): Server[] {
    return [...this.#open.values()];
  }

  /** Resolves once keys can be routed. Rejects with `Broken`. */
  async ready(): Promise<void> {
    if (this.transport.clusterNodes && this.#owners.length === 0) await this.#discover();
  }

  ownerOf(key: string): Address | undefined {
    if (!this.transport.clusterNodes) return undefined;
    const owner = this.#owners[slotOf(key)];
    if (!owner) this.rediscover();
    // Any node will say where the key is, or why it has no owner.
    return owner ?? this.#owners.find(Boolean);
  }

  at(address: Address | undefined): Server {
    const name = nameOf(address);
    const open = this.#open.get(name);
    if (open) return open;

    const server = new Server(this.transport, address, {
      onOpen: () => {
        this.#hasConnected = true;
        if (this.#owesReconnect) this.onReconnect();
        this.#owesReconnect = false;
      },
      onEnd: () => {
        this.#open.delete(name);
        this.#owesReconnect = this.#hasConnected;
        this.rediscover();
      },
    });
    this.#open.set(name, server);
    if (this.#isClosed) server.close("the client is closed");
    return server;
  }

  noteMoved(slot: number, owner: Address): void {
    this.#owners[slot] = owner;
    this.rediscover();
  }

  /** Reads the Cluster's layout again, in the background. */
  rediscover(): void {
    if (this.transport.clusterNodes && !this.#isClosed) this.#discover().catch(() => {});
  }

  close(): void {
    this.#isClosed = true;
    for (const server of this.all) server.close("the client is closed");
  }

  #discover(): Promise<void> {
    return (this.#discovery ??= this.#askAround().finally(() => (this.#discovery = undefined)));
  }

  async #askAround(): Promise<void> {
    const known = new Set(this.#owners.filter(Boolean));
    let cause = "the Cluster client knows of no node";
    try {
      const seeds = await this.#inTime(this.transport.clusterNodes?.() ?? []);
      for (const seed of seeds) known.add(seed);
    } catch (error) {
      cause = messageOf(error);
    }
    // A different node is asked first each time, as any one may be behind.
    const nodes = [...new Map([...known].map((node) => [nameOf(node), node])).values()];
    nodes.push(...nodes.splice(0, this.#discoveries++ % nodes.length));
    for (const node of nodes) {
      const server = this.at(node);
      try {
        const [ranges] = await this.#inTime(server.send("watchdog", [["CLUSTER", "SLOTS"]]));
        if (ranges instanceof Error) throw ranges;
        if (this.#learn(ranges as SlotRange[], node)) return;
      } catch (error) {
        server.close((cause = messageOf(error)));
      }
    }
    throw new Broken("unsent", cause);
  }

  #learn(ranges: SlotRange[], asked: Address): boolean {
    if (ranges.length === 0) return false;
    this.#owners = new Array<Address>(16384);
    for (const [first, last, [host, port]] of ranges) {
      this.#owners.fill({ host: host || asked.host, port: Number(port) }, Number(first), Number(last) + 1);
    }
    return true;
  }

  #inTime<T>(work: T | PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer = timers.setTimeout(() => reject(new Error("no reply in time")), this.timeoutMs).unref();
      void Promise.resolve(work)
        .then(resolve, reject)
        .finally(() => timers.clearTimeout(timer));
    });
  }
}
