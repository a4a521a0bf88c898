// The shop that README.md describes, in each JavaScript framework.

import { createServer } from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";

import { Client } from "watchlock";

import { NODE_OPTIONS, PATHS, TIME_LIMIT_MS, fetchHandlers, optionsWith, orderOf } from "./orders.mjs";
import { responseTo, sent, settings, settle, url } from "./orders.mjs";

const [adapter, port] = process.argv.slice(2);

/** The status with which the permission or the throttle refuses a request, if either does. */
const refusalOf = (header) => (header("permit") === "no" && 403) || (header("throttle") && 429);

/** Runs `work` under the lock that the plan names, if any. */
const under = (client, { lose }, work) => (lose ? client.lock(lose).run(work) : work());

/** With `isOnRoute`, the middleware is given to each route, and otherwise to the whole router. */
async function inExpress(name, client, { before = () => [], after = () => [], isOnRoute = true }) {
  const [{ default: express }, { idempotent }] = [await import(name), await import("watchlock/express")];
  async function pay(req, res) {
    const order = await orderOf(req.headers.plan, res.locals.hold);
    const { status, headers, stream, echo, parts } = order;
    await under(client, order, async () => {
      const body = stream ? undefined : await (echo ? sent(req.body, req) : buffer(parts));
      res.status(status).set(headers);
      if (stream) for await (const part of parts) res.write(part);
      res.end(body);
    });
  }
  function check(req, res, next) {
    const refusal = refusalOf((name) => req.get(name)) || (!Number.isInteger(req.body?.amount) && 422);
    return refusal ? res.sendStatus(refusal) : next();
  }
  const handler = (req, res, next) => pay(req, res).catch(next);
  const middleware = [...Object.values(NODE_OPTIONS).map((it) => idempotent(client, it)), ...after(express)];
  function limit(req, res, next) {
    setTimeout(() => res.headersSent || res.sendStatus(503), 10 * TIME_LIMIT_MS);
    next();
  }
  const shop = express.Router().use("/limited", limit);
  for (const each of [...before(express), ...(isOnRoute ? [] : middleware)]) shop.use(each);
  shop.all(["/pay", "/limited"], isOnRoute ? middleware : [], handler);
  shop.post("/checked", express.json(), check, middleware, handler);
  shop.post("/settle", express.json(), async (req, res) => res.json(await settle(client, req.body)));
  shop.use((error, req, res, next) =>
    error.thrown === "handled" ? res.status(error.status).set(error.headers).end() : next(error),
  );
  return express().set("env", "test").use(["/other", "/moved"], shop).use(shop);
}

/** As a plugin for uploads does, this leaves the body for the handler to read. */
function leaveBodies(app) {
  app.removeContentTypeParser("text/plain");
  app.addContentTypeParser("*", (request, payload, done) => done());
}

async function inHono(client, route) {
  const [{ Hono }, { getRequestListener }] = [await import("hono"), await import("@hono/node-server")];
  const app = new Hono().post("/settle", async (c) => c.json(await settle(client, await c.req.json())));
  route(app);
  return getRequestListener(app.fetch);
}

const SHOPS = {
  // With parsers before the middleware.
  express5() {
    const limit = "2mb";
    const before = (express) => [express.json({ limit }), express.urlencoded({ extended: true, limit })];
    return inExpress("express", new Client(url, settings), { before });
  },

  // Around the whole router, with a parser after the middleware, and the WebAssembly client.
  async express4() {
    const [{ Redis }, wasm] = [await import("ioredis"), await import("watchlock/wasm")];
    const client = new wasm.Client(new Redis(url, { lazyConnect: true }), settings);
    const type = (req) => req.url !== "/settle";
    const after = (express) => [express.raw({ type, inflate: false, limit: "2mb" })];
    return inExpress("express4", client, { after, isOnRoute: false });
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
    leaveBodies(app);
    const preHandler = Object.values(NODE_OPTIONS).map((options) => idempotent(client, options));
    async function pay(request, reply) {
      const order = await orderOf(request.headers.plan, request.hold);
      const { status, headers, stream, echo, parts } = order;
      await under(client, order, async () => {
        const body = stream
          ? Readable.from(parts)
          : await (echo ? sent(request.body, request.raw) : buffer(parts));
        reply.code(status).headers(headers).send(body);
      });
      return reply;
    }
    async function onRequest(request, reply) {
      const refusal = refusalOf((name) => request.headers[name]);
      if (refusal) return reply.code(refusal).send();
    }
    app.setErrorHandler((error, request, reply) => {
      if (error.thrown !== "handled") throw error;
      return reply.code(error.status).headers(error.headers).send();
    });
    for (const path of PATHS) app.all(path, { preHandler }, pay);
    const body = { type: "object", required: ["amount"], properties: { amount: { type: "integer" } } };
    app.post("/checked", { onRequest, schema: { body }, preHandler }, pay);
    app.post("/limited", { preHandler, handlerTimeout: 10 * TIME_LIMIT_MS }, pay);
    app.post("/settle", (request) => settle(client, request.body));
    await app.ready();
    return app.routing;
  },

  "nest-express": async () => (await import("./nest.mjs")).onExpress(),

  "nest-fastify": async () => (await import("./nest.mjs")).onFastify(leaveBodies),

  async hono() {
    const modules = ["hono/http-exception", "hono/timeout", "hono/validator", "watchlock/hono"];
    const imported = await Promise.all(modules.map((name) => import(name)));
    const { HTTPException, timeout, validator, idempotent } = Object.assign({}, ...imported);
    const client = new Client(url, settings);
    const middleware = Object.values(optionsWith((c, name) => c.req.header(name))).map((it) =>
      idempotent(client, it),
    );
    const httpError = ({ status }) => new HTTPException(status);
    const pay = async (c) => responseTo(await orderOf(c.req.header("plan"), c.get("hold"), httpError), c.req);
    async function check(c, next) {
      const refusal = refusalOf((name) => c.req.header(name));
      if (refusal) throw new HTTPException(refusal);
      await next();
    }
    const validate = validator("json", (value, c) =>
      Number.isInteger(value.amount) ? value : c.body(null, 400),
    );
    return inHono(client, (app) => {
      for (const path of PATHS) app.all(path, ...middleware, pay);
      app.post("/checked", check, validate, ...middleware, pay);
      app.post("/gone", ...middleware, async (c) => {
        await orderOf(c.req.header("plan"), c.get("hold"));
        throw new HTTPException(307, { res: c.redirect("/pay", 307) });
      });
      app.post("/limited", ...middleware, timeout(TIME_LIMIT_MS), pay);
      app.onError((error, c) => {
        if (error.thrown === "handled") return c.body(null, error.status, error.headers);
        return error instanceof HTTPException ? error.getResponse() : c.body(null, 500);
      });
    });
  },

  fetch() {
    const client = new Client(url, settings);
    const handlers = fetchHandlers(client);
    return inHono(client, (app) => {
      for (const path of PATHS) app.all(path, (c) => handlers[c.req.method](c.req.raw));
      app.onError((error, c) => c.body(null, 500));
    });
  },
};

createServer(await SHOPS[adapter]()).listen(Number(port), "127.0.0.1");
