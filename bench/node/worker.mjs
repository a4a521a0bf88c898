// The Node worker of the benchmarks; see bench/README.md.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { subjects } from "./subjects.mjs";

const [subject, url, poll] = process.argv.slice(2);
const open = (options) => subjects[subject]({ url, poll: Number(poll), ...options });
const withLock = await open();

const now = () => (performance.timeOrigin + performance.now()) * 1000;
const sharedClock = () => Number(process.hrtime.bigint() / 1000n);
const say = (...numbers) => console.log(numbers.flat(2).map(Math.round).join(" "));
const inParallel = (count, task) => Promise.all(Array.from({ length: count }, (_, index) => task(index)));

const holders = [];

const work = {
  async pairs(tasks, ms) {
    const [started, end] = [now(), performance.now() + Number(ms)];
    let count = 0;
    await inParallel(Number(tasks), async (task) => {
      for (const name = `pair:${process.pid}:${task}`; performance.now() < end; count++) await withLock(name);
    });
    say(count, now() - started);
  },

  async hot(name, tasks, ms) {
    const started = now();
    const waits = await inParallel(Number(tasks), async () => {
      const own = [];
      for (let asked = now(); asked - started < ms * 1000; asked = now()) {
        await withLock(name, () => {
          own.push(now() - asked);
          return sleep(1);
        });
      }
      return own;
    });
    say(
      now() - started,
      waits.map((own) => own.length),
      waits,
    );
  },

  async turn(name, ms) {
    let releasedAt;
    await withLock(name, async () => {
      say(sharedClock());
      await sleep(Number(ms));
      releasedAt = sharedClock();
    });
    say(releasedAt);
  },

  async hold(count, timeout) {
    const [withRenewedLock, started] = [await open({ timeout: Number(timeout) }), now()];
    let next = 0;
    await inParallel(256, async () => {
      while (next < count) {
        await new Promise((entered) => {
          const holder = {};
          const body = () =>
            new Promise((leave) => {
              holder.leave = leave;
              entered();
            });
          holder.isKept = withRenewedLock(`held:${next++}`, body).then(
            () => true,
            () => false,
          );
          holders.push(holder);
        });
      }
    });
    say(now() - started);
  },

  async free() {
    let kept = 0;
    await inParallel(256, async () => {
      for (let holder; (holder = holders.pop()); ) {
        holder.leave();
        if (await holder.isKept) kept++;
      }
    });
    say(kept);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...words] = line.split(" ");
  await work[name](...words);
}
process.exit(0);
