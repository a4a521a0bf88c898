// What is particular to NestJS. `tests/adapters` has what all adapters share.

import "reflect-metadata";

import assert from "node:assert/strict";
import { AsyncResource } from "node:async_hooks";
import { test } from "node:test";

import * as nest from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ExpressAdapter, FileInterceptor } from "@nestjs/platform-express";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import { finalize, map, retry } from "rxjs";
import { Client } from "watchlock";
import { Idempotent } from "watchlock/nest";

import { unique } from "./support.mjs";

const scope = () => "ada";

/** A module with one method, whose decorators are applied as TypeScript would compile them. */
function moduleWith(pay, { decorators = [], parameters = [], provide = Client, options } = {}) {
  const url = `memory://${unique()}`;
  class Payments {}
  parameters.forEach((decorator, at) => decorator(Payments.prototype, "pay", at));
  const all = [nest.Post(), ...decorators, Idempotent({ scope, ...options })];
  Object.defineProperty(
    Payments.prototype,
    "pay",
    Reflect.decorate(all, Payments.prototype, "pay", { value: pay }),
  );
  nest.Controller()(Payments);
  class AppModule {
    constructor(client) {
      this.onApplicationShutdown = () => client.close();
    }
  }
  nest.Inject(provide)(AppModule, undefined, 0);
  nest.Module({ controllers: [Payments], providers: [{ provide, useFactory: () => new Client(url) }] })(
    AppModule,
  );
  return Object.assign(AppModule, { Payments, url });
}

async function start(t, module, Adapter, ...interceptors) {
  const logged = [];
  const logger = { log() {}, warn: (it) => logged.push(it), error: (it) => logged.push(it) };
  const app = await NestFactory.create(module, new Adapter(), { logger, abortOnError: false });
  await app.useGlobalInterceptors(...interceptors).listen(0, "127.0.0.1");
  let closing;
  const close = () => (closing ??= app.close());
  t.after(close);
  async function send(body) {
    const response = await fetch(await app.getUrl(), {
      method: "POST",
      headers: { "idempotency-key": "k" },
      body,
    });
    return [response.status, await response.text()];
  }
  return { send, close, logged };
}

for (const Adapter of [ExpressAdapter, FastifyAdapter]) {
  test(`${Adapter.name}: a replay is sent as it was stored, and every interceptor ends`, async (t) => {
    let ended = 0;
    const wrap = {
      intercept: (_, next) =>
        next.handle().pipe(
          map((data) => ({ data })),
          finalize(() => ended++),
        ),
    };
    const module = moduleWith(unique, { decorators: [nest.UseInterceptors(wrap)] });
    const { send, logged } = await start(t, module, Adapter, wrap);
    const [status, body] = await send();
    assert.match(body, /^\{"data":\{"data":"/);
    assert.deepEqual([await send(), ended, logged], [[status, body], 4, []]);
  });

  test(`${Adapter.name}: a commit that fails after the method leaves no success`, async (t) => {
    const transaction = { intercept: (_, next) => next.handle().pipe(map(() => assert.fail("rolled back"))) };
    const { send } = await start(t, moduleWith(unique), Adapter, transaction);
    assert.deepEqual([(await send())[0], (await send())[0]], [500, 500]);
  });

  test(`${Adapter.name}: a method may send its own response, or set the mark and throw`, async (t) => {
    let runs = 0;
    function pay(response) {
      if (++runs > 1) return void response.send(unique());
      response.header("Idempotency-Store", "false");
      throw new nest.ConflictException();
    }
    const { send, logged } = await start(t, moduleWith(pay, { parameters: [nest.Res()] }), Adapter);
    assert.equal((await send())[0], 409);
    assert.deepEqual([await send(), runs, logged], [await send(), 2, []]);
  });

  test(`${Adapter.name}: an application may be started and closed more than once`, async (t) => {
    const module = moduleWith(unique, { provide: "locks", options: { inject: "locks" } });
    // This keeps the server of `memory://` between the two.
    await using(new Client(module.url), async () => {
      const replies = [];
      for (let round = 0; round < 2; round++) {
        const { send, close } = await start(t, module, Adapter);
        replies.push(await send());
        await close();
      }
      assert.deepEqual(replies[1], [201, replies[0][1]]);
    });
  });
}

async function using(client, body) {
  await client.ping();
  await body().finally(() => client.close());
}

test("an upload is compared before a FileInterceptor reads it", async (t) => {
  const decorators = [nest.UseInterceptors(FileInterceptor("f"))];
  const module = moduleWith((file) => `${file.buffer}`, { decorators, parameters: [nest.UploadedFile()] });
  const { send } = await start(t, module, ExpressAdapter);
  function upload(content) {
    const form = new FormData();
    form.set("f", new File([content], "f"));
    return send(form);
  }
  assert.deepEqual(
    [await upload("a"), await upload("a"), (await upload("b"))[0]],
    [[201, "a"], [201, "a"], 422],
  );
});

test("an interceptor that tries again after an error does not run a replayed request", async (t) => {
  let runs = 0;
  const again = { intercept: (_, next) => next.handle().pipe(retry(2)) };
  const module = moduleWith(() => ++runs, { decorators: [nest.UseInterceptors(again)] });
  const { send } = await start(t, module, ExpressAdapter, again);
  assert.deepEqual([await send(), await send(), runs], [[201, "1"], [201, "1"], 1]);
});

test("an interceptor may go on from outside the request's context, as a queue does", async (t) => {
  const outside = new AsyncResource("queue");
  const queue = { intercept: (_, next) => outside.runInAsyncScope(() => next.handle()) };
  const { send } = await start(
    t,
    moduleWith(unique, { decorators: [nest.UseInterceptors(queue)] }),
    ExpressAdapter,
  );
  assert.deepEqual(await send(), await send());
});

test("a pipe that replaces every argument cannot switch the adapter off", async (t) => {
  const module = moduleWith(unique, { decorators: [nest.UsePipes({ transform: () => undefined })] });
  const { send, logged } = await start(t, module, ExpressAdapter);
  assert.equal((await send())[0], 500);
  assert.match(`${logged[0]}`, /a pipe has changed/);
});

test("a unit test can call the method itself", () => {
  assert.equal(new (moduleWith((amount) => amount + 1).Payments)().pay(1), 2);
});

test("bad options are refused when the class or the application is made", async (t) => {
  assert.throws(() => Idempotent({ scope, lease: 1 }), { code: "INVALID_ARGUMENT" });
  await assert.rejects(start(t, moduleWith(unique, { options: { keep: 0 } }), ExpressAdapter), /keep/);
});
