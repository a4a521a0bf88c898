// One request in Express.

import type { IncomingMessage, ServerResponse } from "node:http";

import type { Exchange } from "../http/node";
import type { FrameworkRequest } from "../http/node-request";
import { sendAnswer } from "../http/node-response";
import type { Run } from "../http/run";

type Next = (error?: unknown) => void;
type ErrorHandler = (error: unknown, request: Request, response: unknown, next: Next) => void;

export interface Request extends IncomingMessage, FrameworkRequest {
  route?: Partial<Record<string, (handler: ErrorHandler) => unknown>>;
  /** Express takes this away when the request leaves the application's last router. */
  next?: unknown;
  /** `connect-timeout` sets this, and passes its error on where the route cannot see it. */
  timedout?: boolean;
}

/** For each request, what is told of its handler's error. */
const observers = new WeakMap<Request, (error: unknown, next: Next) => void>();
/** For each route, the methods whose errors are observed. */
const observed = new WeakMap<object, Set<string>>();

export function exchangeOf(request: Request, response: ServerResponse & { locals?: object }): Exchange {
  return {
    request,
    incoming: request,
    outgoing: response,
    prepare(run) {
      response.locals = Object.assign(response.locals ?? {}, { hold: run.hold });
      observeErrors(request, run);
    },
    answer: (answer) => sendAnswer(response, answer),
  };
}

/** Express shows errors only to error handlers, so the route gets one that passes them on. */
function observeErrors(request: Request, run: Run): void {
  const { route, next: isInRouter } = request;
  // For middleware that is on no route, an error shows only when nothing has caught it, and then stays unseen.
  run.onStart = () => {
    const isUncaught = isInRouter && !request.next;
    if (isUncaught || (request.timedout && !run.isInHandler)) run.raised(new Error(), true);
  };
  observers.set(request, (error, next) => {
    run.onStart = undefined;
    run.raised(error);
    run.mayHaveEnded();
    // Express cuts the connection for an error that follows a response, so that has to go out first.
    if (run.isOver) void run.end().then(() => setImmediate(next, error));
    else next(error);
  });

  const method = request.method?.toLowerCase() ?? "";
  if (!route || observed.get(route)?.has(method)) return;
  observed.set(route, (observed.get(route) ?? new Set<string>()).add(method));
  route[method]?.(observe);
}

/** Express knows an error handler by its four parameters. */
function observe(error: unknown, request: Request, _: unknown, next: Next): void {
  const observer = observers.get(request);
  if (observer) observer(error, next);
  else next(error);
}
