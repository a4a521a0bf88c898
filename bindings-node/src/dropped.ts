// Notices the holds that are garbage-collected unreleased.

import { timers } from "./runtime";

/** Watching an object is costly, and most holds have been released by then. */
const WATCH_AFTER_MS = 100;

type Notify = () => void;

const registry = new FinalizationRegistry<Notify>((notify) => notify());

/** One client's holds that no scope will release. */
export class DropWatch<Key extends { readonly id: number }> {
  readonly #unwatched = new Map<number, [Key, object]>();
  readonly #onDropped: (key: Key) => void;
  #isDue = false;

  constructor(onDropped: (key: Key) => void) {
    this.#onDropped = onDropped;
  }

  /** `key` must not refer to `hold`. */
  add(key: Key, hold: object): void {
    this.#unwatched.set(key.id, [key, hold]);
    if (this.#isDue) return;
    this.#isDue = true;
    timers.setTimeout(this.#watchAll, WATCH_AFTER_MS).unref();
  }

  remove(key: Key): void {
    if (!this.#unwatched.delete(key.id)) registry.unregister(key);
  }

  readonly #watchAll = (): void => {
    for (const [key, hold] of this.#unwatched.values()) {
      registry.register(hold, this.#onDropped.bind(undefined, key), key);
    }
    this.#unwatched.clear();
    this.#isDue = false;
  };
}
