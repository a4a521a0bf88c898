// The core's rules for spans, elections and unknown options, which `bridge/src/rules.rs` reads and writes.

/** What a watcher of an election was last told, or null at first. Only the core reads it. */
export type Seen = readonly unknown[] | null;

interface Rules {
  advice(unknown: string, known: string[]): string;
  /** Null if the span goes on. */
  spanEnd(aim: string, kind: string, code: string | null): [outcome: string, isError: boolean] | null;
  afterTerm(
    hasLed: boolean,
    hasReturned: boolean,
    isLost: boolean,
    code: string | null,
  ): "campaign" | "return" | "stop" | "raise";
  seen(before: Seen, token: number | null): Seen;
}

/** Each entry sets its own. The WebAssembly module's go first, since a program with both may have no addon. */
export const builds: Partial<Record<"wasm" | "native", (rule: string) => string>> = {};

export function applyRule<Name extends keyof Rules>(
  name: Name,
  ...values: Parameters<Rules[Name]>
): ReturnType<Rules[Name]> {
  const apply = builds.wasm ?? builds.native;
  if (!apply) throw new Error('neither "watchlock" nor "watchlock/wasm" has been imported');
  return JSON.parse(apply(JSON.stringify({ [name]: values }))) as ReturnType<Rules[Name]>;
}
