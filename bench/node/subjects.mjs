// Each subject gives `withLock(name, body)`. Peers have the settings that their READMEs suggest, and wait forever.
import { once } from "node:events";
import { createRequire } from "node:module";
import { connect } from "node:net";

const require = createRequire(import.meta.url);

async function ioredis(url) {
  const Redis = require("ioredis");
  const redis = new Redis(url);
  if (!(await redis.info("cluster")).includes("cluster_enabled:1")) return redis;
  redis.disconnect();
  return new Redis.Cluster([url]);
}

const bare = (client) => async (name, body) => {
  const hold = await client.lock(name).acquire();
  if (body) await body();
  await hold.release();
};

const nothing = () => {};

export const subjects = {
  async watchlock({ url, timeout }) {
    const { Client } = require("watchlock");
    return bare(new Client(url, { watchdogTimeout: timeout }));
  },

  async "watchlock-run"({ url }) {
    const { Client } = require("watchlock");
    const client = new Client(url);
    return (name, body = nothing) => client.lock(name).run(body);
  },

  async "watchlock-wasm"({ url, timeout }) {
    const { Client } = await import("watchlock/wasm");
    return bare(new Client(await ioredis(url), { watchdogTimeout: timeout }));
  },

  async redlock({ url, poll, timeout = 5000 }) {
    const { default: Redlock } = await import("redlock");
    const delay = poll ? { retryDelay: poll, retryJitter: 0 } : { retryDelay: 200, retryJitter: 200 };
    const redlock = new Redlock([await ioredis(url)], { retryCount: -1, ...delay });
    return (name, body = nothing) => redlock.using([name], timeout, async () => body());
  },

  async "redis-semaphore"({ url, poll, timeout = 10_000 }) {
    const { Mutex } = require("redis-semaphore");
    const redis = await ioredis(url);
    const options = { lockTimeout: timeout, acquireTimeout: 1e9, retryInterval: poll || 10, onLockLost: nothing };
    return async (name, body) => {
      const mutex = new Mutex(redis, name, options);
      await mutex.acquire();
      if (body) await body();
      await mutex.release();
    };
  },

  async "node-redisson"({ url, timeout = 30_000 }) {
    const { Redisson } = require("node-redisson");
    const node = { host: new URL(url).hostname, port: Number(new URL(url).port) };
    const redis = (await ioredis(url)).isCluster ? { clusters: [node] } : { options: node };
    const redisson = new Redisson({ redis, lockWatchdogTimeout: BigInt(timeout) });
    return async (name, body) => {
      const lock = redisson.getLock(name);
      await lock.lock();
      if (body) await body();
      await lock.unlock();
    };
  },

  async floor({ url }) {
    const socket = connect({ host: new URL(url).hostname, port: new URL(url).port, noDelay: true });
    await once(socket, "connect");
    let answered;
    socket.on("data", () => answered());
    const ping = () =>
      new Promise((resolve) => {
        answered = resolve;
        socket.write("*1\r\n$4\r\nPING\r\n");
      });
    return async () => {
      await ping();
      await ping();
    };
  },
};
