// What wasm-bindgen generates from `wasm/src/lib.rs`, where the methods are described.

export class Seeds {
  constructor(isCluster: boolean, primaryName: string | undefined);
  add(host: string, port: number): void;
}

export class WasmClient {
  constructor(
    settings: string,
    uuid: string,
    host: string,
    pid: number,
    seeds: Seeds,
    clock: { now(): number },
  );

  prepare(spec: string, isName: boolean): string | undefined;
  acquire(verb: number, scopes: number[] | undefined, within: number | undefined): number;
  release(hold: number): number;
  describe(json: string, isSpec: boolean): string | undefined;
  start(call: string): number;
  hasMessages(): boolean;
  collect(): string;
  cancel(call: number): void;
  check(hold: number): string | undefined;
  fence(hold: number, tokens: readonly number[], dialect: string, wantsQuestion: boolean): string;
  judgeFence(name: string, answer: string, isOutside: boolean): string | undefined;
  markLeaked(hold: number): void;
  stats(): string;
  reportHolds(enabled: boolean): void;
  isUnused(): boolean;
  isClosed(): boolean;

  orders(): string;
  onAlarm(): void;
  onConnected(id: number): void;
  onClosed(id: number, cause: string, wasOpen: boolean): void;
  onValue(id: number): void;
  pushText(text: string): void;
  pushError(error: string): void;
  pushInteger(number: number): void;
  pushNil(): void;
  pushList(length: number): void;
}

export function applyRule(rule: string): string;

/** Instantiates the module, unless that has been done. */
export function initSync(options: { module: object }): { memory: { buffer: ArrayBuffer } };
