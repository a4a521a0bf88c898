// The entry `watchlock`: the native build.

import { COMMON_OPTIONS, callback, checkOptions, duration, refuse } from "./arguments";
import { BaseClient } from "./client";
import { builds } from "./core-rules";
import { settingsLike } from "./existing";
import type { RulesClass } from "./http/rules";
import { loadAddon } from "./native/addon";
import { openDriver } from "./native/driver";
import { ClientState } from "./client-state";
import { Testing } from "./testing";
import type { CommonOptions } from "./types";

export * from "./api";
export type { Testing };

/** A password, or one with its user. Without a user, the URL's is taken, or else the default user. */
export type Credentials = string | { username?: string | undefined; password: string };

/** A client's options. Durations are milliseconds. */
export interface ClientOptions extends CommonOptions {
  /** Gives a password that rotates. Called at first use and then in the background, never during a reconnect. */
  credentials?: (() => Credentials | PromiseLike<Credentials>) | undefined;
  /** How often `credentials` is called. Default 60,000. */
  credentialsRefresh?: number | undefined;
}

builds.native = (rule) => loadAddon().applyRule(rule);

const CLIENT_OPTIONS = { ...COMMON_OPTIONS, credentials: callback, credentialsRefresh: duration };

/**
 * A client of one Redis server, Cluster or Sentinel group. Its watchdog has a thread of its own, so a blocked
 * event loop costs it no lock. It keeps the process alive only while a call is waiting.
 */
export class Client extends BaseClient {
  /** What a unit test can make happen on `memory://`. */
  readonly testing: Testing;

  /** Checks the URL and the options, throwing `InvalidArgument`. No I/O is done until the first call. */
  constructor(url: string, options?: ClientOptions) {
    if (typeof url !== "string") refuse("url", url, "a string");
    const { onEvent, credentials, ...settings } = checkOptions(options, CLIENT_OPTIONS);
    const state = new ClientState((wake) => openDriver(url, settings, credentials, wake), onEvent);
    super(state);
    this.testing = new Testing(state);
  }

  /**
   * A client with the address, login, database, TLS settings and `keyPrefix` of an ioredis or node-redis client, or of
   * the options for one. That is only read, not used. `options.prefix` goes after its `keyPrefix`. A setting that
   * cannot be carried over throws `InvalidArgument`.
   */
  static from(source: object, options?: ClientOptions): Client {
    const [url, merged] = settingsLike(source, checkOptions(options, CLIENT_OPTIONS));
    return new Client(url, merged as ClientOptions);
  }

  /** @internal */
  override nativeRules(): RulesClass {
    return loadAddon().Rules;
  }
}
