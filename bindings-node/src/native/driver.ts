import type { Driver } from "../driver";
import { InvalidArgument } from "../errors";
import { loadAddon } from "./addon";
import type { Engine } from "./addon";
import { CAN_WATCH_SOCKETS, Sockets } from "./sockets";

export class NativeDriver implements Driver {
  readonly #engine: Engine;
  readonly #sockets: Sockets;
  readonly #credentials: (() => unknown) | undefined;
  #credentialsAsked = 0;
  #credentialsAnswered = 0;

  constructor(url: string, settings: object, credentials: (() => unknown) | undefined, wake: () => void) {
    const { Engine } = loadAddon();
    this.#engine = checked(
      () => new Engine(url, JSON.stringify(settings), !!credentials, CAN_WATCH_SOCKETS, wake),
    );
    this.#sockets = new Sockets(this.#engine, wake);
    this.#credentials = credentials;
  }

  names(spec: string): string | null | undefined {
    return checked(() => this.#engine.names(spec));
  }

  start(call: string): number {
    return checked(() => this.#engine.start(call));
  }

  collect(): string {
    return this.#engine.collect();
  }

  cancel(call: number): void {
    this.#engine.cancel(call);
  }

  check(hold: number): string | null | undefined {
    return this.#engine.check(hold);
  }

  markLeaked(hold: number): void {
    this.#engine.markLeaked(hold);
  }

  stats(): string {
    return this.#engine.stats();
  }

  reportHolds(enabled: boolean): void {
    this.#engine.reportHolds(enabled);
  }

  flush(): void {
    this.#sockets.flush();
  }

  stopWaking(): void {
    this.#engine.stopWaking();
  }

  /** Calls one of the engine's methods for `memory://`. */
  test(action: (engine: Engine) => void): void {
    checked(() => action(this.#engine));
  }

  refreshCredentials(): void {
    const turn = ++this.#credentialsAsked;
    new Promise((resolve) => resolve(this.#credentials?.())).then(
      (credentials) => {
        // A slow answer must not replace a newer one.
        if (turn < this.#credentialsAnswered) return;
        this.#credentialsAnswered = turn;
        this.#provide(credentials);
      },
      // Its message could quote the secret, as that of JSON.parse does.
      (error: unknown) => this.#engine.failCredentials(`it threw ${kindOf(error)}`),
    );
  }

  #provide(credentials: unknown): void {
    const given: unknown = typeof credentials === "string" ? { password: credentials } : Object(credentials);
    const { username, password } = given as Record<string, unknown>;
    if (typeof password === "string" && (username === undefined || typeof username === "string")) {
      this.#engine.provideCredentials(username, password);
    } else {
      this.#engine.failCredentials("it must give a string or { username, password }");
    }
  }
}

function kindOf(error: unknown): string {
  if (!(error instanceof Error)) return `a ${typeof error}`;
  return "code" in error ? `${error.name} ${String(error.code)}` : error.name;
}

/** Turns the addon's refusal of an argument into `InvalidArgument`. */
function checked<T>(action: () => T): T {
  try {
    return action();
  } catch (error) {
    const { code, message } = error as { code?: string; message: string };
    throw code === "InvalidArg" ? new InvalidArgument(message) : error;
  }
}
