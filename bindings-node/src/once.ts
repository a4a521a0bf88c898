import {
  abortSignal,
  callback,
  checkOptions,
  duration,
  flag,
  refuse,
  label,
  text,
  wholeNumber,
} from "./arguments";
import type { Check } from "./arguments";
import { VERBS } from "./driver";
import { InvalidArgument, OutcomeUnknown } from "./errors";
import { Hold } from "./hold";
import type { Codec } from "./json";
import { readResult, writeResult } from "./results";
import { messageOf, types, warn } from "./runtime";
import { runInside } from "./scopes";
import type { Scope } from "./scopes";
import type { ClientState } from "./client-state";
import type { OnceResult, SettleOptions } from "./types";

/** For `recover` to give: the earlier run had no effect and never will, so the operation may run. */
export const NOT_DONE: unique symbol = Symbol.for("watchlock.NOT_DONE");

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
  recover: callback,
  onCrash,
  maxHold: duration,
  watchdogTimeout: duration,
  label,
  signal: abortSignal,
};

const SETTLE_OPTIONS = { token: wholeNumber(Number.MAX_SAFE_INTEGER), force: flag };

/** The hold of a `once` ends only with its operation. */
class OnceHold extends Hold {
  override release(): Promise<void> {
    const key = JSON.stringify(this.name);
    return Promise.reject(new InvalidArgument(`key ${key} is released by returning from its operation`));
  }
}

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
  const spec = { text: specOf(key, options), isName: false };
  const begun = await client.call<"held" | "replayed">({ spec, verb: VERBS.enter }, signal);
  return begun.type === "replayed" ? begun.json : { hold: new OnceHold(client, [key], begun), scope: begun };
}

export async function once(
  client: ClientState,
  key: string,
  operation: (hold: Hold) => unknown,
  options: unknown,
): Promise<OnceResult<unknown>> {
  callback("operation", operation);
  const { signal, retryOn, recover, codec, ...rest } = checkOptions(options, ONCE_OPTIONS);
  const running = await begin(client, key, recover ? { ...rest, recovers: true } : rest, signal);
  if (typeof running === "string")
    return { value: decoded(key, readResult(key, running), codec), replayed: true };

  const { hold, scope } = running;
  // However the user's code fails from here on, the hold ends, and by default as a crash.
  let ending: object = { release: scope.id };
  let [json, replayed] = ["null", false];
  try {
    if (recover && hold.attempt > 1) {
      ending = { unused: scope.id };
      const found = await lookUp(running, recover, codec);
      if (found !== NOT_DONE) [json, replayed, ending] = [found, true, { returned: [scope.id, found] }];
      // Without the hold, another caller may be running the operation by now.
      else hold.check();
    }
    if (!replayed) {
      ending = { release: scope.id };
      let result: unknown;
      try {
        result = await runInside(scope, operation, hold);
      } catch (error) {
        ending = endingAfter(error, scope.id, retryOn);
        throw error;
      }
      try {
        json = encoded(result, codec);
        ending = { returned: [scope.id, json] };
      } catch (error) {
        ending = { unstorable: [scope.id, messageOf(error)] };
      }
    }
  } catch (error) {
    await hold.end(JSON.stringify(ending)).catch(() => {});
    throw error;
  }
  await hold.end(JSON.stringify(ending));
  return { value: decoded(key, JSON.parse(json), codec), replayed };
}

/** Gives the result of the earlier run as JSON, or `NOT_DONE`. */
async function lookUp(
  { hold, scope }: Running,
  recover: (hold: Hold) => unknown,
  codec?: Codec<unknown>,
): Promise<string | typeof NOT_DONE> {
  const unknown = `the outcome of key ${JSON.stringify(hold.name)} is still unknown`;
  try {
    const found = await runInside(scope, recover, hold);
    if (found !== undefined && found !== null) return found === NOT_DONE ? NOT_DONE : encoded(found, codec);
  } catch (cause) {
    throw new OutcomeUnknown(`${unknown}: recover failed: ${messageOf(cause)}`, { cause });
  }
  throw new OutcomeUnknown(`${unknown}: recover gave nothing`);
}

export async function resolve(
  client: ClientState,
  key: string,
  result: unknown,
  options: unknown,
): Promise<boolean> {
  const checked = checkOptions(options, { ...SETTLE_OPTIONS, codec });
  let json: string;
  try {
    // As a result it would be stored as null, but here it is more likely a look-up that found nothing.
    if (result === undefined) throw new TypeError("it is undefined; give null if that is meant");
    json = encoded(result, checked.codec);
  } catch (error) {
    throw new InvalidArgument(
      `the result for key ${JSON.stringify(key)} cannot be stored: ${messageOf(error)}`,
    );
  }
  return settle(client, key, json, checked);
}

export async function forget(client: ClientState, key: string, options: unknown): Promise<boolean> {
  return settle(client, key, null, checkOptions(options, SETTLE_OPTIONS));
}

function settle(
  client: ClientState,
  key: string,
  json: string | null,
  options: SettleOptions,
): Promise<boolean> {
  const { token = null, force = false } = options;
  return client.ask(`{"settle":[${specOf(key)},${JSON.stringify(json)},${token},${force}]}`);
}

function encoded(result: unknown, codec?: Codec<unknown>): string {
  return writeResult(codec ? codec.encode(result) : result);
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

/** @internal A subclass seldom sets its `name`, and a `DOMException` is known by nothing else. */
export function typeOf(error: unknown): string {
  if (error === undefined || error === null) return String(error);
  const { name, constructor } = Object(error) as { name?: unknown; constructor?: { name?: unknown } };
  const isNamed = types.isNativeError(error) || error instanceof Error;
  return String(isNamed && name !== "Error" ? name : (constructor?.name ?? typeof error)).toWellFormed();
}
