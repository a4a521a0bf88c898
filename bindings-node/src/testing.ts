// What a unit test can make happen on a `memory://` server.

import { duration, flag, text } from "./arguments";
import type { ClientState } from "./client-state";
import { checked } from "./driver";
import type { NativeClient } from "./native/addon";

/** A loss may reach any client of the server, whichever of them caused it. */
const clients = new Set<WeakRef<ClientState>>();
const collected = new FinalizationRegistry<WeakRef<ClientState>>((client) => clients.delete(client));

/**
 * Makes things happen on a `memory://` server, for all the clients that share it. With any other URL each method
 * throws `InvalidArgument`.
 */
export class Testing {
  readonly #native: NativeClient;

  /** @internal */
  constructor(client: ClientState<NativeClient>) {
    this.#native = client.driver;
    const reference = new WeakRef(client);
    clients.add(reference);
    collected.register(client, reference);
  }

  /**
   * Makes a name busy for every primitive, `once` included, as if another process held it, until `release`.
   * Throws `InvalidArgument` if it is held already.
   */
  hold(name: string): void {
    checked(() => this.#native.holdName(text("name", name)));
  }

  /** Ends what `hold` began, and lets waiters in. A name that `hold` does not have is left as it is. */
  release(name: string): void {
    checked(() => this.#native.releaseName(text("name", name)));
  }

  /**
   * Moves time ahead by this many milliseconds, up to 366 days, without sleeping. Leases, waits and `keep` end, and
   * the watchdog renews what it holds. The signals of lost holds have aborted when this returns.
   */
  advance(milliseconds: number): void {
    checked(() => this.#native.advance(duration("duration", milliseconds)));
    signalLosses();
  }

  /** Takes a name or a running `once` key from its holders, whose signals have aborted when this returns. */
  lose(name: string): void {
    checked(() => this.#native.lose(text("name", name)));
    signalLosses();
  }

  /** Begins or ends an outage, in which every request is refused and leases run on. */
  setOutage(isDown: boolean): void {
    checked(() => this.#native.setOutage(flag("isDown", isDown)));
  }
}

function signalLosses(): void {
  for (const client of clients) client.deref()?.checkAll();
}
