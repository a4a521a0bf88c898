// Which holds the running code is inside. Whether that lets it re-enter is for the core to say.

import { AsyncLocalStorage } from "./runtime";

/** One hold. Once ended it refers to no client, as any timer or socket made inside its scope keeps it from collection. */
export interface Scope {
  readonly client: number;
  readonly id: number;
  hasEnded: boolean;
  /** What its body was given, while it lasts. */
  hold: { readonly name: string } | undefined;
  /** Those of a lock, as opposed to a `once` key. */
  names: readonly string[] | undefined;
}

const storage = new AsyncLocalStorage<readonly Scope[] | undefined>();

export function runInside<A extends Scope["hold"], T>(
  scope: Scope,
  body: (argument: A) => T,
  argument: A,
): T {
  // Dropping the ended ones keeps a job that schedules its own next run from growing the list for ever.
  const outer = storage.getStore()?.filter((each) => !each.hasEnded);
  scope.hold = argument;
  return storage.run(outer ? outer.concat(scope) : [scope], body, argument);
}

export function isInside(scope: Scope): boolean {
  return storage.getStore()?.includes(scope) ?? false;
}

/** What the body of one client's innermost scope around the running code was given, perhaps among those of a name. */
export function innermostHold(client: number, name?: string): unknown {
  const open = storage.getStore()?.filter((scope) => scope.client === client && !scope.hasEnded) ?? [];
  if (name === undefined) return open.at(-1)?.hold;
  // A lock goes before a `once` key that is spelt alike.
  const lock = open.findLast((scope) => scope.names?.includes(name));
  return (lock ?? open.findLast((scope) => scope.hold?.name === name))?.hold;
}

/** For hooks and listeners, which must not inherit the scope in which a socket happened to be opened. */
export function runOutside(body: () => void): void {
  storage.run(undefined, body);
}

/** The ids of one client's holds around the running code. */
export function currentScopes(client: number): number[] | undefined {
  return storage
    .getStore()
    ?.filter((scope) => scope.client === client)
    .map((scope) => scope.id);
}
