// Checks of type, for callers without a compiler. The core checks the bounds.

import { applyRule } from "./core-rules";
import { InvalidArgument } from "./errors";
import { inspect } from "./runtime";

/** Checks one value, and gives it in the form that the core reads. */
export type Check<T> = (name: string, value: unknown) => T;

type Checked<Checks> = { [Name in keyof Checks]?: Checks[Name] extends Check<infer T> ? T : never };

/** JSON has no infinity, and the core takes this much for it. */
const UNLIMITED_MS = 1e300;

export function refuse(name: string, value: unknown, expected: string): never {
  // Only the outside of an object is shown, as it may hold a password.
  const shown = inspect(value, { depth: -1, maxStringLength: 60 });
  throw new InvalidArgument(`${name} (${shown}) must be ${expected}`);
}

/** For where a string may be a misplaced password. */
function refuseWithoutValue(name: string, value: unknown, expected: string): never {
  if (typeof value !== "string") refuse(name, value, expected);
  throw new InvalidArgument(`${name} (string) must be ${expected}`);
}

export const duration: Check<number> = (name, value) =>
  typeof value === "number" && value >= 0
    ? Math.min(value, UNLIMITED_MS)
    : refuse(name, value, "a number of milliseconds, zero or more");

const durationOrNever: Check<number> = (name, value) => duration(name, value ?? Infinity);

export const wholeNumber =
  (most: number): Check<number> =>
  (name, value) =>
    typeof value === "number" && Number.isInteger(value) && value >= 0 && value <= most
      ? value
      : refuse(name, value, `a whole number from 0 to ${most}`);

export const count = wholeNumber(2 ** 32 - 1);

/** Lone surrogates have no UTF-8, so two different names could otherwise become one key. */
export const text: Check<string> = (name, value) =>
  typeof value === "string" && value.isWellFormed() ? value : refuse(name, value, "a well-formed string");

/** Null is none, as `headers.get` gives it for a missing request id. */
export const label: Check<string> = (name, value) => text(name, value ?? "");

export const flag: Check<boolean> = (name, value) =>
  typeof value === "boolean" ? value : refuse(name, value, "true or false");

export const callback: Check<(...values: unknown[]) => unknown> = (name, value) =>
  typeof value === "function" ? (value as () => unknown) : refuseWithoutValue(name, value, "a function");

export const abortSignal: Check<AbortSignal> = (name, value) =>
  value instanceof AbortSignal ? value : refuse(name, value, "an AbortSignal");

export const LOCK_OPTIONS = {
  wait: duration,
  lease: duration,
  watchdogTimeout: duration,
  minHold: duration,
  maxHold: duration,
  reentrant: flag,
  label,
  owner: text,
};

export const COMMON_OPTIONS = {
  watchdogTimeout: duration,
  unavailableAfter: durationOrNever,
  prefix: text,
  commandTimeout: duration,
  keepAlive: durationOrNever,
  checkInterval: durationOrNever,
  restorePause: duration,
  allowEviction: flag,
  broadcastReleases: flag,
  replicas: count,
  replicaTimeout: duration,
  reentrant: flag,
  onEvent: callback,
};

/** Gives a checked copy of `options`, without those that are undefined. */
export function checkOptions<Checks extends Record<string, Check<unknown>>>(
  options: unknown,
  checks: Checks,
): Checked<Checks> {
  if (options === undefined) return {};
  const isPlain = Object.prototype.toString.call(options) === "[object Object]";
  if (!isPlain) refuseWithoutValue("options", options, "an object");

  for (const name of Object.keys(options as object)) {
    if (Object.hasOwn(checks, name)) continue;
    const advice = applyRule("advice", name.toWellFormed(), Object.keys(checks));
    throw new InvalidArgument(`unknown option ${inspect(name)}; ${advice}`);
  }

  // An option may be inherited, or a getter of a class, so each is read by its name.
  const checked: Record<string, unknown> = {};
  for (const name in checks) {
    const value = (options as Record<string, unknown>)[name];
    if (value !== undefined) checked[name] = checks[name]?.(name, value);
  }
  return checked as Checked<Checks>;
}
