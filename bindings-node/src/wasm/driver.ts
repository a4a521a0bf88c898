// Carries out what the router orders, on the event loop.

import { compiledModule } from "#wasm-module";

import type { Driver } from "../driver";
import { InvalidArgument } from "../errors";
import { timers } from "../runtime";
import { clock } from "./clock";
import { Connections } from "./connections";
import { Seeds, WasmClient, applyRule, initSync } from "./glue";
import type { Transport } from "./transport";

/** Timers stand still during a suspend, so the clock that does not is read at least this often. */
const LONGEST_SLEEP_MS = 1000;

type Order =
  | { type: "connect"; id: number; host: string; port: number; isSentinel: boolean }
  | { type: "send"; id: number; command: string[] }
  | { type: "close"; id: number }
  | { type: "wake_at"; at: number };

export class WasmDriver implements Driver {
  readonly #client: WasmClient;
  readonly #wake: () => void;
  readonly #connections: Connections;
  #alarm: NodeJS.Timeout | undefined;
  #isPumping = false;
  #isDropped = false;

  constructor(transport: Transport, settings: object, wake: () => void) {
    initSync({ module: compiledModule() });
    const identity = [crypto.randomUUID(), hostname(), process.pid] as const;
    const seeds = new Seeds(transport.clusterNodes !== undefined, transport.sentinels?.primaryName);
    if (transport.sentinels?.addresses.length === 0)
      throw new InvalidArgument("the list of Sentinels is empty");
    for (const { host, port } of transport.sentinels?.addresses ?? []) seeds.add(host, port);
    this.#client = new WasmClient(JSON.stringify(settings), ...identity, seeds, clock);
    this.#wake = wake;
    this.#connections = new Connections(transport, () => this.#use());
  }

  prepare(spec: string, isName: boolean): string | undefined {
    return this.#client.prepare(spec, isName);
  }

  acquire(verb: number, scopes: number[] | undefined, within: number | undefined): number {
    return this.#use().acquire(verb, scopes, within);
  }

  release(hold: number): number {
    return this.#use().release(hold);
  }

  describe(json: string, isSpec: boolean): string | undefined {
    return this.#client.describe(json, isSpec);
  }

  start(call: string): number {
    return this.#use().start(call);
  }

  collect(): string {
    return this.#use().collect();
  }

  cancel(call: number): void {
    this.#use().cancel(call);
  }

  check(hold: number): string | undefined {
    return this.#use().check(hold);
  }

  fence(hold: number, tokens: readonly number[], dialect: string, wantsQuestion: boolean): string {
    return this.#client.fence(hold, tokens, dialect, wantsQuestion);
  }

  judgeFence(name: string, answer: string, isOutside: boolean): string | undefined {
    return this.#client.judgeFence(name, answer, isOutside);
  }

  markLeaked(hold: number): void {
    this.#use().markLeaked(hold);
  }

  stats(): string {
    return this.#client.stats();
  }

  reportHolds(enabled: boolean): void {
    this.#client.reportHolds(enabled);
  }

  /** For a client that nobody refers to any more. Its holds are left alone. */
  closeWhenUnused(): void {
    this.#isDropped = true;
    this.#use();
  }

  /** The client, for a call after which it may have orders or messages. */
  #use(): WasmClient {
    if (!this.#isPumping) queueMicrotask(() => this.#pump());
    this.#isPumping = true;
    return this.#client;
  }

  #pump(): void {
    const client = this.#client;
    if (this.#isDropped && client.isUnused()) {
      this.#isDropped = false;
      // Nothing is held, so the grace only serves results that are still being stored.
      client.start('{"closeWithin":1e300}');
    }
    this.#isPumping = false;
    for (const order of JSON.parse(client.orders()) as Order[]) this.#carryOut(order);
    if (client.isClosed()) timers.clearTimeout(this.#alarm);
    if (client.hasMessages()) this.#wake();
  }

  #carryOut(order: Order): void {
    switch (order.type) {
      case "connect":
        return void this.#connections.connect(order.id, order, order.isSentinel);
      case "send":
        return void this.#connections.send(order.id, order.command);
      case "close":
        return this.#connections.close(order.id);
      case "wake_at":
        return this.#setAlarm(order.at);
    }
  }

  #setAlarm(at: number): void {
    timers.clearTimeout(this.#alarm);
    const delay = Math.min(Math.max(Math.ceil(at - clock.now()), 0), LONGEST_SLEEP_MS);
    this.#alarm = timers.setTimeout(() => this.#use().onAlarm(), delay).unref();
  }
}

export function applyRuleInModule(rule: string): string {
  initSync({ module: compiledModule() });
  return applyRule(rule);
}

function hostname(): string {
  try {
    return process.getBuiltinModule("node:os").hostname();
  } catch {
    // Deno may withhold it, and only `status` shows it.
    return "unknown";
  }
}
