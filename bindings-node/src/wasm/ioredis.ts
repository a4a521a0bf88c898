// ioredis as a transport. The user's client is the pattern for new connections, and carries no request.

import type { Address, ConnectRequest, Connection, Transport } from "./transport";

/** An ioredis `Redis` or `Cluster`. */
export interface IoredisClient {
  isCluster: boolean;
  status: string;
  duplicate(): unknown;
}

interface Redis {
  options: Address & { keyPrefix?: string };
  stream: { unref?(): void };
  duplicate(options: object): Redis;
  connect(): Promise<void>;
  disconnect(): void;
  call(name: string, ...words: string[]): Promise<unknown>;
  subscribe(channel: string): Promise<unknown>;
  unsubscribe(channel: string): Promise<unknown>;
  on(event: string, listener: (...values: never[]) => void): Redis;
}

interface Cluster {
  options: {
    keyPrefix?: string;
    natMap?: Record<string, Address> | ((name: string) => Address | null);
  };
  nodes(): Redis[];
  ping(): Promise<unknown>;
}

/** Turns off all that would queue a command, send it again, change it or give up on it. */
const PLAIN = {
  lazyConnect: true,
  retryStrategy: null,
  sentinelRetryStrategy: null,
  reconnectOnError: null,
  autoResendUnfulfilledCommands: false,
  enableOfflineQueue: false,
  enableReadyCheck: false,
  enableAutoPipelining: false,
  maintNotifications: "disabled",
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  keyPrefix: "",
  readOnly: false,
  role: "master",
};

export function fromIoredis(client: IoredisClient): Transport {
  if (client.isCluster) return fromCluster(client as unknown as Cluster);
  const redis = client as unknown as Redis;
  return { prefix: redis.options.keyPrefix, connect: (request) => open(redis.duplicate(PLAIN), request) };
}

function fromCluster(cluster: Cluster): Transport {
  let pattern: Redis | undefined;
  return {
    prefix: cluster.options.keyPrefix,
    async clusterNodes() {
      if (cluster.nodes().length === 0) await cluster.ping();
      pattern ??= cluster.nodes()[0];
      return cluster.nodes().map(({ options: { host, port } }) => ({ host, port }));
    },
    connect(request) {
      if (!pattern) throw new Error("the Cluster client knows of no node");
      const name = `${request.address?.host}:${request.address?.port}`;
      const { natMap } = cluster.options;
      const address = (typeof natMap === "function" ? natMap(name) : natMap?.[name]) ?? request.address;
      return open(pattern.duplicate({ ...PLAIN, ...address }), request);
    },
  };
}

async function open(redis: Redis, { signal, onMessage, onClose }: ConnectRequest): Promise<Connection> {
  let firstError: Error | undefined;
  signal.throwIfAborted();
  signal.addEventListener("abort", () => redis.disconnect());
  redis.on("error", (error: Error) => (firstError ??= error)).on("connect", () => redis.stream.unref?.());
  // The rejection only says that the connection is closed.
  await redis.connect().catch((error: unknown) => Promise.reject(firstError ?? (error as Error)));
  redis.on("message", onMessage).on("close", onClose);
  return {
    send: ([name = "", ...words]) => redis.call(name.toLowerCase(), ...words).catch(keepReply),
    subscribe: (channel) => redis.subscribe(channel).catch(keepReply),
    unsubscribe: (channel) => redis.unsubscribe(channel).catch(keepReply),
  };
}

function keepReply(error: Error): Error {
  if (error.name === "ReplyError") return error;
  throw error;
}
