// Notices the holds that are garbage-collected unreleased.

import { timers } from "./runtime";

/** Watching an object is costly, and most holds have been released by then. */
const WATCH_AFTER_MS = 100;

/** One client's holds that no scope will release. It reports only while it is itself reachable. */
export class DropWatch<Key extends { readonly id: number }> {
  readonly #unwatched = new Map<number, [Key, object]>();
  readonly #registry: FinalizationRegistry<Key>;
  #isDue = false;

  constructor(onDropped: (key: Key) => void) {
    this.#registry = new FinalizationRegistry(onDropped);
  }

  /** `key` must not refer to `hold`. */
  add(key: Key, hold: object): void {
    this.#unwatched.set(key.id, [key, hold]);
    if (this.#isDue) return;
    this.#isDue = true;
    timers.setTimeout(this.#watchAll, WATCH_AFTER_MS).unref();
  }

  remove(key: Key): void {
    if (!this.#unwatched.delete(key.id)) this.#registry.unregister(key);
  }

  readonly #watchAll = (): void => {
    for (const [key, hold] of this.#unwatched.values()) this.#registry.register(hold, key, key);
    this.#unwatched.clear();
    this.#isDue = false;
  };
}
