// node-redis as a transport. The user's client is the pattern for new connections, and carries no request.

import type { Address, ConnectRequest, Connection, Transport } from "./transport";

/** What node-redis's `createClient` or `createCluster` gives. */
export interface NodeRedisClient {
  isOpen: boolean;
  duplicate(): unknown;
}

interface Redis {
  options?: { keyPrefix?: string | Uint8Array; socket?: object };
  isOpen: boolean;
  duplicate(options: object): Redis;
  connect(): Promise<unknown>;
  destroy(): void;
  unref(): void;
  sendCommand(command: string[]): Promise<unknown>;
  subscribe(channel: string, listener: (payload: string, channel: string) => void): Promise<unknown>;
  unsubscribe(channel: string): Promise<unknown>;
  on(event: string, listener: () => void): Redis;
}

type Node = Address & { client?: Redis };

interface Cluster {
  _options: {
    keyPrefix?: string | Uint8Array;
    nodeAddressMap?: Record<string, Address> | ((name: string) => Address | undefined);
  };
  masters: Node[];
  replicas: Node[];
  nodeClient(node: Node): Redis | Promise<Redis>;
}

/** Turns off all that would queue a command, send it again or change its reply. */
function plainCopy(redis: Redis, address?: Address): Redis {
  return redis.duplicate({
    ...(address && { url: undefined }),
    socket: { ...redis.options?.socket, ...address, reconnectStrategy: false, socketTimeout: undefined },
    // The router reads replies in the types of RESP2.
    RESP: 2,
    disableOfflineQueue: true,
    commandOptions: undefined,
    commandsQueueMaxLength: undefined,
    clientSideCache: undefined,
    maintNotifications: "disabled",
    pingInterval: undefined,
    keyPrefix: undefined,
    readonly: false,
  });
}

export function fromNodeRedis(client: NodeRedisClient): Transport {
  if ("masters" in client) return fromCluster(client as unknown as Cluster);
  const redis = client as unknown as Redis;
  return {
    prefix: redis.options?.keyPrefix?.toString(),
    connect: (request) => open(plainCopy(redis), request),
  };
}

function fromCluster(cluster: Cluster): Transport {
  let pattern: Redis | undefined;
  return {
    prefix: cluster._options.keyPrefix?.toString(),
    async clusterNodes() {
      const [first] = cluster.masters;
      if (!first) throw new Error("the Cluster client knows of no node: call its connect() first");
      pattern ??= cluster.masters.find((node) => node.client)?.client ?? (await cluster.nodeClient(first));
      return [...cluster.masters, ...cluster.replicas].map(({ host, port }) => ({ host, port }));
    },
    connect(request) {
      if (!pattern) throw new Error("the Cluster client knows of no node");
      const name = `${request.address?.host}:${request.address?.port}`;
      const map = cluster._options.nodeAddressMap;
      const address = (typeof map === "function" ? map(name) : map?.[name]) ?? request.address;
      return open(plainCopy(pattern, address), request);
    },
  };
}

async function open(redis: Redis, { signal, onMessage, onClose }: ConnectRequest): Promise<Connection> {
  signal.throwIfAborted();
  signal.addEventListener("abort", () => redis.isOpen && redis.destroy());
  redis.on("error", () => {}).unref();
  await redis.connect();
  // Version 5 finishes a connection that was destroyed while its socket was being opened.
  if (signal.aborted) redis.destroy();
  redis.on("error", onClose);
  const listener = (payload: string, channel: string): void => onMessage(channel, payload);
  return {
    send: (command) => redis.sendCommand(command).catch(keepReply),
    subscribe: (channel) => redis.subscribe(channel, listener).catch(keepReply),
    unsubscribe: (channel) => redis.unsubscribe(channel).catch(keepReply),
  };
}

/** The library's class for error replies cannot be imported, and a bundler may rename it. */
function keepReply(error: Error): Error {
  const beginsWithErrorCode = /^[A-Z]{3,} /.test(error.message);
  if (beginsWithErrorCode && !("code" in error)) return error;
  throw error;
}
