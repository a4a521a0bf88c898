/** Smaller differences between the two clocks are rounding. */
const STEP_MS = 50;

let skew: number | undefined;
let suspended = 0;

/**
 * Monotonic milliseconds that include the time for which the machine was suspended, as leases in Redis do.
 *
 * `performance.now()` leaves that out, so each leap of the wall clock ahead of it is added. A wall clock that is
 * set forward can then only end a hold early.
 */
export const clock = {
  now(): number {
    // In this order, a pause between the two readings looks like a step back, which is not counted...
    const wall = Date.now();
    const monotonic = performance.now();
    const leap = wall - monotonic - (skew ??= wall - monotonic);
    // ...nor remembered, unless a second look at the wall clock confirms it.
    if (Math.abs(leap) > STEP_MS && (leap > 0 || Date.now() - wall < STEP_MS / 2)) {
      skew += leap;
      suspended += Math.max(leap, 0);
    }
    return monotonic + suspended;
  },
};
