// What the JavaScript shops share: the options, and the work of the handler that README.md describes.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, existsSync } from "node:fs";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { NOT_DONE } from "watchlock";
import { holdOf, idempotent } from "watchlock/fetch";
import { forgetRequest, resolveRequest } from "watchlock/http";

const { LEDGER: ledger, LEASE_MS: lease } = process.env;

export const url = process.env.WATCHLOCK_URL;
export const settings = { watchdogTimeout: Number(lease), unavailableAfter: 2 * lease };
export const PATHS = ["/pay", "/other/pay", "/moved/pay"];
export const TIME_LIMIT_MS = 100;

/** The options for each method. */
export function optionsWith(header) {
  const scope = (request) => header(request, "user");
  return {
    POST: { scope, methods: ["POST"] },
    PUT: {
      scope,
      methods: ["PUT"],
      header: "Request-Id",
      required: true,
      wait: 30_000,
      replayHeaders: ["X-Trace"],
      onCrash: "retry",
      bodyLimit: 1000,
      keep: 3_600_000,
      store: ({ status }) => ({ 418: false, 429: true })[status],
      fingerprint: (request) => header(request, "intent") ?? "",
    },
    PATCH: {
      scope,
      methods: ["PATCH"],
      recover: (hold, request) => recover(JSON.parse(header(request, "plan")), hold),
      label: (request) => header(request, "label"),
      maxHold: 2000,
    },
  };
}

export const NODE_OPTIONS = optionsWith((request, name) => request.headers[name]);

export async function pass(gate) {
  while (gate && !existsSync(`${ledger}/${gate}`)) await sleep(10);
}

/** The time counts from the sending, so that a slow machine cannot give up before the charge. */
function charge(provider) {
  const call = request(provider, { method: "POST" });
  call.end(() => setTimeout(() => call.destroy(new Error("the provider timed out")), 200));
  return once(call, "response");
}

async function recover(plan, hold) {
  appendFileSync(`${ledger}/${plan.order}.recovered`, `${hold.attempt}\n`);
  await pass(plan.gate);
  if (plan.recover === "raise") throw new Error("the provider is down");
  return { done: new Response("recovered", { status: 201 }), "not done": NOT_DONE }[plan.recover];
}

/** `httpError` makes the framework's own kind of error. */
export async function orderOf(json, hold, httpError = (fields) => fields) {
  const { order, gate, fail, linger, provider, thrown, padding = 0, ...rest } = JSON.parse(json);
  const plan = { status: 201, headers: {}, gate, ...rest };
  appendFileSync(`${ledger}/${order}`, `${hold?.attempt ?? 0}\n`);
  try {
    if (provider) await charge(provider);
  } catch (error) {
    if (fail) throw error;
    Object.assign(plan, { status: 504, headers: { "Retry-After": "1" } });
  }
  async function* parts() {
    yield Buffer.from("receipt\n");
    await pass(gate);
    const fields = thrown && { thrown, status: plan.status, statusCode: plan.status, headers: plan.headers };
    if (fail)
      throw thrown === "http" ? httpError(fields) : Object.assign(new Error("the card reader broke"), fields);
    yield Buffer.from(`${randomBytes(16).toString("hex")}\xff${".".repeat(padding)}`, "latin1");
    await pass(linger);
  }
  return { ...plan, parts: parts() };
}

/** What a parser made of the body, or else the body itself. */
export function sent(parsed, stream) {
  if (!stream.readableDidRead) return buffer(stream);
  return Buffer.isBuffer(parsed) ? parsed : Buffer.from(JSON.stringify(parsed));
}

/** The handler, for frameworks that take a standard Response. */
export async function responseTo({ status, headers, stream, echo, parts }, request) {
  const body = stream ? ReadableStream.from(parts) : await (echo ? request.arrayBuffer() : buffer(parts));
  return new Response(status === 204 ? null : body, { status, headers });
}

/** The handler behind `watchlock/fetch`, for each method. */
export function fetchHandlers(client) {
  const pay = async (request) =>
    responseTo(await orderOf(request.headers.get("plan"), holdOf(request)), request);
  const all = Object.entries(optionsWith((request, name) => request.headers.get(name)));
  const handlers = Object.fromEntries(
    all.map(([method, options]) => [method, idempotent(client, options, pay)]),
  );
  return { ...handlers, DELETE: handlers.POST };
}

export function settle(client, { scope, key, token, body }) {
  const options = { token: token ?? undefined };
  if (!body) return forgetRequest(client, scope, key, options);
  const response = new Response(body, { status: 201, headers: { Location: "/receipts/1" } });
  return resolveRequest(client, scope, key, response, options);
}
