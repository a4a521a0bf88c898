import { callback, count, duration, flag, label, refuse, text } from "../arguments";
import type { Check } from "../arguments";
import type { Hold } from "../hold";
import { onCrash } from "../once";
import type { NOT_DONE } from "../once";

/** What `store` is shown of a response. The names of headers are in lower case. */
export interface ResponseHead {
  status: number;
  headers: Readonly<Record<string, string>>;
}

type Maybe<T> = T | null | undefined;
type Awaitable<T> = T | PromiseLike<T>;

/**
 * The options that every adapter takes. `Rest` is what its framework gives a handler after the request, and `Copy` is
 * the request as `recover` gets it.
 */
export interface IdempotencyOptions<Request, Rest extends unknown[] = [], Copy = Request> {
  /** Gives the authenticated user's id, so that one user never gets another's response. With none: 403. */
  scope: (request: Request, ...rest: Rest) => Awaitable<Maybe<string>>;
  /** The header that has the key. Default `Idempotency-Key`. */
  header?: string | undefined;
  /** Requests with other methods pass through. Default POST and PATCH. */
  methods?: readonly string[] | undefined;
  /** Whether a request with no key gets 400, rather than passing through. Default false. */
  required?: boolean | undefined;
  /** How long a duplicate waits for the first response before it gets 409, in milliseconds. Default 0. */
  wait?: number | undefined;
  /** How long a response is kept, in milliseconds. Default 24 h, and 7 days while the outcome is unknown. */
  keep?: number | undefined;
  /**
   * Finds out what became of a request whose outcome is unknown, when its retry comes. It gives the response to store,
   * or `NOT_DONE` to run the handler. If it gives nothing or throws, the outcome is still unknown.
   */
  recover?:
    ((hold: Hold, request: Copy, ...rest: Rest) => Awaitable<Maybe<Response | typeof NOT_DONE>>) | undefined;
  /** After a server died in the handler, with no `recover`: `"fail"` with 500 (the default), or `"retry"` it. */
  onCrash?: "fail" | "retry" | undefined;
  /** A handler loses its key after this many milliseconds, which counts as a crash. Default: never. */
  maxHold?: number | undefined;
  /** Tells others who runs the request, such as by its id. It is cut to 256 bytes. Default: none. */
  label?: string | ((request: Request, ...rest: Rest) => Maybe<string>) | undefined;
  /** A request body of more bytes gets 413. Default 1 MiB. */
  bodyLimit?: number | undefined;
  /** Response headers to replay, beside those that describe the content. */
  replayHeaders?: readonly string[] | undefined;
  /** Gives false for a response that says that nothing was done, which frees the key. Any other is stored. */
  store?: ((response: ResponseHead) => boolean | undefined) | undefined;
  /** Gives what is compared in place of the query and the body. `body` is empty if that cannot be seen. */
  fingerprint?:
    ((request: Request, body: Uint8Array, ...rest: Rest) => Awaitable<string | Uint8Array>) | undefined;
}

const names: Check<string[]> = (name, value) =>
  Array.isArray(value) ? value.map((each) => text(name, each)) : refuse(name, value, "a list of names");

const labelling: Check<(...values: unknown[]) => unknown> = (name, value) => {
  if (typeof value === "function") return callback(name, value);
  const fixed = label(name, value);
  return () => fixed;
};

/** @internal */
export const OPTIONS = {
  scope: callback,
  header: text,
  methods: names,
  required: flag,
  wait: duration,
  keep: duration,
  recover: callback,
  onCrash,
  maxHold: duration,
  label: labelling,
  bodyLimit: count,
  replayHeaders: names,
  store: callback,
  fingerprint: callback,
};
