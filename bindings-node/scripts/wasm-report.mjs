// Reports the WebAssembly module's size and start-up time, and fails if it is over its limit.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";

const LIMIT_KB = 255;
const RUNS = 7;
const START = `
  const started = performance.now();
  new (require("watchlock/wasm").Client)({ connect() {} }).lock("a");
  console.log(performance.now() - started);`;

const module = readFileSync(new URL("../dist/wasm/watchlock.wasm", import.meta.url));
const [rawKb, gzippedKb] = [module, gzipSync(module)].map((bytes) => Math.ceil(bytes.length / 1000));
const start = () => Number(execFileSync(process.execPath, ["--eval", START], { cwd: import.meta.dirname }));
const times = Array.from({ length: RUNS }, start).sort((a, b) => a - b);

console.log(`watchlock.wasm: ${rawKb} KB, ${gzippedKb} KB gzipped (limit ${LIMIT_KB} KB)`);
console.log(
  `from require() to a first client: ${times[RUNS >> 1].toFixed(0)} ms (median of ${RUNS} processes)`,
);
if (gzippedKb > LIMIT_KB) process.exitCode = 1;
