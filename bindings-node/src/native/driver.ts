// The addon's client is the driver, once it has the two methods that need JavaScript.

import { loadAddon } from "./addon";
import type { NativeClient } from "./addon";
import { nodesAuthorities } from "./authorities";
import { CAN_WATCH_SOCKETS, Sockets } from "./sockets";

export function openDriver(
  url: string,
  settings: object,
  credentials: (() => unknown) | undefined,
  wake: () => void,
): NativeClient {
  const addon = loadAddon();
  const client = new addon.NativeClient(
    url,
    JSON.stringify(settings),
    !!credentials,
    CAN_WATCH_SOCKETS,
    wake,
  );
  if (client.usesTls()) addon.trustAuthorities(nodesAuthorities().join("\n"));
  const sockets = new Sockets(client, wake);
  let [asked, answered] = [0, 0];

  client.flush = () => sockets.flush();
  client.refreshCredentials = () => {
    const turn = ++asked;
    new Promise((resolve) => resolve(credentials?.())).then(
      (given) => {
        // A slow answer must not replace a newer one.
        if (turn < answered) return;
        answered = turn;
        provide(client, given);
      },
      // Its message could quote the secret, as that of JSON.parse does.
      (error: unknown) => client.failCredentials(`it threw ${kindOf(error)}`),
    );
  };
  return client;
}

function provide(client: NativeClient, credentials: unknown): void {
  const given: unknown = typeof credentials === "string" ? { password: credentials } : Object(credentials);
  const { username, password } = given as Record<string, unknown>;
  if (typeof password === "string" && (username === undefined || typeof username === "string")) {
    client.provideCredentials(username, password);
  } else {
    client.failCredentials("it must give a string or { username, password }");
  }
}

function kindOf(error: unknown): string {
  if (!(error instanceof Error)) return `a ${typeof error}`;
  return "code" in error ? `${error.name} ${String(error.code)}` : error.name;
}
