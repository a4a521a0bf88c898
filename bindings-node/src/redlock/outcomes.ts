// What redlock's calls give and throw. There is one server, so there is one vote.

/** How the server answered. The keys are the Redis client that the `Redlock` was given. */
export interface ExecutionStats {
  readonly membershipSize: number;
  readonly quorumSize: number;
  readonly votesFor: Set<object>;
  readonly votesAgainst: Map<object, Error>;
}

/** What a release gives. */
export interface ExecutionResult {
  attempts: readonly Promise<ExecutionStats>[];
}

/** The vote of a server on which a resource is another's, or no longer this lock's. */
export class ResourceLockedError extends Error {
  override readonly name = "ResourceLockedError";
}

/** A lock could not be acquired, extended or released. Its `cause` is watchlock's own error. */
export class ExecutionError extends Error {
  override readonly name = "ExecutionError";

  constructor(
    message: string,
    /** One for the whole call, since a waiter does not poll. */
    readonly attempts: readonly Promise<ExecutionStats>[],
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** @internal The one attempt of a call, which succeeded unless it has an error. */
export function attemptsOf(redis: object, error?: Error): Promise<ExecutionStats>[] {
  const votesFor = new Set(error ? [] : [redis]);
  const votesAgainst = new Map(error ? [[redis, error]] : []);
  return [Promise.resolve({ membershipSize: 1, quorumSize: 1, votesFor, votesAgainst })];
}
