// The metrics. Their attributes come from short fixed lists: a name or a label would make a series for each order.

import type { Counter, Histogram, MeterProvider, UpDownCounter } from "@opentelemetry/api";

import type { LockEvent } from "../types";

/** The SDK's own are meant for milliseconds. */
const SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800];

/** The metrics of waits, or of holds. */
export interface Stage {
  duration: Histogram;
  active: UpDownCounter;
}

export interface Instruments {
  provider: MeterProvider;
  wait: Stage;
  hold: Stage;
  events: Partial<Record<LockEvent["type"], Counter>>;
}

export function instrumentsOf(provider: MeterProvider): Instruments {
  const meter = provider.getMeter("watchlock");
  const stage = (name: string): Stage => ({
    duration: meter.createHistogram(`watchlock.${name}.duration`, {
      description: `How long each ${name} lasted`,
      unit: "s",
      advice: { explicitBucketBoundaries: SECONDS },
    }),
    active: meter.createUpDownCounter(`watchlock.${name}.active`, {
      description: `The ${name}s in progress`,
    }),
  });
  const counter = (name: string, description: string): Counter =>
    meter.createCounter(`watchlock.${name}`, { description });
  const events = {
    lost: counter("lost", "Holds that were lost"),
    renewal_failed: counter("renewal_failed", "Runs of failed renewals"),
    unstored: counter("unstored", "Results of once that were not stored"),
    restored: counter("restored", "Times that what Redis had forgotten was put back"),
    reconnected: counter("reconnected", "Connections that were replaced"),
  };
  return { provider, wait: stage("wait"), hold: stage("hold"), events };
}
