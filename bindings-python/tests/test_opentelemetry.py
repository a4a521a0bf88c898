"""Spans and metrics, as the SDK's in-memory exporters get them."""

import asyncio
import subprocess
from unittest.mock import Mock

import pytest
from flask import Flask
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import watchlock
import watchlock.aio
from watchlock.opentelemetry import instrument
from watchlock.wsgi import IdempotencyMiddleware


class Sdk:
    def __init__(self, url):
        self.url, self.exporter, self.reader = url, InMemorySpanExporter(), InMemoryMetricReader()
        self.tracing = TracerProvider(shutdown_on_exit=False)
        self.tracing.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.metering = MeterProvider([self.reader], shutdown_on_exit=False)
        self.request = self.tracing.get_tracer("test").start_as_current_span

    def client(self, api=watchlock):
        providers = {"tracer_provider": self.tracing, "meter_provider": self.metering}
        return instrument(api.Client(self.url), **providers)

    def under(self, request):
        spans = self.exporter.get_finished_spans()
        return [span for span in spans if span.parent == request.get_span_context()]

    def outcomes(self):
        """Of the spans since the last call, with a "!" for an error."""
        spans = self.exporter.get_finished_spans()
        self.exporter.clear()
        return [s.attributes["watchlock.outcome"] + "!" * (not s.status.is_ok) for s in spans]

    def series(self, name):
        (resource,) = self.reader.get_metrics_data().resource_metrics
        (metric,) = [each for each in resource.scope_metrics[0].metrics if each.name == name]
        return {
            tuple(point.attributes.values()): getattr(point, "count", None) or point.value
            for point in metric.data.data_points
        }


@pytest.fixture
def sdk(name):
    return Sdk(f"memory://{name}")


def test_a_trace_shows_the_wait_and_the_hold_under_the_request(server, name):
    sdk = Sdk(server.url)
    with sdk.client() as client:
        client.lock(name, lease=0.2).acquire().detach(0.2)
        with sdk.request("pay") as request, client.lock(name, label="job 1") as hold:
            pass
    wait, held = sdk.under(request)
    common = {"name": name, "kind": "lock", "label": "job 1", "token": hold.token}
    for span, stage, outcome in [(wait, "wait", "acquired"), (held, "hold", "released")]:
        expected = {f"watchlock.{key}": it for key, it in {**common, "outcome": outcome}.items()}
        assert (span.name, dict(span.attributes)) == (f"watchlock.{stage}", expected)
    assert request.start_time <= wait.start_time < wait.end_time <= held.start_time


def test_tasks_that_wait_at_once_are_each_under_their_own_request(sdk):
    async def pay(client, label):
        with sdk.request("pay") as request:
            async with client.lock("a", label=label):
                await asyncio.sleep(0)
            await client.once("k", lambda _: 1, label=label)
        return request

    async def main():
        async with sdk.client(watchlock.aio) as client:
            return await asyncio.gather(*(pay(client, f"job {number}") for number in range(5)))

    requests = asyncio.run(main())
    assert sorted(len(sdk.under(request)) for request in requests) == [3, 3, 3, 3, 4]
    for number, request in enumerate(requests):
        assert {s.attributes["watchlock.label"] for s in sdk.under(request)} == {f"job {number}"}


def test_a_cancelled_wait_and_a_cancelled_run_end_their_spans(sdk):
    async def main():
        client, has_begun = sdk.client(watchlock.aio), asyncio.Event()

        async def hang(_):
            has_begun.set()
            await asyncio.Event().wait()

        client.testing.hold("a")
        waiter = asyncio.create_task(client.lock("a").acquire())
        runner = asyncio.create_task(client.once("k", hang))
        await has_begun.wait()
        for task in (waiter, runner):
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    assert sdk.outcomes() == ["acquired", "cancelled", "failed!"]


def test_each_way_to_end_has_its_outcome(sdk):
    client = sdk.client()
    with pytest.raises(watchlock.LockLost), client.lock("a"):
        assert client.semaphore("b", 1).acquire().detach()
        assert client.semaphore("b", 1).try_acquire() is None
        client.testing.lose("a")
    assert sdk.exporter.get_finished_spans()[-1].attributes["watchlock.reason"] == "removed"
    assert sdk.outcomes() == ["acquired", "acquired", "detached", "busy", "lost!"]

    for options in ({"retry_on": ZeroDivisionError}, {}):
        with pytest.raises(ZeroDivisionError):
            client.once("bad", lambda _: 1 / 0, **options)
    with pytest.raises(watchlock.OutcomeUnknown):
        client.once("bad", lambda _: 1)
    assert sdk.outcomes() == ["acquired", "retryable", "acquired", "failed!", "outcome_unknown!"]


def test_an_idempotent_request_is_a_once(sdk):
    app = Flask(__name__)
    app.post("/")(lambda: "paid")
    app.wsgi_app = IdempotencyMiddleware(app.wsgi_app, client=sdk.client(), scope=lambda _: "ada")
    for _ in range(2):
        assert app.test_client().post("/", headers={"Idempotency-Key": "k"}).text == "paid"
    assert sdk.outcomes() == ["acquired", "stored", "replayed"]


def test_metrics_have_no_series_for_a_name_or_a_label(sdk):
    client = sdk.client()
    holds = [client.lock(f"order:{each}", label=f"job {each}").acquire() for each in range(5)]
    holds[0].release()
    assert client.lock("order:1").try_acquire() is None
    client.testing.lose("order:1")
    assert sdk.series("watchlock.wait.duration") == {("lock", "acquired"): 5, ("lock", "busy"): 1}
    assert sdk.series("watchlock.hold.duration") == {("lock", "released"): 1}
    assert sdk.series("watchlock.wait.active") == {("lock",): 0}
    assert sdk.series("watchlock.hold.active") == {("lock",): 4}
    assert sdk.series("watchlock.lost") == {("removed",): 1}


def test_a_sampler_that_raises_fails_no_call(sdk, caplog):
    sdk.tracing.sampler = Mock(**{"should_sample.side_effect": ZeroDivisionError})
    assert sdk.client().once("k", lambda _: 1) == 1
    assert "OpenTelemetry failed" in caplog.text


def test_opentelemetry_is_not_imported_unasked(python):
    program = "import sys, watchlock.aio; print('opentelemetry' in sys.modules)"
    assert python("-c", program, stdout=subprocess.PIPE).communicate(timeout=60)[0] == "False\n"
    with pytest.raises(watchlock.InvalidArgument, match="must be a watchlock client"):
        instrument("redis://127.0.0.1")


def test_holds_that_are_left_to_expire_do_not_pile_up_as_active(sdk):
    client = sdk.client()
    for order in range(5):
        client.lock(f"cart:{order}", owner=f"order-{order}", lease=60).acquire()
    with client.lock("report"):
        assert sdk.series("watchlock.hold.active") == {("lock",): 1}
