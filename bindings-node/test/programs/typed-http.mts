// The types of the HTTP adapters. This program is only compiled.

import express from "express";
import { fastify } from "fastify";
import { Hono } from "hono";
import type { Context } from "hono";
import { Client, NOT_DONE } from "watchlock";
import { idempotent as inExpress } from "watchlock/express";
import { idempotent as inFastify } from "watchlock/fastify";
import { holdOf, idempotent } from "watchlock/fetch";
import { idempotent as inHono } from "watchlock/hono";

const client = new Client("memory://");

express().post("/orders/:id", inExpress(client, { scope: (req) => req.get("user") }), (req, res) => {
  // @ts-expect-error: a token is a number
  const token: string | undefined = res.locals.hold?.token;
  res.json([token, req.params.id.toUpperCase()]);
});

fastify().post<{ Body: { amount: number } }>(
  "/",
  { preHandler: inFastify(client, { scope: (request) => request.hostname }) },
  async (request) => [request.hold?.token.toFixed(), request.body.amount],
);

const pay = idempotent(client, { scope: (_, c) => c.get("user") }, (request: Request, c: Context) =>
  c.json(holdOf(request)?.attempt),
);
new Hono().post("/", (c) => pay(c.req.raw, c));

const recover = async () => (Math.random() < 0.5 ? NOT_DONE : Response.json({}));
new Hono<{ Variables: { user: string } }>().post(
  "/:id",
  inHono(client, { scope: (c) => c.get("user"), recover }),
  (c) => c.json([c.get("hold")?.token.toFixed(), c.get("user").length, c.req.param("id").length]),
);

export const POST: (request: Request) => Promise<Response> = idempotent(
  client,
  { scope: (request) => request.headers.get("user") },
  async (request) => Response.json(await request.json()),
);
