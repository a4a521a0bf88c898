"""Lock metrics in OpenTelemetry. Run alone, it takes a lock and prints them."""

import os

from opentelemetry.metrics import Meter, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader

import watchlock


def instrumented_client(url: str, meter: Meter) -> watchlock.Client:
    # Lock names are left out: one series for each order or account would be too many.
    waited = meter.create_histogram("watchlock.wait.duration", unit="s")
    held = meter.create_histogram("watchlock.hold.duration", unit="s")
    lost = meter.create_counter("watchlock.lost")

    def record(event: watchlock.Event) -> None:
        if event.waited is not None:
            waited.record(event.waited)
        elif event.held is not None:
            held.record(event.held)
        elif event.reason is not None:
            lost.add(1, {"reason": event.reason})

    client = watchlock.Client(url, on_event=record)
    meter.create_observable_gauge("watchlock.held", [lambda _: [Observation(client.stats().held)]])
    return client


if __name__ == "__main__":
    provider = MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())])
    url = os.environ.get("WATCHLOCK_URL", "redis://127.0.0.1:6379")
    with instrumented_client(url, provider.get_meter("watchlock")) as client, client.lock("report"):
        pass
