// Opens and uses the transport's connections as the router orders, and tells it what they say.

import { messageOf } from "../runtime";
import type { WasmClient } from "./glue";
import type { Address, Connection, Transport } from "./transport";

interface Entry {
  readonly closing: AbortController;
  connection?: Connection;
  /** One for each command that is out, oldest first. A transport's promises may settle in any order. */
  readonly replies: { hasCome: boolean; value?: unknown }[];
}

export class Connections {
  readonly #entries = new Map<number, Entry>();
  readonly #transport: Transport;
  readonly #client: () => WasmClient;
  #seed: Address | undefined;
  #seedsTried = 0;

  /** `client` is called for each use, after which the client may have new orders. */
  constructor(transport: Transport, client: () => WasmClient) {
    this.#transport = transport;
    this.#client = client;
  }

  async connect(id: number, given: Address, isSentinel: boolean): Promise<void> {
    const entry: Entry = { closing: new AbortController(), replies: [] };
    this.#entries.set(id, entry);
    try {
      entry.connection = await this.#transport.connect({
        address: await this.#locate(given),
        isSentinel,
        signal: entry.closing.signal,
        onMessage: (channel, payload) => this.#give(id, ["message", String(channel), String(payload ?? "")]),
        onClose: () => this.#fail(id, "the connection was closed"),
      });
      if (!(entry.connection as unknown)) throw new Error("the transport's connect gave undefined");
      if (this.#entries.has(id)) this.#client().onConnected(id);
    } catch (error) {
      this.#fail(id, describe(error));
    }
  }

  async send(id: number, command: string[]): Promise<void> {
    const entry = this.#entries.get(id);
    if (!entry?.connection) return;
    const reply: Entry["replies"][number] = { hasCome: false };
    entry.replies.push(reply);
    try {
      reply.value = await run(entry.connection, command);
    } catch (error) {
      return this.#fail(id, describe(error));
    }
    reply.hasCome = true;
    while (entry.replies[0]?.hasCome) this.#give(id, entry.replies.shift()?.value);
  }

  close(id: number): void {
    const entry = this.#entries.get(id);
    this.#entries.delete(id);
    entry?.closing.abort();
  }

  /** The router's one seed has no address, since the transport knows it. On a Cluster each try takes another node. */
  async #locate(address: Address): Promise<Address | undefined> {
    if (address.port !== 0) return { host: address.host || (this.#seed?.host ?? ""), port: address.port };
    if (!this.#transport.clusterNodes) return undefined;
    const nodes = await this.#transport.clusterNodes();
    this.#seed = nodes[this.#seedsTried++ % nodes.length];
    if (!this.#seed) throw new Error("the Cluster client knows of no node");
    return this.#seed;
  }

  #give(id: number, value: unknown): void {
    if (!this.#entries.has(id)) return;
    const client = this.#client();
    push(client, value);
    client.onValue(id);
  }

  #fail(id: number, cause: string): void {
    const entry = this.#entries.get(id);
    if (!entry) return;
    this.close(id);
    this.#client().onClosed(id, cause, entry.connection !== undefined);
  }
}

/** Client libraries keep subscriptions apart from other commands, and hide their replies. */
async function run(connection: Connection, command: string[]): Promise<unknown> {
  const [verb, channel = ""] = command;
  if (verb === "UNSUBSCRIBE") return void (await connection.unsubscribe?.(channel));
  if (verb === "SUBSCRIBE" && connection.subscribe) {
    const reply = await connection.subscribe(channel);
    return reply instanceof Error ? reply : ["subscribe", channel, 1];
  }
  return verb?.endsWith("SUBSCRIBE") ? new Error("ERR unknown command") : connection.send(command);
}

function push(client: WasmClient, value: unknown): void {
  if (typeof value === "string") return client.pushText(value);
  if (typeof value === "number" || typeof value === "bigint") return client.pushInteger(Number(value));
  if (value instanceof Error) return client.pushError(value.message);
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return client.pushNil();
  // Under RESP3 a library may give a map where RESP2 has a list of names and values.
  const items: unknown[] = Array.isArray(value) ? value : Object.entries(value).flat();
  for (const item of items) push(client, item);
  client.pushList(items.length);
}

function describe(error: unknown): string {
  // Node reports a host with several addresses as an AggregateError that has no message.
  return messageOf(error instanceof AggregateError ? error.errors[0] : error);
}
