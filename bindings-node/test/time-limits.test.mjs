// A time limit answers for a handler that runs on, in the frameworks whose middleware cannot await the handler.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import express from "express";
import { fastify } from "fastify";
import multer from "multer";
import { Client, NOT_DONE } from "watchlock";
import { idempotent as inExpress } from "watchlock/express";
import { idempotent as inFastify } from "watchlock/fastify";

import { eventually, unique } from "./support.mjs";

/** The first run stops before its charge until `resume`, and `expire` is its time limit. */
function makeShop(t) {
  const client = new Client(`memory://${unique()}`);
  t.after(() => client.close({ grace: 0 }));
  const shop = { client, runs: 0, charges: 0 };
  const resumed = new Promise((resolve) => (shop.resume = resolve));
  const expired = new Promise((resolve) => (shop.expire = resolve));
  shop.limit = (answer) => void (shop.runs || expired.then(answer));
  shop.charge = async () => {
    if (++shop.runs === 1) await resumed;
    shop.charges++;
  };
  const recover = () => (shop.charges ? new Response("recovered", { status: 201 }) : NOT_DONE);
  shop.options = { scope: () => "ada", recover };
  return shop;
}

async function listen(t, app) {
  const server = app.set("env", "test").listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  const headers = { "Idempotency-Key": "k" };
  return async (body) => (await fetch(url, { method: "POST", headers, body })).status;
}

async function assertChargedOnce(shop, send, status = 503) {
  const first = send();
  await eventually(() => shop.runs);
  shop.expire();
  assert.deepEqual([await first, await send()], [status, 409]);
  shop.resume();
  await eventually(() => shop.client.stats().held === 0);
  assert.deepEqual([await send(), shop.charges], [201, 1]);
}

const fail = () => assert.fail("the booking failed");

const EXPRESS_LIMITS = {
  answers: (res) => res.sendStatus(503),
  "passes an error on": (res, next) => next(Object.assign(new Error("too slow"), { status: 503 })),
};
const EXPRESS_ENDS = { answers: (res) => res.json({}), "only ends": (res) => res.end(), throws: fail };

for (const [how, answer] of Object.entries(EXPRESS_LIMITS)) {
  for (const [what, end] of Object.entries(EXPRESS_ENDS)) {
    test(`in Express, a limit that ${how} leaves the key taken until the handler ${what}`, async (t) => {
      const shop = makeShop(t);
      const app = express()
        .use((req, res, next) => (shop.limit(() => answer(res, next)), next()))
        .post("/", inExpress(shop.client, shop.options), (req, res) => shop.charge().then(() => end(res)));
      await assertChargedOnce(shop, await listen(t, app));
    });
  }
}

test("`store` cannot free a key for a limit's response", async (t) => {
  const shop = makeShop(t);
  const options = { ...shop.options, store: ({ status }) => status < 500 };
  const app = express()
    .use((req, res, next) => (shop.limit(() => res.sendStatus(503)), next()))
    .post("/", inExpress(shop.client, options), (req, res) => shop.charge().then(() => res.end()));
  await assertChargedOnce(shop, await listen(t, app));
});

test("the error of connect-timeout leaves the key taken, whatever status it is given", async (t) => {
  const shop = makeShop(t);
  const expire = (req, next) => ((req.timedout = true), next(new Error("too slow")));
  const app = express()
    .use((req, res, next) => (shop.limit(() => expire(req, next)), next()))
    .post("/", inExpress(shop.client, shop.options), (req, res) => shop.charge().then(() => res.end()))
    .use((error, req, res, next) => (res.headersSent ? next(error) : res.sendStatus(400)));
  await assertChargedOnce(shop, await listen(t, app), 400);
});

const FASTIFY_HANDLERS = {
  returns: (shop) => () => shop.charge().then(() => ({})),
  "returns nothing": (shop) => () => shop.charge(),
  throws: (shop) => () => shop.charge().then(fail),
  "answers from a callback": (shop) => (request, reply) => void shop.charge().then(() => reply.send({})),
  "answers after it has returned the reply": (shop) => async (request, reply) => {
    void shop.charge().then(() => reply.send({}));
    return reply;
  },
};
const FASTIFY_LIMITS = { answers: undefined, "goes to an async error handler": new Error("too slow") };

for (const [how, payload] of Object.entries(FASTIFY_LIMITS)) {
  for (const [what, handler] of Object.entries(FASTIFY_HANDLERS)) {
    test(`in Fastify, a limit that ${how} leaves the key taken until the handler ${what}`, async (t) => {
      const shop = makeShop(t);
      const onRequest = async (request, reply) => shop.limit(() => void reply.code(503).send(payload));
      const preHandler = inFastify(shop.client, shop.options);
      const errorHandler = async (error, request, reply) => (reply.code(503), {});
      const app = fastify().post("/", { onRequest, preHandler, errorHandler }, handler(shop));
      const request = { method: "POST", url: "/", headers: { "Idempotency-Key": "k" } };
      await assertChargedOnce(shop, async () => (await app.inject(request)).statusCode);
    });
  }
}

test("a handler whose end is not seen is taken to have stopped ten minutes after its limit", async (t) => {
  const shop = makeShop(t);
  const timers = t.mock.method(globalThis, "setTimeout");
  const limit = (req, res, next) => (
    shop.limit(() => EXPRESS_LIMITS["passes an error on"](res, next)),
    next()
  );
  const app = express().post("/", limit, inExpress(shop.client, shop.options), () =>
    shop.charge().then(fail),
  );
  const { resume } = shop;
  shop.resume = () => (resume(), timers.mock.calls.find((it) => it.arguments[1] === 600_000).arguments[0]());
  await assertChargedOnce(shop, await listen(t, app));
});

test("a handler's own 502 behind a parser of uploads is not taken for a limit's", async (t) => {
  const { client } = makeShop(t);
  const handler = (req, res) => res.sendStatus(502);
  const app = express().post("/", inExpress(client, { scope: () => "ada" }), multer().any(), handler);
  const form = new FormData();
  form.set("invoice", new Blob([new Uint8Array(500_000)]), "invoice.pdf");
  assert.deepEqual([await (await listen(t, app))(form), client.stats().held], [502, 0]);
});
