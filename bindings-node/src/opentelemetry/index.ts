// The entry `watchlock/opentelemetry`: spans and metrics. It needs the package `@opentelemetry/api`.

import { metrics, trace } from "@opentelemetry/api";
import type { MeterProvider, TracerProvider } from "@opentelemetry/api";

import { checkOptions, refuse } from "../arguments";
import type { Check } from "../arguments";
import { checkClient } from "../client";
import type { BaseClient } from "../client";
import { Recorder } from "./recorder";

/** Where spans and metrics go. */
export interface InstrumentOptions {
  /** Default: the global one. */
  tracerProvider?: TracerProvider | undefined;
  /** Default: the global one, which may be set later. */
  meterProvider?: MeterProvider | undefined;
}

const having =
  <T>(method: string): Check<T> =>
  (name, value) =>
    method in Object(value) ? (value as T) : refuse(name, value, `an object with ${method}`);

const OPTIONS = {
  tracerProvider: having<TracerProvider>("getTracer"),
  meterProvider: having<MeterProvider>("getMeter"),
};

/**
 * Makes `client` record a span for each wait and each hold, under the caller's own span, and metrics. Gives `client`.
 *
 * It covers the calls that begin from now on. Doing it again replaces the providers.
 */
export function instrument<Client extends BaseClient>(client: Client, options?: InstrumentOptions): Client {
  checkClient(client);
  const { tracerProvider = trace, meterProvider } = checkOptions(options, OPTIONS);
  const tracer = tracerProvider.getTracer("watchlock");
  client.observeWith(
    (state) => new Recorder(state, tracer, () => meterProvider ?? metrics.getMeterProvider()),
  );
  return client;
}
