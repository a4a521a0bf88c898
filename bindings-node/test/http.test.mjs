// What is particular to Fastify, Hono and fetch handlers. `tests/adapters` has what all adapters share.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:http2";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { fastify } from "fastify";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { Client, NOT_DONE } from "watchlock";
import { idempotent as inFastify } from "watchlock/fastify";
import { idempotent } from "watchlock/fetch";
import { idempotent as inHono } from "watchlock/hono";

import { unique } from "./support.mjs";

const [scope, headers] = [() => "ada", { "idempotency-key": "k" }];
const newClient = () => new Client(`memory://${unique()}`);

function fastifyApp(options) {
  const app = fastify(options);
  app.addHook("onRequest", async (request, reply) => void reply.header("x-request", request.id));
  app.addHook("preHandler", inFastify(newClient(), { scope }));
  app.addHook("onSend", async (request, reply, payload) => `[${payload}]`);
  return app.post("/", async (request, reply) => void reply.send({ id: unique() }));
}

test("under inject, a replay has the headers of earlier hooks and skips onSend", async () => {
  const app = fastifyApp();
  const send = (payload) => app.inject({ method: "POST", url: "/", headers, payload });
  const [first, retry] = [await send({ a: 1 }), await send({ a: 1 })];
  assert.deepEqual([retry.json(), retry.headers["x-request"]], [[first.json()[0]], "req-2"]);
  assert.equal((await send({ a: 2 })).statusCode, 422);
});

test("Fastify replays over HTTP/2", async (t) => {
  const app = fastifyApp({ http2: true });
  const session = connect(await app.listen({ host: "127.0.0.1", port: 0 }));
  t.after(() => (session.close(), app.close()));
  async function send() {
    const stream = session.request({ ":method": "POST", ...headers }).end();
    const [head] = await once(stream, "response");
    return [head[":status"], await text(stream), head["idempotent-replayed"]];
  }
  const [, body] = await send();
  assert.deepEqual(await send(), [200, body, "true"]);
});

test("an error handler can free the key, as can a handler that sets the mark and throws", async () => {
  for (const isInHandler of [true, false]) {
    let runs = 0;
    const mark = (reply) => reply.header("Idempotency-Store", "false");
    const app = fastify().post(
      "/",
      { preHandler: inFastify(newClient(), { scope }) },
      async (request, reply) => {
        if (++runs && isInHandler) mark(reply);
        throw new Error("busy");
      },
    );
    if (!isInHandler) app.setErrorHandler((error, request, reply) => void mark(reply).code(409).send());
    for (const expected of [1, 2]) {
      await app.inject({ method: "POST", url: "/", headers });
      assert.equal(runs, expected);
    }
  }
});

const post = (body) => new Request("http://shop.test/", { method: "POST", headers, body });

test("a fetch handler gets its own request and further arguments, and keeps its cookies", async () => {
  const [request, seen] = [post("a"), []];
  const handler = idempotent(newClient(), { scope: (_, user) => user }, (...given) => {
    seen.push(...given);
    return new Response("paid", { headers: ["a=1", "b=2"].map((cookie) => ["set-cookie", cookie]) });
  });
  assert.deepEqual((await handler(request, "ada")).headers.getSetCookie(), ["a=1", "b=2"]);
  assert.equal(await (await handler(post("a"), "ada")).text(), "paid");
  assert(seen.length === 2 && seen[0] === request && seen[1] === "ada");
});

test("a collection before the handler reads its body does not take that away", async () => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const handler = idempotent(newClient(), { scope }, async (request) => {
    for (let round = 0; round < 3; round++) await nextTurn(collect());
    return new Response(await request.text());
  });
  assert.equal(await (await handler(post("a"))).text(), "a");
});

test("a request whose body is used up needs a fingerprint", async () => {
  const request = post("a");
  await request.text();
  const serve = (options) => idempotent(newClient(), { scope, ...options }, () => new Response())(request);
  await assert.rejects(serve(), /body was read before/);
  assert.equal((await serve({ fingerprint: () => "a" })).status, 200);
});

test("an endless stream gives up its key, and is cancelled with its client", async () => {
  let cancel;
  const cancelled = new Promise((resolve) => (cancel = resolve));
  const source = { pull: (controller) => controller.enqueue(new Uint8Array(100_000)), cancel };
  const handler = idempotent(newClient(), { scope }, () => new Response(new ReadableStream(source)));
  await (await handler(post())).body.cancel();
  await cancelled;
  assert.match((await (await handler(post())).json()).detail, /too large/);
});

test("recover may read the body, and the handler still has it", async () => {
  const bodies = [];
  const recover = async (hold, request) => (bodies.push(await request.text()), NOT_DONE);
  const handler = idempotent(newClient(), { scope, recover }, async (request) => {
    return new Response(null, { status: bodies.push(await request.text()) === 1 ? 504 : 201 });
  });
  assert.deepEqual([(await handler(post("a"))).status, (await handler(post("a"))).status], [504, 201]);
  assert.deepEqual(bodies, ["a", "a", "a"]);
});

test("Hono compares a body that earlier middleware has read, in whatever way", async () => {
  const upload = (amount) => {
    const form = new FormData();
    form.set("amount", new File([amount], "amount.txt"));
    return form;
  };
  const form = (amount) => new URLSearchParams({ amount });
  const json = (amount) => new Blob([`{"amount":${amount}}`], { type: "application/json" });
  const cases = [
    ...["json", "text", "arrayBuffer", "blob"].map((read) => [read, json]),
    ...["formData", "parseBody"].flatMap((read) => [upload, form].map((body) => [read, body])),
  ];
  for (const [read, body] of cases) {
    const app = new Hono().use(
      cors(),
      async (c, next) => (await c.req[read](), c.header("x-request", "1"), next()),
    );
    app.post("/", inHono(newClient(), { scope }), async (c) => (await c.req[read](), c.text(unique())));
    const [first, retry] = [await app.request(post(body("1"))), await app.request(post(body("1")))];
    assert.deepEqual([retry.status, await retry.text()], [200, await first.text()], read);
    for (const { headers } of [first, retry]) {
      assert.deepEqual([headers.get("access-control-allow-origin"), headers.get("x-request")], ["*", "1"]);
    }
    assert.equal((await app.request(post(body("2")))).status, 422, read);
  }
});
