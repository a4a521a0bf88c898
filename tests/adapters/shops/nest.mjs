// The shop that README.md describes, in NestJS. Its decorators are applied as TypeScript would compile them.

import "reflect-metadata";

import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";

import * as nest from "@nestjs/common";
import { APP_GUARD, BaseExceptionFilter, NestFactory } from "@nestjs/core";
import { ThrottlerGuard, ThrottlerModule } from "@nestjs/throttler";
import { IsInt } from "class-validator";
import { TimeoutError, catchError, throwError, timeout } from "rxjs";
import { Client } from "watchlock";
import { Idempotent, holdOf } from "watchlock/nest";

import { NODE_OPTIONS, PATHS, TIME_LIMIT_MS, orderOf, sent, settings, settle, url } from "./orders.mjs";

const headersOf = (context) => context.switchToHttp().getRequest().headers;

class PermitGuard {
  canActivate(context) {
    return headersOf(context).permit !== "no";
  }
}

class TimeoutInterceptor {
  intercept(context, next) {
    const translated = (error) =>
      error instanceof TimeoutError ? new nest.RequestTimeoutException() : error;
    return next.handle().pipe(
      timeout(TIME_LIMIT_MS),
      catchError((error) => throwError(() => translated(error))),
    );
  }
}

class HandledFilter extends BaseExceptionFilter {
  catch(error, host) {
    if (error.thrown !== "handled") return super.catch(error, host);
    answerWith(host.switchToHttp().getResponse(), error).send();
  }
}

class Payment {}
IsInt()(Payment.prototype, "amount");

function answerWith(response, { status, headers }) {
  for (const [name, value] of Object.entries(headers)) response.header(name, value);
  return response.status(status);
}

async function pay(request, response) {
  const httpError = ({ status }) => new nest.HttpException("no such card", status);
  const order = await orderOf(request.headers.plan, holdOf(request), httpError);
  const { stream, echo, parts } = order;
  const body = stream
    ? Readable.from(parts)
    : await (echo ? sent(request.body, request.raw ?? request) : buffer(parts));
  answerWith(response, order);
  // By default, Nest on Express ends a broken stream as if it were whole.
  return new nest.StreamableFile(body).setErrorHandler(() => response.destroy()).setErrorLogger(() => {});
}

class Shop {
  constructor(client) {
    this.client = client;
  }
}

function route(name, decorators, body = Object, method = pay) {
  const descriptor = {
    value(...values) {
      return method.apply(this, values);
    },
  };
  [nest.Req(), nest.Res({ passthrough: true }), nest.Body()].forEach((it, at) =>
    it(Shop.prototype, name, at),
  );
  Reflect.defineMetadata("design:paramtypes", [Object, Object, body], Shop.prototype, name);
  Object.defineProperty(Shop.prototype, name, Reflect.decorate(decorators, Shop.prototype, name, descriptor));
}

const { POST, PUT, PATCH } = NODE_OPTIONS;
route("post", [nest.Post(PATHS), Idempotent(POST)]);
route("put", [Idempotent(PUT), nest.Put(PATHS)]);
route("patch", [nest.Patch(PATHS), Idempotent(PATCH)]);
route("delete", [nest.Delete(PATHS), Idempotent(POST)]);
route("limited", [nest.Post("limited"), nest.UseInterceptors(TimeoutInterceptor), Idempotent(POST)]);
route(
  "checked",
  [nest.Post("checked"), nest.UseGuards(PermitGuard), Idempotent(POST), nest.UsePipes(nest.ValidationPipe)],
  Payment,
);
route("settle", [nest.Post("settle")], Object, function (request) {
  return settle(this.client, request.body);
});
nest.Inject(Client)(Shop, undefined, 0);
nest.Controller()(Shop);

class ShopModule {}
const limit = (context) => (headersOf(context).throttle ? 0 : 1e9);
nest.Module({
  imports: [
    ThrottlerModule.forRoot([{ ttl: 1, limit, getTracker: ({ headers }) => headers.throttle ?? "" }]),
  ],
  controllers: [Shop],
  providers: [
    { provide: Client, useFactory: () => new Client(url, settings) },
    { provide: APP_GUARD, useClass: ThrottlerGuard },
  ],
})(ShopModule);

async function started(adapter, configure) {
  const app = await NestFactory.create(ShopModule, adapter, { logger: false });
  configure(app);
  await app.useGlobalFilters(new HandledFilter(adapter)).init();
  return adapter.getInstance();
}

export async function onExpress() {
  const { ExpressAdapter } = await import("@nestjs/platform-express");
  const limit = "2mb";
  return started(new ExpressAdapter(), (app) => app.useBodyParser("json", { limit }));
}

export async function onFastify(leaveBodies) {
  const { FastifyAdapter } = await import("@nestjs/platform-fastify");
  const adapter = new FastifyAdapter({ bodyLimit: 2 ** 21 });
  const app = await started(adapter, () => leaveBodies(adapter.getInstance()));
  await app.ready();
  return app.routing;
}
