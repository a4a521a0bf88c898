// The built-in modules that both builds use. They are not imported, so that a bundle of any format can load them.

export const { AsyncLocalStorage } = process.getBuiltinModule("node:async_hooks");
export const { Buffer } = process.getBuiltinModule("node:buffer");
export const { channel } = process.getBuiltinModule("node:diagnostics_channel");
export const { inspect, types } = process.getBuiltinModule("node:util");
export const timers = process.getBuiltinModule("node:timers");

/** The longest delay that a timer takes. */
export const FOREVER_MS = 2 ** 31 - 1;

export function warn(message: string): void {
  process.emitWarning(message, "WatchlockWarning");
}

/** It never throws, whatever the user's code has thrown: its callers may have a hold to end. */
export function messageOf(error: unknown): string {
  try {
    const message: unknown = error instanceof Error ? error.message : inspect(error);
    return (typeof message === "string" ? message : inspect(message)).toWellFormed();
  } catch {
    return "an error that cannot be shown";
  }
}
