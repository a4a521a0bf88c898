import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { PassThrough } from "node:stream";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";

import compression from "compression";
import express from "express";
import express4 from "express4";
import multer from "multer";
import { Client } from "watchlock";
import { idempotent } from "watchlock/express";

import { eventually, unique, watchWarnings } from "./support.mjs";

/** Serves `handler` behind the middleware, and counts its runs. */
async function serve(t, handler, { before = [], after = [], ...options } = {}) {
  const client = new Client(`memory://${unique()}`, { unavailableAfter: 200 });
  const service = { runs: 0, client };
  const app = express().set("env", "test");
  const middleware = idempotent(client, { scope: (req) => req.get("User") ?? "ada", ...options });
  app.use(...before, middleware, ...after, (req, res) => (service.runs++, handler(req, res)));
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => (server.close().closeAllConnections(), client.close({ grace: 0 })));

  service.open = ({ key = "k", method = "POST", path = "/", headers } = {}) => {
    const all = {
      "Content-Type": "application/json",
      ...(key !== null && { "Idempotency-Key": key }),
      ...headers,
    };
    const { port } = server.address();
    return request({ host: "127.0.0.1", port, method, path, headers: all }).on("error", () => {});
  };
  service.send = async ({ body, ...rest } = {}) => {
    const [response] = await once(service.open(rest).end(body), "response");
    const bytes = await buffer(response);
    return { status: response.statusCode, headers: response.headers, bytes, text: `${bytes}` };
  };
  /** Sends once no run is in progress. */
  service.retry = (options) => eventually(() => client.stats().held === 0).then(() => service.send(options));
  return service;
}

function assertProblem({ status, headers, text }, expected, detail = /./) {
  assert.deepEqual([status, JSON.parse(text).status], [expected, expected]);
  assert.equal(headers["content-type"], "application/problem+json");
  assert.match(JSON.parse(text).detail, detail);
}

const echo = (req, res) => res.json({ body: req.body ?? null, id: unique() });

test("headers given to writeHead are stored, in each of its forms", async (t) => {
  for (const args of [[{ Location: "/a" }], ["Made", ["Location", "/a", "Set-Cookie", "s=1"]]]) {
    const service = await serve(t, (req, res) => res.writeHead(201, ...args).end("6869", "hex"));
    await service.send();
    const { status, headers, text } = await service.retry();
    assert.deepEqual([status, headers.location, headers["set-cookie"], text], [201, "/a", undefined, "hi"]);
  }
});

test("a scope that fails runs nothing", async (t) => {
  for (const scope of [() => 42, () => "\ud800", () => Promise.reject()]) {
    const service = await serve(t, echo, { scope });
    assert.deepEqual([(await service.send()).status, service.runs], [500, 0]);
  }
});

const BOUNDARY = { "Content-Type": "multipart/form-data; boundary=b" };
const upload = (content) => ({
  headers: BOUNDARY,
  body: `--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n${content}\r\n--b--\r\n`,
});

test("an upload parser may come after it, or before it with a fingerprint", async (t) => {
  const [parser, fingerprint] = [multer().single("f"), (req) => req.file.buffer];
  for (const options of [{ after: [parser] }, { before: [parser], fingerprint }]) {
    const service = await serve(t, (req, res) => res.send(req.file.buffer), options);
    assert.deepEqual(
      [(await service.send(upload("a"))).text, (await service.send(upload("a"))).text],
      ["a", "a"],
    );
    assertProblem(await service.send(upload("b")), 422);
    assert.equal(service.runs, 1);
  }
});

test("a body that cannot be seen is refused", async (t) => {
  const consume = (req, res, next) => buffer(req).then(() => next());
  const asMap = (req, res, next) => ((req.body = new Map(Object.entries(req.body))), next());
  const json = { body: '{"amount":10}' };
  const cases = [
    [[multer().single("f")], upload("a")],
    [[consume], json],
    [[express4.urlencoded({ extended: false }), consume], json],
    [[express.json(), asMap], json],
  ];
  for (const [before, request] of cases) {
    const service = await serve(t, echo, { before });
    const { status, text } = await service.send(request);
    assert.deepEqual([status, service.runs, service.client.stats().acquired], [500, 0, 0]);
    assert.match(text, /body was read before/);
  }
});

test("parsed bodies differ even where JSON would write them alike", async (t) => {
  for (const { json } of [express, express4]) {
    const service = await serve(t, echo, { before: [json({ strict: false })] });
    assert.equal((await service.send({ body: '{"amount":1e999}' })).status, 200);
    assertProblem(await service.send({ body: '{"amount":null}' }), 422);
    for (const body of ["", "{}", '"1"']) {
      assert.equal((await service.send({ key: `k${body.length}`, body })).status, 200);
    }
    assertProblem(await service.send({ key: "k3", body: "1" }), 422);
  }
});

test("while its response is being stored, a handler finds it sent", async (t) => {
  let seen;
  const service = await serve(t, (req, res) => {
    res.status(201).json("paid");
    seen = [res.headersSent, res.writableEnded];
    assert.throws(() => res.status(500).json("failed"), { code: "ERR_HTTP_HEADERS_SENT" });
  });
  for (const { status, text } of [await service.send(), await service.send()]) {
    assert.deepEqual([status, text, seen], [201, '"paid"', [true, true]]);
  }
});

test("a request that is answered before it has its key leaves no record", async (t) => {
  const timeOut = (req, res, next) => (next(), req.get("Late") && res.sendStatus(504));
  const service = await serve(t, echo, { before: [express.json(), timeOut] });
  assert.equal((await service.send({ body: "[]", headers: { Late: "1" } })).status, 504);
  await eventually(() => service.client.stats().released);
  assert.deepEqual([(await service.send({ body: "[]" })).status, service.runs], [200, 1]);
});

test("a store callback that fails leaves the response stored", async (t) => {
  const warnings = watchWarnings(t);
  for (const store of [() => assert.fail(), async () => false]) {
    const service = await serve(t, (req, res) => res.sendStatus(429), { store });
    await service.send();
    assert.deepEqual([(await service.send()).status, service.runs], [429, 1]);
  }
  assert.equal(warnings.length, 2);
});

for (const place of ["before", "after"]) {
  test(`with the parser ${place} it, another request under the key gets 422, and a large one 413`, async (t) => {
    const parser = express.json({ limit: "1mb" });
    const service = await serve(t, echo, { [place]: [parser], bodyLimit: 300_000 });
    const body = JSON.stringify(["x".repeat(200_000)]);
    const first = await service.send({ body });
    assert.deepEqual(JSON.parse(first.text).body, JSON.parse(body));
    assert.equal((await service.retry({ body })).text, first.text);
    for (const change of [{ body: "[2]" }, { path: "/b" }, { path: "/?q" }, { method: "PATCH" }]) {
      assertProblem(await service.send({ body, ...change }), 422);
    }
    for (const headers of [{}, { "Transfer-Encoding": "chunked" }]) {
      assertProblem(await service.send({ key: "large", headers, body: `[${body},${body}]` }), 413);
    }
    assert.equal(service.runs, 1);
  });

  test(`with compression ${place} it, the replay can be decoded`, async (t) => {
    const text = "x".repeat(5000);
    const service = await serve(t, (req, res) => res.send(text), { [place]: [compression()] });
    const options = { headers: { "Accept-Encoding": "gzip" } };
    for (const { headers, bytes } of [await service.send(options), await service.retry(options)]) {
      assert.deepEqual([headers["content-encoding"], `${gunzipSync(bytes)}`], ["gzip", text]);
    }
  });
}

test("a handler may read the body as a stream, even an empty one", async (t) => {
  const service = await serve(t, (req, res) => req.pipe(res));
  for (const headers of [{}, { "Transfer-Encoding": "chunked" }]) {
    for (const body of ["", "[1]"])
      assert.equal((await service.send({ key: unique(), headers, body })).text, body);
  }
  const slow = service.open();
  slow.flushHeaders();
  await eventually(() => slow.socket?.bytesWritten);
  const [response] = await once(slow.end(), "response");
  assert.equal((await buffer(response)).length, 0);
});

test("bad options are refused when the middleware is made", () => {
  const [client, scope] = [new Client("memory://"), () => "ada"];
  const cases = [
    {},
    { scope, keep: 0 },
    { scope, methods: "POST" },
    { scope, onCrash: "no" },
    { scope, lease: 1 },
    { scope, header: "a b" },
    { scope, replayHeaders: ["Set-Cookie"] },
  ];
  for (const options of cases) assert.throws(() => idempotent(client, options), { code: "INVALID_ARGUMENT" });
  assert.throws(() => idempotent({ scope }), /client/);
  assert.throws(() => idempotent("redis://:hunter2@127.0.0.1", { scope }), /client \(of type string\) must/);
});

test("with Redis down the answer is 503, and the handler does not run", async (t) => {
  const [service, warnings] = [await serve(t, echo), watchWarnings(t)];
  service.client.testing.setOutage(true);
  assertProblem(await service.send(), 503);
  assert.deepEqual([service.runs, warnings.length], [0, 1]);
  service.client.testing.setOutage(false);
});

const FAILURES = {
  "a 5xx": [502, (req, res) => res.sendStatus(502)],
  "an exception": [500, async () => assert.fail("after the effect")],
  "a bad call of end": [500, (req, res) => res.end(42)],
};

for (const [failure, [status, handler]] of Object.entries(FAILURES)) {
  test(`${failure} is replayed, and never run again`, async (t) => {
    const service = await serve(t, handler, { onCrash: "retry" });
    const [first, second] = [await service.send(), await service.retry()];
    assert.deepEqual(
      [first.status, second.status, second.text, service.runs],
      [status, status, first.text, 1],
    );
  });
}

test("an exception in the middle of a response is never run again", async (t) => {
  const service = await serve(t, (req, res) => (res.write("half"), assert.fail("midway")), {
    onCrash: "retry",
  });
  await assert.rejects(service.send());
  assertProblem(await service.retry(), 500, /broken off/);
  assert.equal(service.runs, 1);
});

test("a stream is passed on as it comes, and stored whole although its client left", async (t) => {
  const service = await serve(t, async (req, res) => {
    res.write("one ");
    await once(res, "close");
    assertProblem(await service.send(), 409);
    if (!res.write("two ")) await once(res, "drain");
    res.end("three");
  });
  const [response] = await once(service.open().end(), "response");
  assert.equal(`${await once(response, "data")}`, "one ");
  response.destroy();
  assert.deepEqual([(await service.retry()).text, service.runs], ["one two three", 1]);
});

test("a pipe whose client left does not stay in progress", async (t) => {
  const source = new PassThrough();
  const service = await serve(t, (req, res) => (source.write("one"), source.pipe(res)));
  const [response] = await once(service.open().end(), "response");
  response.destroy();
  assertProblem(await service.retry(), 500, /broken off/);
});

test("a client that leaves before the handler has begun leaves no record", async (t) => {
  let hasArrived = false;
  const scope = (req) =>
    hasArrived ? "ada" : ((hasArrived = true), once(req.socket, "close").then(() => "ada"));
  const service = await serve(t, echo, { scope, after: [express.json()] });
  const first = service.open().end("[1]");
  await eventually(() => hasArrived);
  first.destroy();
  await eventually(() => service.client.stats().released);
  assert.deepEqual(JSON.parse((await service.retry({ body: "[1]" })).text).body, [1]);
});
