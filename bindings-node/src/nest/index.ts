// The entry `watchlock/nest`: the Idempotency-Key header, for NestJS on Express or Fastify.
//
// NestJS runs its pipes after its interceptors, so the work is shared. An interceptor captures the request, and a
// wrapper around the controller's method takes the key, which it is handed as one more argument.

import type { ServerResponse } from "node:http";

import { Inject, Injectable, UseInterceptors, createParamDecorator } from "@nestjs/common";
import type { CallHandler, ExecutionContext, InjectionToken, NestInterceptor } from "@nestjs/common";
import type { FastifyReply, FastifyRequest } from "fastify";
import { catchError, of } from "rxjs";
import type { Observable } from "rxjs";

import { checkOptions } from "../arguments";
import type { BaseClient } from "../client";
import { InvalidArgument } from "../errors";
import * as express from "../express/exchange";
import * as fastify from "../fastify/exchange";
import type { Hold } from "../hold";
import { admit, begin } from "../http/node";
import type { Exchange } from "../http/node";
import { OPTIONS } from "../http/options";
import type { IdempotencyOptions } from "../http/options";
import { Policy } from "../http/policy";
import type { Run } from "../http/run";
import { Client } from "../index";

export type { IdempotencyOptions, ResponseHead } from "../http/options";

/** The callbacks are given the request of Express or Fastify, as `@Req()` has it. */
export interface NestOptions<Request> extends IdempotencyOptions<Request> {
  /** The token under which a module provides the client. Default: the class `Client`. */
  inject?: InjectionToken | undefined;
}

type Method = (this: unknown, ...args: unknown[]) => unknown;

/** Takes a request's key, however often it is called. Gives nothing if the request has been answered instead. */
type Take = () => Promise<Run | undefined>;

/** Where the wrapper's argument goes, after any that a method has. */
const SLOT = 32;

const takes = new WeakMap<object, Take>();
const TakeArgument = createParamDecorator(
  (_, context: ExecutionContext) => takes.get(context.getArgByIndex(0)) ?? null,
);
const holds = new WeakMap<object, Hold>();

/** The hold on a request's idempotency key, if it has one. */
export function holdOf(request: object): Hold | undefined {
  return holds.get(request);
}

/**
 * Runs a controller's method once for each `Idempotency-Key`, and replays its response to retries.
 *
 * The key is taken after guards and pipes. The method is not interrupted when its client disconnects.
 */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- As NestJS itself gives a request.
export function Idempotent<Request = any>(options: NestOptions<Request>): MethodDecorator {
  const { inject = Client, ...rest } = checkOptions(options, { ...OPTIONS, inject: () => options.inject });
  const Interceptor = interceptorWith(rest);
  Inject(inject)(Interceptor, undefined, 0);
  Injectable()(Interceptor);
  return (target, name, descriptor) => {
    const described = descriptor as unknown as { value: Method };
    described.value = wrapped(described.value);
    TakeArgument()(target, name, SLOT);
    UseInterceptors(Interceptor)(target, name, descriptor);
  };
}

/** Each application that is made from the controller has its own instance, with its own client. */
function interceptorWith(options: object): new (client: BaseClient) => NestInterceptor {
  return class IdempotentInterceptor {
    readonly #policy: Policy;

    constructor(client: BaseClient) {
      this.#policy = new Policy(client, options);
    }

    async intercept(context: ExecutionContext, next: CallHandler): Promise<Observable<unknown>> {
      if (context.getType() !== "http")
        throw new TypeError("@Idempotent is only for the methods of HTTP controllers");
      const [request, response] = context.getArgs<[object, object]>();
      // An interceptor further out may be trying the request again.
      if (takes.has(request)) return next.handle();
      const exchange = exchangeOf(request, response);
      const admitted = await admit(this.#policy, exchange);
      if (!admitted) return next.handle();

      let taking: ReturnType<Take> | undefined;
      let run: Run | undefined;
      let isAnswered = false;
      const take: Take = async () => {
        run = await begin(this.#policy, exchange, admitted);
        if (run) holds.set(request, run.hold);
        else isAnswered = mute(response, exchange.outgoing);
        return run;
      };
      takes.set(request, () => (taking ??= take()));
      return next.handle().pipe(
        catchError((error: unknown) => {
          if (isAnswered) return of(undefined);
          run?.raised(error);
          throw error;
        }),
      );
    }
  };
}

function exchangeOf(request: object, response: object): Exchange {
  return "hijack" in response
    ? fastify.exchangeOf(request as FastifyRequest, response as FastifyReply)
    : express.exchangeOf(request as express.Request, response as ServerResponse);
}

function wrapped(method: Method): Method {
  function wrapper(this: unknown, ...given: unknown[]): unknown {
    // Other code is calling it.
    if (given.length <= SLOT) return method.apply(this, given);
    const [args, take] = [given.slice(0, SLOT), given[SLOT]];
    if (take === null) return method.apply(this, args);
    if (typeof take !== "function") {
      throw new InvalidArgument(
        "a pipe has changed the argument of @Idempotent; have it pass over those of type custom",
      );
    }
    return (take as Take)().then((run) => {
      // This unwinds any interceptor inside ours, such as one that has opened a transaction.
      if (!run) throw new Error("the request has been answered for its idempotency key");
      const result = run.call(async () => await method.apply(this, args));
      const ended = (): void => {
        run.handler = undefined;
        run.handlerEnded();
      };
      run.handler = result.then(ended, ended);
      return result;
    });
  }
  // The decorators below this one have left their metadata on the method itself.
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return Object.defineProperty(wrapper, "name", { value: method.name });
}

/** The answer has been sent, but the interceptors further out must end, and NestJS then sends their result. */
function mute(response: object, outgoing: ServerResponse): true {
  for (const name of ["setHeader", "removeHeader", "writeHead", "write", "end"]) {
    Object.assign(outgoing, { [name]: () => outgoing });
  }
  Object.assign(response, { send: () => response });
  return true;
}
