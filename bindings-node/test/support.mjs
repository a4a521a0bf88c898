import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import Redis from "ioredis";
import * as native from "watchlock";
import * as wasm from "watchlock/wasm";

export const ROOT = fileURLToPath(new URL("../../", import.meta.url));

setFlagsFromString("--expose-gc");
export const collectGarbage = runInNewContext("gc");

/** For each build, a function from a URL and options to a client. */
export const BUILDS = {
  native: (url, options) => new native.Client(url, options),
  wasm: (url, options) => new wasm.Client(new Redis(url, { lazyConnect: true }), options),
};

export const unique = () => crypto.randomUUID();

export async function eventually(condition, what = String(condition)) {
  const deadline = performance.now() + 30_000;
  for (;;) {
    const value = await condition();
    if (value) return value;
    assert(performance.now() < deadline, `waited 30 s for ${what}`);
    await sleep(10);
  }
}

export function block(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

const children = new Set();
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));
after(() => children.forEach((child) => child.kill("SIGKILL")));

/** Starts a process, which ends with the test file at the latest. */
export function start(program, args, cwd = ROOT) {
  const child = spawn(program, args.map(String), { cwd, stdio: ["ignore", "pipe", "pipe"] });
  children.add(child);
  child.output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (child.output += text));
  child.ended = once(child, "close").then(([code]) => code);
  child.says = (pattern) =>
    eventually(() => pattern.exec(child.output), pattern).catch(() => assert.match(child.output, pattern));
  return child;
}

export const node = (...args) => start(process.execPath, args);

/** Runs a module's text, which has to end by itself, and gives what it printed. */
export async function runModule(source) {
  const child = node("--input-type=module", "--eval", source);
  assert.equal(await child.ended, 0, child.output);
  return child.output;
}

export async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

/** A private server, with an ioredis client to look into it. */
export async function startRedis() {
  const port = await freePort();
  const binary = process.env.REDIS_SERVER ?? `${ROOT}.tools/bin/redis-server`;
  const server = start(binary, ["--bind", "127.0.0.1", "--port", port, "--save", ""], tmpdir());
  await eventually(() => /eady to accept/.test(server.output) || server.exitCode !== null);
  // Another process may have taken the port meanwhile.
  if (server.output.includes("already in use")) return startRedis();
  const url = `redis://127.0.0.1:${port}`;
  const admin = new Redis(url, { retryStrategy: null }).on("error", () => {});
  return { url, admin };
}

/** The messages of the warnings that come during a test. */
export function watchWarnings(t) {
  const messages = [];
  const keep = (warning) => messages.push(warning.message);
  process.on("warning", keep);
  t.after(() => process.off("warning", keep));
  return messages;
}
