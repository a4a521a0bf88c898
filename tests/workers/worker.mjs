// Drives the npm package for the tests: `worker.mjs native` or `worker.mjs wasm`.

import { EventEmitter, on, once } from "node:events";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const wasm = process.argv[2] === "wasm";
const require = createRequire(new URL("../../package.json", import.meta.url));
const { Client, NOT_DONE, WatchlockError } = require(wasm ? "watchlock/wasm" : "watchlock");

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

const DURATIONS = new Set([
  ...["wait", "lease", "watchdog_timeout", "min_hold", "max_hold", "keep", "unavailable_after"],
  ...["restore_pause", "check_interval"],
  ...["command_timeout", "keep_alive", "replica_timeout", "credentials_refresh"],
]);

const clients = new Map();
const holds = new Map();
const mailboxes = new Map();
const controllers = new Map();

class BodyError extends Error {}

const emit = (id, fields) => process.stdout.write(`${JSON.stringify({ id, ...fields })}\n`);
const now = () => Date.now() / 1000;
const block = (seconds) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, seconds * 1000);
const camelCase = (key) => key.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const snakeCase = (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

function optionsOf({ options }) {
  const convert = ([key, given]) => {
    const value = given === "NaN" ? NaN : given;
    return [camelCase(key), DURATIONS.has(key) && typeof value === "number" ? value * 1000 : value];
  };
  return Object.fromEntries(Object.entries(options).map(convert));
}

function onceOptionsOf(request) {
  const { retryOn, ...options } = optionsOf(request);
  if (request.recover) options.recover = (hold) => recover(request, hold);
  if (retryOn === undefined) return options;
  return { ...options, retryOn: (error) => error instanceof (retryOn ? BodyError : RangeError) };
}

/** A status or stats object in the protocol's names and units. */
function report(value, key) {
  if (Array.isArray(value)) return value.map((item) => report(item));
  if (value && typeof value === "object") {
    return Object.fromEntries(Object.entries(value).map(([k, v]) => [snakeCase(k), report(v, k)]));
  }
  return value !== null && ["timeLeft", "age", "waited"].includes(key) ? value / 1000 : value;
}

function describeError(error, signal) {
  const message = String(error?.message);
  if (error instanceof WatchlockError && error.code === "BUSY") {
    const { lockName: name, holder, waited, waitedForItself } = error;
    const busy = report({ name, holder, waited, waitedForItself });
    return { code: error.code, message, busy };
  }
  if (error instanceof WatchlockError) return { code: error.code, message, reason: error.reason };
  if (signal.aborted && error === signal.reason) return { code: "CANCELLED", message };
  return { code: error instanceof BodyError ? "BODY" : "UNEXPECTED", message: `${error?.stack}` };
}

function lockOf({ lock: spec }) {
  const client = clients.get(spec.client);
  const options = optionsOf(spec);
  switch (spec.kind) {
    case "lock":
      return client.lock(spec.name, options);
    case "semaphore":
      return client.semaphore(spec.name, spec.permits, { count: spec.count, ...options });
    case "adopt":
      return client.adopt(spec.ticket, options);
    case "all":
      return client.lockAll(spec.names, options);
    default:
      return client.rwLock(spec.name, spec.both && optionsOf({ options: spec.both }))[spec.kind](options);
  }
}

function reportLoss(id, signal) {
  const note = () => emit(id, { note: "lost", at: now() });
  if (signal.aborted) note();
  else signal.addEventListener("abort", note);
}

function keep({ id }, hold) {
  if (hold === null) return null;
  holds.set(id, hold);
  reportLoss(id, hold.signal);
  return { name: hold.name, token: hold.token, tokens: Object.fromEntries(hold.tokens), attempt: hold.attempt };
}

/** The body of a scope: serves the requests sent into it until told to leave. */
async function obey(request, hold) {
  emit(request.id, { note: "entered", hold: keep(request, hold) });
  if (request.returns) return request.returns[0];
  for await (const [order] of mailboxes.get(request.id).orders) {
    if (order.op === "leave") {
      if (order.fail) throw new BodyError("the body failed");
      if (order.number) return [Number(order.number)];
      return order.not_json ? 1n : (order.value ?? null);
    }
    const answered = answer(order);
    if (!order.spawn) await answered;
  }
}

async function recover({ id, recover }, hold) {
  const found = await obey({ id, returns: recover !== true && recover }, hold);
  return found === "NOT_DONE" ? NOT_DONE : found;
}

/** What the wasm build can be given, made from a URL and a key prefix. */
const HOST_CLIENTS = {
  ioredis: (url, keyPrefix) => new (require("ioredis"))(url, { lazyConnect: true, keyPrefix }),
  "ioredis-cluster": (url, keyPrefix) =>
    new (require("ioredis").Cluster)([url], { lazyConnect: true, keyPrefix }).on("error", () => {}),
  "ioredis-sentinel"(url) {
    const { hostname: host, port, searchParams } = new URL(url);
    const [sentinels, name] = [[{ host, port }], searchParams.get("master_name")];
    return new (require("ioredis"))({ sentinels, name, lazyConnect: true });
  },
  "node-redis": (url, keyPrefix) => require("redis").createClient({ url, keyPrefix }),
  "node-redis-cluster": (url, keyPrefix) =>
    require("redis").createCluster({ rootNodes: [{ url }], keyPrefix }).on("error", () => {}).connect(),
};

async function connect(request) {
  const { hostClient = process.env.HOST_CLIENT ?? "ioredis", keyPrefix, ...options } = optionsOf(request);
  options.onEvent = ({ type, name, token = null, label = null, reason = null, time }) =>
    emit(request.id, { note: "event", type, name, token, label, reason, time: time / 1000 });
  if (options.credentials) {
    const path = options.credentials;
    options.credentials = () => {
      const [username, password] = JSON.parse(fs.readFileSync(path, "utf8"));
      return { username, password };
    };
  }
  const redis = wasm ? await HOST_CLIENTS[hostClient](request.url, keyPrefix) : request.url;
  clients.set(request.id, new Client(redis, options));
}

async function churn(request, signal) {
  const lock = lockOf(request);
  const journal = fs.openSync(request.journal, "a");
  const pause = (seconds) => seconds > 0 && sleep(seconds * 1000);

  async function takeTurns(task) {
    const record = (event, detail) =>
      fs.writeSync(journal, `${event} ${process.pid} ${task} ${request.label} ${detail} ${now()}\n`);
    async function turn(hold) {
      record("enter", hold.token);
      const seen = request.counter && Number(fs.readFileSync(request.counter, "utf8"));
      await pause(request.hold);
      if (request.counter) fs.writeFileSync(request.counter, `${seen + 1}`, { flag: "r+" });
      record("leave", hold.token);
    }
    for (let round = 0; round !== request.rounds && !signal.aborted; round++) {
      try {
        await lock.run(turn);
      } catch (error) {
        if (!(error instanceof WatchlockError)) throw error;
        record("error", error.code);
        await pause(0.05);
      }
      await pause(request.pause);
    }
  }

  await Promise.all(Array.from({ length: request.tasks }, (_, n) => takeTurns(request.id * 1000 + n)));
  fs.closeSync(journal);
}

async function lead(request, hold) {
  emit(request.id, { note: "leading", token: hold.token, at: now() });
  try {
    if (request.fail) throw new BodyError("the body failed");
    if (request.returns) return request.returns[0];
    if (!hold.signal.aborted) await once(hold.signal, "abort");
    if (request.linger) await sleep(request.linger * 1000);
    return "stopped";
  } finally {
    emit(request.id, { note: "stopped", at: now() });
  }
}

const electionOf = (request) => clientOf(request).election(request.name, optionsOf(request));
const clientOf = (request) => clients.get(request.client);
const holdOf = (request) => holds.get(request.hold);

const operations = {
  hello() {},
  async reset() {
    await Promise.all([...clients.values()].map((client) => client.close({ grace: 0 })));
    clients.clear();
    holds.clear();
  },
  connect,
  churn,
  ping: async (r) => void (await clientOf(r).ping()),
  stats: (r) => report(clientOf(r).stats()),
  close: (r) => clientOf(r).close("grace" in r ? { grace: r.grace * 1000 } : undefined),
  async acquire(r, signal) {
    const acquiring = lockOf(r).acquire({ signal, within: holds.get(r.within) });
    if (r.stall) block(r.stall);
    return keep(r, await acquiring);
  },
  try_acquire: async (r) => keep(r, await lockOf(r).tryAcquire({ within: holds.get(r.within) })),
  resume: async (r) => keep(r, await lockOf(r).resume()),
  extend: (r) => holdOf(r).extend(r.seconds * 1000),
  detach: (r) => holdOf(r).detach("keep" in r ? { keep: r.keep * 1000 } : undefined),
  current_hold: (r) => clientOf(r).currentHold(r.name)?.token,
  leader: (r) => electionOf(r).leader(),
  campaign: (r, signal) => electionOf(r).run((hold) => lead(r, hold), { signal }),
  async watch(r, signal) {
    for await (const leader of electionOf(r).watch({ signal })) {
      emit(r.id, { note: "leader", leader });
      if (r.pause) await sleep(r.pause * 1000);
    }
  },
  run: (r, signal) => lockOf(r).within(holds.get(r.within))[r.if_free ? "runIfFree" : "run"]((hold) => obey(r, hold), { signal }),
  once: (r, signal) => clientOf(r).once(r.key, (hold) => obey(r, hold), { ...onceOptionsOf(r), signal }),
  resolve: (r) => clientOf(r).resolve(r.key, r.value, r.options),
  forget: (r) => clientOf(r).forget(r.key, r.options),
  once_status: async (r) => report(await clientOf(r).onceStatus(r.key)),
  list: async (r) => report(await clientOf(r).list(r.pattern)),
  status: async (r) => report(await lockOf(r).status()),
  force_release: (r) => lockOf(r).forceRelease({ token: r.token ?? undefined, foreign: r.foreign }),
  held: (r) => holdOf(r).held,
  check: (r) => holdOf(r).check(),
  reenter: async (r) => keep(r, await holdOf(r).reenter()),
  release: (r) => holdOf(r).release(),
  async drop(r) {
    holds.delete(r.hold);
    // A hold cannot be collected in its first moments.
    await sleep(150);
    collectGarbage();
  },
  block(r) {
    emit(r.id, { note: "blocking" });
    block(r.seconds);
    return holdOf(r).held;
  },
};

async function answer(request) {
  const { signal } = controllers.get(request.id);
  try {
    if (request.delay) await sleep(request.delay * 1000);
    emit(request.id, { ok: (await operations[request.op](request, signal)) ?? null });
  } catch (error) {
    emit(request.id, { error: describeError(error, signal) });
  }
  controllers.delete(request.id);
  mailboxes.delete(request.id);
}

function dispatch(request) {
  if (request.id) controllers.set(request.id, new AbortController());
  if (request.op === "run" || request.op === "once") {
    const inbox = new EventEmitter();
    mailboxes.set(request.id, { inbox, orders: on(inbox, "order") });
  }
  if (request.op === "cancel") controllers.get(request.call)?.abort();
  else if (request.scope) mailboxes.get(request.scope)?.inbox.emit("order", request);
  else void answer(request);
}

createInterface({ input: process.stdin })
  .on("line", (line) => dispatch(JSON.parse(line)))
  .on("close", () => process.exit(0));
