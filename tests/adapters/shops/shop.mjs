// The shop that README.md describes, in each JavaScript framework.

import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "watchlock";

const [adapter, port] = process.argv.slice(2);
const { WATCHLOCK_URL: url, LEDGER: ledger, LEASE_MS: lease } = process.env;
const settings = { watchdogTimeout: Number(lease), unavailableAfter: 2 * lease };
const PATHS = ["/pay", "/other/pay"];
const CUSTOM = {
  methods: ["PUT"],
  header: "Request-Id",
  required: true,
  wait: 30_000,
  replayHeaders: ["X-Trace"],
  onCrash: "retry",
  bodyLimit: 1000,
  keep: 3_600_000,
  store: ({ status }) => ({ 418: false, 429: true })[status],
};

/** The default options, and the custom ones. */
function optionsWith(header) {
  const scope = (request) => header(request, "user");
  return [{ scope }, { scope, fingerprint: (request) => header(request, "intent") ?? "", ...CUSTOM }];
}

const NODE_OPTIONS = optionsWith((request, name) => request.headers[name]);

async function pass(gate) {
  while (gate && !existsSync(`${ledger}/${gate}`)) await sleep(10);
}

function errorOf({ thrown, status, headers }) {
  const error = thrown === "http" ? {} : new Error("the card reader broke");
  return thrown ? Object.assign(error, { thrown, status, statusCode: status, headers }) : error;
}

function orderOf(json, hold) {
  const { order, gate, fail, linger, padding = 0, ...plan } = JSON.parse(json);
  appendFileSync(`${ledger}/${order}`, `${hold?.attempt ?? 0}\n`);
  async function* parts() {
    yield Buffer.from("receipt\n");
    await pass(gate);
    if (fail) throw errorOf(plan);
    yield Buffer.from(`${randomBytes(16).toString("hex")}\xff${".".repeat(padding)}`, "latin1");
    await pass(linger);
  }
  return { status: 201, headers: {}, ...plan, parts: parts() };
}

/** What a parser made of the body, or else the body itself. */
function sent(parsed, stream) {
  if (!stream.readableDidRead) return buffer(stream);
  return Buffer.isBuffer(parsed) ? parsed : Buffer.from(JSON.stringify(parsed));
}

async function inExpress(name, client, { before = () => [], after = () => [] }) {
  const [{ default: express }, { idempotent }] = [await import(name), await import("watchlock/express")];
  async function pay(req, res) {
    const { status, headers, stream, echo, parts } = orderOf(req.headers.plan, res.locals.hold);
    const body = stream ? undefined : await (echo ? sent(req.body, req) : buffer(parts));
    res.status(status).set(headers);
    if (stream) for await (const part of parts) res.write(part);
    res.end(body);
  }
  const shop = express.Router();
  shop.use(...before(express), ...NODE_OPTIONS.map((it) => idempotent(client, it)), ...after(express));
  shop.all("/pay", (req, res, next) => pay(req, res).catch(next));
  shop.use((error, req, res, next) =>
    error.thrown === "handled" ? res.status(error.status).set(error.headers).end() : next(error),
  );
  return express().set("env", "test").use("/other", shop).use(shop);
}

const SHOPS = {
  // With parsers before the middleware.
  express5() {
    const limit = "2mb";
    const before = (express) => [express.json({ limit }), express.urlencoded({ extended: true, limit })];
    return inExpress("express", new Client(url, settings), { before });
  },

  // With a parser after the middleware, and the WebAssembly client.
  async express4() {
    const [{ Redis }, wasm] = [await import("ioredis"), await import("watchlock/wasm")];
    const client = new wasm.Client(new Redis(url, { lazyConnect: true }), settings);
    const after = (express) => [express.raw({ type: () => true, inflate: false, limit: "2mb" })];
    return inExpress("express4", client, { after });
  },

  // Behind a gateway that makes each request an event, and has a limit of its own, as Lambda does.
  async serverless() {
    const { default: serverless } = await import("serverless-http");
    const handler = serverless(await inExpress("express", new Client(url, settings), {}), { binary: true });
    return async (request, response) => {
      const body = await buffer(request).catch(() => undefined);
      if (!body) return;
      const [rawPath, rawQueryString] = request.url.split("?");
      const headers = { ...request.headers, "transfer-encoding": undefined };
      const result = await handler({
        version: "2.0",
        rawPath,
        rawQueryString,
        headers: JSON.parse(JSON.stringify(headers)),
        requestContext: { http: { method: request.method } },
        body: body.toString("base64"),
        isBase64Encoded: true,
      });
      response.writeHead(result.statusCode, { "set-cookie": result.cookies ?? [], ...result.headers });
      response.end(Buffer.from(result.body, "base64"));
    };
  },

  async fastify() {
    const [{ fastify }, { idempotent }] = [await import("fastify"), await import("watchlock/fastify")];
    const [app, client] = [fastify({ bodyLimit: 2 ** 21 }), new Client(url, settings)];
    // As a plugin for uploads does, this leaves the body for the handler to read.
    app.removeContentTypeParser("text/plain");
    app.addContentTypeParser("*", (request, payload, done) => done());
    const preHandler = NODE_OPTIONS.map((options) => idempotent(client, options));
    async function pay(request, reply) {
      const { status, headers, stream, echo, parts } = orderOf(request.headers.plan, request.hold);
      const body = stream
        ? Readable.from(parts)
        : await (echo ? sent(request.body, request.raw) : buffer(parts));
      return reply.code(status).headers(headers).send(body);
    }
    app.setErrorHandler((error, request, reply) => {
      if (error.thrown !== "handled") throw error;
      return reply.code(error.status).headers(error.headers).send();
    });
    for (const path of PATHS) app.all(path, { preHandler }, pay);
    await app.ready();
    return app.routing;
  },

  async fetch() {
    const [{ Hono }, { getRequestListener }] = [await import("hono"), await import("@hono/node-server")];
    const [{ idempotent, holdOf }, client] = [await import("watchlock/fetch"), new Client(url, settings)];
    async function pay(request) {
      const { status, headers, stream, echo, parts } = orderOf(request.headers.get("plan"), holdOf(request));
      const body = stream ? ReadableStream.from(parts) : await (echo ? request.arrayBuffer() : buffer(parts));
      return new Response(status === 204 ? null : body, { status, headers });
    }
    const [plain, custom] = optionsWith((request, name) => request.headers.get(name));
    const [app, handler] = [new Hono(), idempotent(client, custom, idempotent(client, plain, pay))];
    for (const path of PATHS) app.all(path, (context) => handler(context.req.raw));
    return getRequestListener(app.fetch);
  },
};

createServer(await SHOPS[adapter]()).listen(Number(port), "127.0.0.1");
