// Builds the npm package: `build.mjs [--dev] [js] [native] [wasm]`, or all three if none is named.

import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import * as path from "node:path";
import { parseArgs } from "node:util";

const WASM_TARGET = "wasm32-unknown-unknown";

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

/** Builds crates, and gives cargo's messages. */
function cargoBuild(...args) {
  const output = run("cargo", "build", "--locked", "--message-format=json-render-diagnostics", ...args);
  return output.trim().split("\n").map(JSON.parse);
}

function libraryOf(crate, messages) {
  const { filenames } = messages.findLast(({ target }) => target?.name === crate.replaceAll("-", "_"));
  return filenames.find((name) => /\.(so|dylib|dll|wasm)$/.test(name));
}

/** Makes sure that the `cargo` on the path can build for a target: by rustup, or else with conda-forge's Rust. */
function provideTarget(target) {
  if (fs.existsSync(run("rustc", "--print=target-libdir", `--target=${target}`).trim())) return;
  const prefix = path.join(home, "../.tools/rust");
  if (!fs.existsSync(path.join(prefix, "lib/rustlib", target))) {
    console.error(`Installing Rust's ${target} target with rustup`);
    if (spawnSync("rustup", ["target", "add", target], { stdio: ["ignore", 2, 2] }).status === 0) return;
    console.error(`That failed. Installing Rust from conda-forge into ${prefix}`);
    const options = ["--yes", "--quiet", `--prefix=${prefix}`, "--override-channels", "-c", "conda-forge"];
    run("micromamba", "create", ...options, "rust=1.96", `rust-std-${target}=1.96`);
  }
  process.env.PATH = [path.join(prefix, "bin"), process.env.PATH].join(path.delimiter);
}

/** Replaces a file without writing into the old one, which a running process may have mapped. */
function install(source, destination) {
  fs.mkdirSync(path.dirname(destination), { recursive: true });
  fs.copyFileSync(source, `${destination}.${process.pid}`);
  fs.renameSync(`${destination}.${process.pid}`, destination);
}

/** The program has to be of the very version of the crate: the one on the PATH if it is, or else a private one. */
function wasmBindgen() {
  const version = run("cargo", "pkgid", "--locked", "wasm-bindgen").trim().split("@").at(-1);
  const root = path.join(home, `../.tools/wasm-bindgen-${version}`);
  const installed = path.join(root, "bin/wasm-bindgen");
  const fits = (program) =>
    `${spawnSync(program, ["--version"]).stdout}`.trim() === `wasm-bindgen ${version}`;
  const found = [installed, "wasm-bindgen"].find(fits);
  if (found) return found;

  console.error(`Installing wasm-bindgen ${version} into ${root}`);
  const lean = ["--debug", "--config=profile.dev.debug=false", "--no-default-features", "--bin=wasm-bindgen"];
  run("cargo", "install", "--locked", ...lean, `--root=${root}`, `wasm-bindgen-cli@${version}`);
  return installed;
}

/** Builds a crate as a WebAssembly module in a folder of `dist`, with the files that load it. */
async function buildModule(crate, folder, file) {
  // One crate at a time, so that neither module gets the other's features.
  const selection = [`--package=${crate}`, "--profile=wasm", `--target=${WASM_TARGET}`];
  const built = libraryOf(crate, cargoBuild(...selection));
  const [staging, output] = [
    path.join(path.dirname(built), "bindgen", folder),
    path.join(home, "dist", folder),
  ];
  const [bound, optimised] = [path.join(staging, "glue_bg.wasm"), path.join(staging, file)];

  // Optimising takes a while, so it is done only for a new module.
  const isNew = !fs.existsSync(optimised) || fs.statSync(optimised).mtimeMs < fs.statSync(built).mtimeMs;
  if (isNew) {
    const flags = ["--target=web", "--no-typescript", "--omit-default-module-path", "--out-name=glue"];
    run(wasmBindgen(), ...flags, `--out-dir=${staging}`, built);
    run(process.execPath, require.resolve("binaryen/bin/wasm-opt"), "-Oz", bound, "-o", optimised);
  }
  install(optimised, path.join(output, file));

  const { transform } = await import("esbuild");
  const glue = await transform(fs.readFileSync(path.join(staging, "glue.js")), { format: "cjs" });
  fs.writeFileSync(path.join(output, "glue.js"), glue.code);
  fs.writeFileSync(
    path.join(output, "module.js"),
    `const bytes = "${fs.readFileSync(optimised, "base64")}";\nlet compiled;\n` +
      'exports.compiledModule = () => (compiled ??= new WebAssembly.Module(Buffer.from(bytes, "base64")));\n',
  );
  fs.writeFileSync(
    path.join(output, "module.workerd.mjs"),
    `import compiled from "./${file}";\nexport const compiledModule = () => compiled;\n`,
  );
}

const steps = {
  js() {
    run(process.execPath, require.resolve("typescript/bin/tsc"));
    const table = (dialect) => fs.readFileSync(path.join(home, `../core/sql/table.${dialect}.sql`), "utf8");
    const tables = Object.fromEntries(["postgres", "mysql", "sqlite"].map((name) => [name, table(name)]));
    fs.writeFileSync(path.join(home, "dist/sql/tables.js"), `exports.TABLES = ${JSON.stringify(tables)};\n`);
  },

  native() {
    // The whole workspace has other features than one package, and a developer has built that already.
    const selection = values.dev ? [] : ["--package=watchlock-node", "--package=watchlock-cli", "--release"];
    const messages = cargoBuild(...selection);
    const command = messages.find(({ target, executable }) => target?.name === "watchlock" && executable);
    const { addonName, commandName } = require("../dist/native/platform.js");
    install(libraryOf("watchlock-node", messages), path.join(home, "addons", addonName()));
    install(command.executable, path.join(home, "commands", commandName()));
  },

  async wasm() {
    provideTarget(WASM_TARGET);
    await buildModule("watchlock-wasm", "wasm", "watchlock.wasm");
    await buildModule("watchlock-wasm-http", "http", "watchlock-http.wasm");
  },
};

for (const step of positionals.length > 0 ? positionals : Object.keys(steps)) await steps[step]();
