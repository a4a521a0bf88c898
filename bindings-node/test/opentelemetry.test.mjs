// Spans and metrics, as the SDK's in-memory exporters get them.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { SpanStatusCode, metrics, trace } from "@opentelemetry/api";
import * as sdkMetrics from "@opentelemetry/sdk-metrics";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { Client } from "watchlock";
import { instrument } from "watchlock/opentelemetry";

import { BUILDS, eventually, runModule, startRedis, unique, watchWarnings } from "./support.mjs";

const { url } = await startRedis();
const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();

/** Runs `body` as a request, and gives the spans that are directly under that. */
function spansUnder(body) {
  return trace.getTracer("test").startActiveSpan("request", async (request) => {
    await body();
    request.end();
    const { spanId } = request.spanContext();
    return exporter.getFinishedSpans().filter((span) => span.parentSpanContext?.spanId === spanId);
  });
}

/** With a "!" for an error. */
const outcomesOf = async (body) =>
  (await spansUnder(body)).map(
    ({ attributes, status }) =>
      attributes["watchlock.outcome"] + (status.code === SpanStatusCode.ERROR ? "!" : ""),
  );

for (const [build, makeClient] of Object.entries(BUILDS)) {
  describe(build, () => {
    function connect(t) {
      const client = instrument(makeClient(url));
      t.after(() => client.close({ grace: 0 }));
      return client;
    }

    test("requests that wait at once each have their wait and their hold under them", async (t) => {
      const [client, name] = [connect(t), unique()];
      async function request(label) {
        let token;
        const spans = await spansUnder(() =>
          client.lock(name, { label }).run((hold) => (token = hold.token)),
        );
        const common = {
          "watchlock.name": name,
          "watchlock.kind": "lock",
          "watchlock.label": label,
          "watchlock.token": token,
        };
        assert.deepEqual(
          spans.map((span) => [span.name, span.attributes]),
          [
            ["watchlock.wait", { ...common, "watchlock.outcome": "acquired" }],
            ["watchlock.hold", { ...common, "watchlock.outcome": "released" }],
          ],
        );
      }
      await Promise.all(["job 1", "job 2", "job 3"].map(request));
    });

    test("each way to end a wait or a hold has its outcome", async (t) => {
      const [client, name] = [connect(t), unique()];
      const outcomes = await outcomesOf(async () => {
        const hold = await client.lockAll([`${name}:2`, name]).acquire();
        const nested = await hold.reenter();
        await assert.rejects(nested.detach());
        await nested.release();
        await client.lock(name).tryAcquire();
        await assert.rejects(client.lock(name).acquire({ signal: AbortSignal.timeout(10) }));
        const adopted = await client.adopt(await hold.detach()).acquire();
        await client.lock(name).forceRelease();
        await assert.rejects(adopted.release());
      });
      assert.equal(outcomes.join(" "), "acquired acquired released busy cancelled detached acquired lost!");
      const { attributes } = exporter.getFinishedSpans().at(-2);
      const told = ["name", "kind", "reason"].map((key) => attributes[`watchlock.${key}`]);
      assert.deepEqual(told, [name, "adopted", "removed"]);
    });

    test("each way to end a once has its outcome", async (t) => {
      const [client, good, bad] = [connect(t), unique(), unique()];
      const outcomes = await outcomesOf(async () => {
        for (let round = 0; round < 2; round++) await client.once(good, () => 1);
        for (const options of [{ retryOn: () => true }, {}, {}]) {
          await assert.rejects(client.once(bad, () => assert.fail(), options));
        }
      });
      const expected = "acquired stored replayed acquired retryable acquired failed! outcome_unknown!";
      assert.equal(outcomes.join(" "), expected);
    });
  });
}

test("metrics go to an SDK that starts later, with no series for a name or a label", async () => {
  const client = instrument(new Client(`memory://${unique()}`));
  await client.lock("early").run(() => {});
  const exporter = new sdkMetrics.InMemoryMetricExporter(sdkMetrics.AggregationTemporality.CUMULATIVE);
  const provider = new sdkMetrics.MeterProvider({
    readers: [new sdkMetrics.PeriodicExportingMetricReader({ exporter })],
  });
  metrics.setGlobalMeterProvider(provider);
  async function series(name) {
    await provider.forceFlush();
    const all = exporter.getMetrics().at(-1).scopeMetrics[0].metrics;
    const points = all.find((metric) => metric.descriptor.name === `watchlock.${name}`)?.dataPoints;
    return points?.map(({ attributes, value }) =>
      [...Object.values(attributes), value.count ?? value].join(" "),
    );
  }

  const holds = await Promise.all(
    [0, 1, 2, 3, 4].map((each) => client.lock(`order:${each}`, { label: `job ${each}` }).acquire()),
  );
  await holds[0].release();
  await client.lock("order:1").tryAcquire();
  client.testing.lose("order:1");
  assert.deepEqual(await eventually(() => series("lost")), ["removed 1"]);
  assert.deepEqual(await series("wait.duration"), ["lock acquired 5", "lock busy 1"]);
  assert.deepEqual(await series("hold.duration"), ["lock released 1"]);
  assert.deepEqual([await series("wait.active"), await series("hold.active")], [["lock 0"], ["lock 4"]]);
  await provider.shutdown();
});

test("a span processor that throws fails no call", async (t) => {
  const warnings = watchWarnings(t);
  for (const method of ["onStart", "onEnd"]) {
    const processor = { onStart() {}, onEnd() {}, [method]: () => assert.fail(method) };
    const tracerProvider = new NodeTracerProvider({ spanProcessors: [processor] });
    const client = instrument(new Client(`memory://${unique()}`), { tracerProvider });
    assert.equal(await client.once("k", () => 1), 1);
    await eventually(() => warnings.includes(`OpenTelemetry failed: ${method}`));
  }
});

test("OpenTelemetry is not loaded unasked, and bad arguments are refused", async () => {
  const program = `import "watchlock"; import "watchlock/wasm"; import { createRequire } from "node:module";
    console.log(Object.keys(createRequire(process.cwd()).cache).join());`;
  const loaded = await runModule(program);
  assert(loaded.includes("client-state") && !loaded.includes("opentelemetry"), loaded);
  assert.throws(() => instrument(url), { code: "INVALID_ARGUMENT" });
  assert.throws(() => instrument(new Client(url), { tracerProvider: 1 }), /tracerProvider/);
});

test("holds that are left to expire do not pile up as active", async () => {
  const program = `import { Client } from "watchlock"; import { instrument } from "watchlock/opentelemetry";
    import { setTimeout as sleep } from "node:timers/promises";
    import { setFlagsFromString } from "node:v8"; import { runInNewContext } from "node:vm";
    setFlagsFromString("--expose-gc");
    const counts = {};
    const make = (name) => ({ record() {}, add: (more) => (counts[name] = (counts[name] ?? 0) + more) });
    const getMeter = () => ({ createHistogram: make, createCounter: make, createUpDownCounter: make });
    const client = instrument(new Client("memory://left"), { meterProvider: { getMeter } });
    const [kept] = [await client.lock("kept").acquire()];
    await client.lock("cart", { owner: "order", lease: 60_000 }).acquire().then(() => {});
    for (let tries = 0; tries < 500 && counts["watchlock.hold.active"] > 1; tries++) {
      await sleep(20);
      runInNewContext("gc")();
    }
    console.log(counts["watchlock.hold.active"], kept.held);`;
  assert.equal((await runModule(program)).trim(), "1 true");
});
