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

const { REPLICAS } = process.env;

function ours(url, options) {
  const { Client } = require("watchlock");
  return new Client(url, { replicas: REPLICAS === "ignored" ? 0 : undefined, ...options });
}

const ten = (name) => Array.from({ length: 10 }, (_, index) => `${name}:${index}`);

const bare = (client, make = (name) => client.lock(name)) => async (name, body) => {
  const hold = await make(name, client).acquire();
  if (body) await body();
  await hold.release();
};

const nothing = () => {};

export const subjects = {
  async watchlock({ url, timeout }) {
    return bare(ours(url, { watchdogTimeout: timeout }));
  },

  "watchlock-all": ({ url }) => bare(ours(url), (name, client) => client.lockAll(ten(name))),
  "watchlock-permit": ({ url }) => bare(ours(url), (name, client) => client.semaphore(name, 5)),
  "watchlock-read": ({ url }) => bare(ours(url), (name, client) => client.rwLock(name).read()),
  "watchlock-write": ({ url }) => bare(ours(url), (name, client) => client.rwLock(name).write()),
  "watchlock-owner": ({ url }) => bare(ours(url), (name, client) => client.lock(name, { owner: name, lease: 10_000 })),

  async "watchlock-redlock"({ url }) {
    const { default: Redlock } = await import("watchlock/redlock");
    const redlock = new Redlock([await ioredis(url)]);
    return (name) => redlock.using([name], 5000, async () => {});
  },

  "watchlock-once"({ url }) {
    const client = ours(url);
    let number = 0;
    return (name) => client.once(`${name}:${number++}`, () => 1, { keep: 1000 });
  },

  async "redlock-all"({ url }) {
    const { default: Redlock } = await import("redlock");
    const redlock = new Redlock([await ioredis(url)]);
    return async (name) => (await redlock.acquire(ten(name), 5000)).release();
  },

  async "redis-semaphore-permit"({ url }) {
    const { Semaphore } = require("redis-semaphore");
    const redis = await ioredis(url);
    return async (name) => {
      const semaphore = new Semaphore(redis, name, 5);
      await semaphore.acquire();
      await semaphore.release();
    };
  },

  async "watchlock-run"({ url }) {
    const client = ours(url);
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
      if (REPLICAS === "awaited") await redis.wait(1, 1000);
      if (body) await body();
      await mutex.release();
    };
  },

  async "node-redisson"({ url, timeout = 30_000 }) {
    const { Redisson } = require("node-redisson");
    const node = { host: new URL(url).hostname, port: Number(new URL(url).port) };
    const redisson = new Redisson({ redis: { options: node }, lockWatchdogTimeout: BigInt(timeout) });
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
