import { abortSignal, callback, checkOptions, duration, refuse, label, text } from "./arguments";
import type { Check } from "./arguments";
import { InvalidArgument } from "./errors";
import { Hold } from "./hold";
import type { Codec } from "./json";
import { readResult, writeResult } from "./results";
import { messageOf, types, warn } from "./runtime";
import { currentScopes, runInside } from "./scopes";
import type { Scope } from "./scopes";
import type { ClientState } from "./client-state";
import type { OnceResult } from "./types";

const fingerprint: Check<string | number[]> = (name, value) => {
  if (typeof value === "string") return value;
  return value instanceof Uint8Array ? [...value] : refuse(name, value, "a string or a Uint8Array");
};

export const onCrash: Check<"fail" | "retry"> = (name, value) =>
  value === "fail" || value === "retry" ? value : refuse(name, value, '"fail" or "retry"');

const predicate: Check<(error: unknown) => unknown> = (name, value) => {
  const given = callback(name, value);
  const isMistaken =
    (given as unknown) === Error || given.prototype instanceof Error || types.isAsyncFunction(given);
  return isMistaken ? refuse(name, value, "a function that takes the error and gives true or false") : given;
};

const codec: Check<Codec<unknown>> = (name, value) => {
  const { encode, decode } = Object(value) as Record<string, unknown>;
  const isCodec = typeof encode === "function" && typeof decode === "function";
  return isCodec ? (value as Codec<unknown>) : refuse(name, value, "an object with encode and decode");
};

const ONCE_OPTIONS = {
  codec,
  fingerprint,
  keep: duration,
  wait: duration,
  retryOn: predicate,
  onCrash,
  maxHold: duration,
  watchdogTimeout: duration,
  label,
  signal: abortSignal,
};

export function specOf(key: string, options?: object): string {
  return JSON.stringify({ kind: "once", names: [text("key", key)], ...options });
}

/** @internal A run that has taken its key. */
export interface Running {
  hold: Hold;
  scope: Scope;
}

/** @internal Gives the stored result, or else takes the key. The options have been checked. */
export async function begin(
  client: ClientState,
  key: string,
  options: object,
  signal?: AbortSignal,
): Promise<string | Running> {
  const call = `{"enter":[${specOf(key, options)},${currentScopes(client.serial)}]}`;
  const begun = await client.call<"held" | "replayed">(call, signal);
  return begun.type === "replayed" ? begun.json : { hold: new Hold(client, [key], begun), scope: begun };
}

export async function once(
  client: ClientState,
  key: string,
  operation: (hold: Hold) => unknown,
  options: unknown,
): Promise<OnceResult<unknown>> {
  callback("operation", operation);
  const { signal, retryOn, codec, ...rest } = checkOptions(options, ONCE_OPTIONS);
  const running = await begin(client, key, rest, signal);
  if (typeof running === "string")
    return { value: decoded(key, readResult(key, running), codec), replayed: true };

  const { hold, scope: begun } = running;
  let result: unknown;
  try {
    result = await runInside(begun, operation, hold);
  } catch (error) {
    await hold.end(JSON.stringify(endingAfter(error, begun.id, retryOn))).catch(() => {});
    throw error;
  }
  // An operation that released its own hold has stored nothing, and must not seem to have.
  if (begun.hasEnded) hold.check();

  let json = "null";
  let ending: object;
  try {
    json = writeResult(codec ? codec.encode(result) : result);
    ending = { returned: [begun.id, json] };
  } catch (error) {
    ending = { unstorable: [begun.id, messageOf(error)] };
  }
  await hold.end(JSON.stringify(ending));
  return { value: decoded(key, JSON.parse(json), codec), replayed: false };
}

function decoded(key: string, stored: unknown, codec?: Codec<unknown>): unknown {
  try {
    return codec ? codec.decode(stored) : stored;
  } catch (error) {
    throw new InvalidArgument(`the result of key ${JSON.stringify(key)} cannot be read: ${messageOf(error)}`);
  }
}

function endingAfter(error: unknown, hold: number, retryOn?: (error: unknown) => unknown): object {
  try {
    // Only `true` will do: a promise is truthy whatever it comes to say.
    return retryOn?.(error) === true ? { retryable: hold } : { failed: [hold, typeOf(error)] };
  } catch (failure) {
    warn(`retryOn failed, so the outcome counts as unknown: ${messageOf(failure)}`);
    return { release: hold };
  }
}

/** A subclass seldom sets its `name`, and a `DOMException` is known by nothing else. */
function typeOf(error: unknown): string {
  if (error === undefined || error === null) return String(error);
  const { name, constructor } = Object(error) as { name?: unknown; constructor?: { name?: unknown } };
  const isNamed = types.isNativeError(error) || error instanceof Error;
  return String(isNamed && name !== "Error" ? name : (constructor?.name ?? typeof error)).toWellFormed();
}
