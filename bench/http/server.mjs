// One handler in a JavaScript framework: bare, behind watchlock and behind @node-idempotency.

import { createServer } from "node:http";

import { getRequestListener } from "@hono/node-server";
import { Idempotency } from "@node-idempotency/core";
import { RedisStorageAdapter } from "@node-idempotency/storage-adapter-redis";
import express from "express";
import { fastify } from "fastify";
import { Hono } from "hono";
import { Client } from "watchlock";
import { idempotent as inExpress } from "watchlock/express";
import { idempotent as inFastify } from "watchlock/fastify";
import { idempotent as inFetch } from "watchlock/fetch";
import { idempotent as inHono } from "watchlock/hono";

const [adapter, port, url] = process.argv.slice(2);
const [client, options] = [new Client(url), { scope: () => "ada" }];
const storage = new RedisStorageAdapter({ url });
await storage.connect();
const peer = new Idempotency(storage);

const pay = (order) => ({ items: order.items.length });

/** The peer is a pair of calls around the handler. As with watchlock, the response is stored before it is sent. */
async function payBehindPeer(headers, body) {
  const request = { method: "POST", path: "/peer", headers, body };
  const stored = await peer.onRequest(request);
  if (stored) return stored.body;
  const receipt = pay(body);
  await peer.onResponse(request, { body: receipt, additional: { status: 201 } });
  return receipt;
}

const APPS = {
  express() {
    const handler = (req, res) => res.status(201).json(pay(req.body));
    return express()
      .use(express.json({ limit: "1mb" }))
      .post("/bare", handler)
      .post("/watchlock", inExpress(client, options), handler)
      .post("/peer", async (req, res) => res.status(201).json(await payBehindPeer(req.headers, req.body)));
  },

  async fastify() {
    const handler = (request, reply) => reply.code(201).send(pay(request.body));
    const app = fastify()
      .post("/bare", handler)
      .post("/watchlock", { preHandler: inFastify(client, options) }, handler)
      .post("/peer", async ({ headers, body }, reply) =>
        reply.code(201).send(await payBehindPeer(headers, body)),
      );
    await app.ready();
    return app.routing;
  },

  fetch() {
    const handler = async (request, c) => c.json(pay(await request.json()), 201);
    const wrapped = inFetch(client, options, handler);
    const app = new Hono()
      .post("/bare", (c) => handler(c.req.raw, c))
      .post("/watchlock", (c) => wrapped(c.req.raw, c))
      .post("/peer", async (c) => c.json(await payBehindPeer(c.req.header(), await c.req.json()), 201));
    return getRequestListener(app.fetch);
  },

  hono() {
    const handler = async (c) => c.json(pay(await c.req.json()), 201);
    const app = new Hono()
      .post("/bare", handler)
      .post("/watchlock", inHono(client, options), handler)
      .post("/peer", async (c) => c.json(await payBehindPeer(c.req.header(), await c.req.json()), 201));
    return getRequestListener(app.fetch);
  },
};

createServer({ keepAliveTimeout: 600_000 }, await APPS[adapter]()).listen(Number(port), "127.0.0.1");
