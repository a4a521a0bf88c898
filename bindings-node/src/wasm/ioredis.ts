// ioredis as a transport. The user's client is the pattern for new connections, and carries no request.

import type { Address, ConnectRequest, Connection, Transport } from "./transport";

/** An ioredis `Redis` or `Cluster`. */
export interface IoredisClient {
  isCluster: boolean;
  status: string;
  duplicate(): unknown;
}

type NatMap = Record<string, Address> | ((name: string) => Address | null);

interface Redis {
  options: Address & {
    keyPrefix?: string;
    natMap?: NatMap;
    tls?: object;
    name?: string;
    sentinels?: Partial<Address>[] | null;
    sentinelUsername?: string;
    sentinelPassword?: string;
    sentinelTLS?: object;
    enableTLSForSentinelMode?: boolean;
  };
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
    natMap?: NatMap;
  };
  nodes(): Redis[];
  ping(): Promise<unknown>;
}

/** Turns off all that would queue a command, send it again, change it or give up on it. */
const PLAIN = {
  // The router reads replies in the types of RESP2.
  protocol: 2,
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
  if (redis.options.sentinels) return fromSentinels(redis);
  return { prefix: redis.options.keyPrefix, connect: (request) => open(redis.duplicate(PLAIN), request) };
}

/** ioredis would believe the first Sentinel that answers, so it is only given addresses. */
function fromSentinels(redis: Redis): Transport {
  const { options } = redis;
  const addresses = (options.sentinels ?? []).map(({ host = "127.0.0.1", port = 26379 }) => ({ host, port }));
  const forData = { tls: options.enableTLSForSentinelMode ? options.tls : undefined };
  const forSentinels = {
    username: options.sentinelUsername,
    password: options.sentinelPassword,
    tls: options.sentinelTLS,
    db: 0,
  };
  return {
    prefix: options.keyPrefix,
    sentinels: { primaryName: options.name ?? "", addresses },
    connect(request) {
      const target = { ...(request.isSentinel ? forSentinels : forData), ...mapped(request, options.natMap) };
      return open(redis.duplicate({ ...PLAIN, sentinels: null, ...target }), request);
    },
  };
}

function mapped({ address }: ConnectRequest, natMap: NatMap | undefined): Address | undefined {
  const name = `${address?.host}:${address?.port}`;
  return (typeof natMap === "function" ? natMap(name) : natMap?.[name]) ?? address;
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
      return open(pattern.duplicate({ ...PLAIN, ...mapped(request, cluster.options.natMap) }), request);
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
