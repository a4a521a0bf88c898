import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { transform } from "esbuild";
import ts from "typescript";

import { ROOT, node, runModule, startRedis, unique } from "./support.mjs";

const require = createRequire(import.meta.url);
const { url, admin } = await startRedis();

test("import and require give the same classes, as do the two builds", async () => {
  for (const entry of ["", "/wasm", "/express", "/fastify", "/fetch", "/hono", "/nest", "/http"].map(
    (path) => `watchlock${path}`,
  )) {
    const [imported, required] = [await import(entry), require(entry)];
    assert.notDeepEqual(Object.keys(required), []);
    for (const name of Object.keys(required)) assert.equal(imported[name], required[name], name);
  }
  assert.deepEqual(Object.keys(require("watchlock/wasm")).sort(), Object.keys(require("watchlock")).sort());
  assert.equal(require("watchlock/wasm").Busy, require("watchlock").Busy);
});

test("the declarations fit a strict program, in which `await using` releases", async () => {
  const path = require.resolve("./programs/typed.mts");
  const options = ["--noEmit", "--strict", "--module", "node20", "--types", "node", "--skipLibCheck"];
  const others = [
    "./programs/typed-once.mts",
    "./programs/typed-http.mts",
    "../../examples/node/payments.mts",
  ];
  const files = [path, ...others.map((file) => require.resolve(file))];
  const compiler = node(require.resolve("typescript/bin/tsc"), ...options, ...files);
  assert.equal(await compiler.ended, 0, compiler.output);

  const { code } = await transform(readFileSync(path), { loader: "ts", target: "node20" });
  assert.equal(await runModule(code), "true true\nfalse 1\nremoved\nfunction\n");
});

test('every entry has types under "module": "commonjs", which does not read `exports`', (t) => {
  const folder = mkdtempSync(join(tmpdir(), "watchlock-"));
  t.after(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(ROOT, join(folder, "node_modules/watchlock"));

  const options = { moduleResolution: ts.ModuleResolutionKind.Node10 };
  for (const path of Object.keys(require("watchlock/package.json").exports)) {
    if (path.endsWith(".json")) continue;
    const entry = `watchlock${path.slice(1)}`;
    const { resolvedModule } = ts.resolveModuleName(entry, join(folder, "main.ts"), options, ts.sys);
    assert.equal(resolvedModule?.resolvedFileName, require.resolve(entry).replace(/js$/, "d.ts"), entry);
  }
});

const CLIENTS = {
  native: `import { Client } from "watchlock"; const client = new Client("${url}");`,
  ioredis: `import Redis from "ioredis"; import { Client } from "watchlock/wasm";
    const client = new Client(new Redis("${url}", { lazyConnect: true }));`,
  "node-redis": `import { createClient } from "redis"; import { Client } from "watchlock/wasm";
    const client = new Client(createClient({ url: "${url}" }));`,
};

for (const [build, preamble] of Object.entries(CLIENTS)) {
  test(`${build}: a waiting call keeps the process alive, and an idle client does not`, async () => {
    const name = unique();
    await admin.set(name, "another library's lock", "PX", 60_000);
    const child = node(
      "--input-type=module",
      "--eval",
      `${preamble}
      for (let round = 0; round < 100; round++) await client.ping();
      console.log("waiting");
      await client.lock("${name}").run(() => console.log("inside"));`,
    );
    await child.says(/waiting/);
    await admin.pexpire(name, 500);
    assert.deepEqual([await child.ended, child.output], [0, "waiting\ninside\n"]);
  });
}
