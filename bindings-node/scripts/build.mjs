// Builds the npm package: `build.mjs [--dev] [js] [native] [wasm]`, or all three if none is named.
// With CARGO_BUILD_TARGET set, WATCHLOCK_ADDON_PLATFORM names that platform, as in `linux-arm64-musl`.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import * as path from "node:path";
import { parseArgs } from "node:util";

const require = createRequire(import.meta.url);
const home = path.dirname(import.meta.dirname);
const { values, positionals } = parseArgs({ options: { dev: { type: "boolean" } }, allowPositionals: true });

/** Gives the output. Progress goes to stderr, since `npm pack` prints its own result on stdout. */
function run(program, ...args) {
  const stdio = ["ignore", "pipe", "inherit"];
  try {
    return execFileSync(program, args, { cwd: home, stdio, encoding: "utf8", maxBuffer: Infinity });
  } catch (error) {
    console.error(error.code === "ENOENT" ? `building watchlock needs ${program}` : error.stdout);
    process.exit(1);
  }
}

/** Builds a crate, and gives the path of its library. */
function cargoBuild(crate, ...args) {
  const output = run("cargo", "build", "--locked", "--message-format=json-render-diagnostics", ...args);
  const messages = output.trim().split("\n").map(JSON.parse);
  const { filenames } = messages.findLast(({ target }) => target?.name === crate);
  return filenames.find((name) => /\.(so|dylib|dll|wasm)$/.test(name));
}

/** Replaces a file without writing into the old one, which a running process may have mapped. */
function install(source, destination) {
  fs.mkdirSync(path.dirname(destination), { recursive: true });
  fs.copyFileSync(source, `${destination}.${process.pid}`);
  fs.renameSync(`${destination}.${process.pid}`, destination);
}

const steps = {
  js() {
    run(process.execPath, require.resolve("typescript/bin/tsc"));
  },

  native() {
    const profile = values.dev ? "dev" : "release";
    const library = cargoBuild("watchlock_node", "--package=watchlock-node", `--profile=${profile}`);
    const platform = process.env.WATCHLOCK_ADDON_PLATFORM;
    const name = platform ? `watchlock.${platform}.node` : require("../dist/native/platform.js").addonName();
    install(library, path.join(home, "addons", name));
  },
};

for (const step of positionals.length > 0 ? positionals : Object.keys(steps)) await steps[step]();
