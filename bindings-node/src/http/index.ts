// The entry `watchlock/http`: settles a request whose outcome is unknown, whichever adapter took it.

import { text } from "../arguments";
import { checkClient } from "../client";
import type { BaseClient } from "../client";
import { checked } from "../driver";
import type { SettleOptions } from "../types";
import { answerOf } from "./answer";
import { rulesFor } from "./rules";
import type { Rules } from "./rules";

/**
 * Stores what really became of a request, which retries then get. Says whether it did.
 *
 * It acts only on an unknown outcome, unless `force` is set, and given a `token` only on that run.
 */
export async function resolveRequest(
  client: BaseClient,
  scope: string,
  key: string,
  response: Response,
  options?: SettleOptions,
): Promise<boolean> {
  const keys = keysOf(client, scope, key);
  const answer = JSON.stringify(await answerOf("response", response));
  const result = JSON.parse(ask(client, (rules) => rules.toRecord(answer))) as { status: number };
  for (const each of keys) if (await client.resolve(each, result, options)) return true;
  return false;
}

/** Says that a request had no effect, so that a retry runs it. It acts when `resolveRequest` would, and says if it did. */
export async function forgetRequest(
  client: BaseClient,
  scope: string,
  key: string,
  options?: SettleOptions,
): Promise<boolean> {
  const forgotten = keysOf(client, scope, key).map((each) => client.forget(each, options));
  return (await Promise.all(forgotten)).includes(true);
}

function keysOf(client: BaseClient, scope: string, key: string): string[] {
  checkClient(client);
  const names = [text("scope", scope), text("key", key)] as const;
  return ask(client, (rules) => rules.keysOf(...names));
}

function ask<T>(client: BaseClient, question: (rules: Rules) => T): T {
  const rules = rulesFor(client, {});
  try {
    return checked(() => question(rules));
  } finally {
    rules.free?.();
  }
}
