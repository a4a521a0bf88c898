// What wasm-bindgen generates from `wasm/src/lib.rs`, where the methods are described.

export type Fate = "unsent" | "unanswered" | "refused" | "hopeless";

export class Engine {
  constructor(
    settings: string,
    uuid: string,
    host: string,
    pid: number,
    isCluster: boolean,
    clock: { now(): number },
  );

  names(spec: string): string | undefined;
  start(call: string): number;
  hasMessages(): boolean;
  collect(): string;
  abandon(call: number): void;
  check(hold: number): string | undefined;
  forsake(hold: number): void;
  stats(): string;
  reportHolds(enabled: boolean): void;
  isUnused(): boolean;
  isClosed(): boolean;

  timeouts(): string;
  orders(): string;
  source(request: number): string;
  required(request: number, primary: number, replicas: number): number;
  reply(request: number, text: string, primary: number, required: number, count: number): void;
  fail(request: number, fate: Fate, cause: string): void;
  onTimer(): void;
  onReconnect(): void;
  onSubscribed(channel: string): void;
  onMessage(channel: string, payload: string): void;
}

export function slotOf(key: string): number;

/** Instantiates the module, unless that has been done. */
export function initSync(options: { module: object }): { memory: { buffer: ArrayBuffer } };
