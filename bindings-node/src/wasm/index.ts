// The entry `watchlock/wasm`: the WebAssembly build.

import { COMMON_OPTIONS, checkOptions, text } from "../arguments";
import { BaseClient } from "../client";
import { builds } from "../core-rules";
import { InvalidArgument } from "../errors";
import { ClientState } from "../client-state";
import type { CommonOptions } from "../types";
import { WasmDriver, applyRuleInModule } from "./driver";
import { fromIoredis } from "./ioredis";
import type { IoredisClient } from "./ioredis";
import { fromNodeRedis } from "./node-redis";
import type { NodeRedisClient } from "./node-redis";
import type { Transport } from "./transport";

export * from "../api";
export type * from "./transport";
export type { IoredisClient, NodeRedisClient };

/** A client's options. Passwords and TLS are the Redis client's business. */
export type ClientOptions = CommonOptions;

builds.wasm = applyRuleInModule;

const collected = new FinalizationRegistry<WasmDriver>((driver) => driver.closeWhenUnused());

/**
 * A client that reaches Redis through the host. Its watchdog runs on the event loop, so a loop that is blocked
 * for most of a watchdog timeout loses its locks; `held` and `check()` say so at once.
 */
export class Client extends BaseClient {
  /**
   * `redis` is an ioredis or node-redis client, single or Cluster, or a `Transport`. watchlock opens connections
   * of its own with that client's settings, at the first call, and `close` closes only those.
   */
  constructor(redis: IoredisClient | NodeRedisClient | Transport, options?: ClientOptions) {
    const transport = transportOf(redis);
    const { onEvent, ...settings } = checkOptions(options, COMMON_OPTIONS);
    settings.prefix = text("the transport's prefix", transport.prefix ?? "") + (settings.prefix ?? "");
    const state = new ClientState((wake) => new WasmDriver(transport, settings, wake), onEvent);
    super(state);
    collected.register(state, state.driver);
  }
}

function transportOf(redis: unknown): Transport {
  const given = Object(redis) as Record<string, unknown>;
  if (typeof given.duplicate !== "function") {
    if (typeof given.connect === "function") return redis as Transport;
  } else if ("isCluster" in given) {
    return fromIoredis(redis as IoredisClient);
  } else if ("masters" in given || typeof given.unref === "function") {
    return fromNodeRedis(redis as NodeRedisClient);
  }
  // The value is not shown, as a URL may hold a password.
  throw new InvalidArgument(
    `redis (of type ${typeof redis}) must be an ioredis or node-redis client, single or Cluster, or a Transport; ` +
      'for a URL, memory:// included, import "watchlock" instead',
  );
}
