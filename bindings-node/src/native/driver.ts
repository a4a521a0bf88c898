// The addon's engine is the driver, once it has the two methods that need JavaScript.

import { loadAddon } from "./addon";
import type { Engine } from "./addon";
import { CAN_WATCH_SOCKETS, Sockets } from "./sockets";

export function openDriver(
  url: string,
  settings: object,
  credentials: (() => unknown) | undefined,
  wake: () => void,
): Engine {
  const { Engine } = loadAddon();
  const engine = new Engine(url, JSON.stringify(settings), !!credentials, CAN_WATCH_SOCKETS, wake);
  const sockets = new Sockets(engine, wake);
  let [asked, answered] = [0, 0];

  engine.flush = () => sockets.flush();
  engine.refreshCredentials = () => {
    const turn = ++asked;
    new Promise((resolve) => resolve(credentials?.())).then(
      (given) => {
        // A slow answer must not replace a newer one.
        if (turn < answered) return;
        answered = turn;
        provide(engine, given);
      },
      // Its message could quote the secret, as that of JSON.parse does.
      (error: unknown) => engine.failCredentials(`it threw ${kindOf(error)}`),
    );
  };
  return engine;
}

function provide(engine: Engine, credentials: unknown): void {
  const given: unknown = typeof credentials === "string" ? { password: credentials } : Object(credentials);
  const { username, password } = given as Record<string, unknown>;
  if (typeof password === "string" && (username === undefined || typeof username === "string")) {
    engine.provideCredentials(username, password);
  } else {
    engine.failCredentials("it must give a string or { username, password }");
  }
}

function kindOf(error: unknown): string {
  if (!(error instanceof Error)) return `a ${typeof error}`;
  return "code" in error ? `${error.name} ${String(error.code)}` : error.name;
}
