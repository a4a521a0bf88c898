// One listener on a signal serves all its calls. Node warns of a leak at eleven, and a shutdown signal has more.

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

function notify(this: AbortSignal): void {
  for (const listener of listeners.get(this) ?? []) listener();
}

/** Calls `listener` when the signal aborts, unless the function that this returns has been called. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const all = listeners.get(signal) ?? new Set();
  if (all.size === 0) signal.addEventListener("abort", notify);
  listeners.set(signal, all.add(listener));
  return () => {
    if (all.delete(listener) && all.size === 0) signal.removeEventListener("abort", notify);
  };
}
