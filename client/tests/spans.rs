//! The spans of waits and holds, as the OpenTelemetry SDK's in-memory exporter gets them.

#![cfg(feature = "memory")]

use std::time::Duration;

use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing::instrument::WithSubscriber;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;
use watchlock::{Client, Error};

/// Runs `work` as a request, and gives the spans that are directly under that.
async fn spans_under(work: impl Future<Output = Result<(), Error>>) -> Result<Vec<SpanData>, Error> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let request = async { work.instrument(info_span!("request")).await };
    request.with_subscriber(tracing_subscriber::registry().with(layer)).await?;
    let mut spans = exporter.get_finished_spans().unwrap();
    let request = spans.pop().unwrap();
    assert_eq!(request.name, "request");
    spans.retain(|span| span.parent_span_id == request.span_context.span_id());
    Ok(spans)
}

fn attribute(span: &SpanData, name: &str) -> String {
    let found = span.attributes.iter().find(|each| each.key.as_str() == format!("watchlock.{name}"));
    found.map_or(String::new(), |each| each.value.to_string())
}

/// With a "!" for an error.
fn outcomes(spans: &[SpanData]) -> String {
    let outcome = |span| attribute(span, "outcome") + if span.status == Status::Unset { "" } else { "!" };
    spans.iter().map(outcome).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_trace_shows_the_wait_and_the_hold_under_the_request() -> Result<(), Error> {
    let (lock, mut kept) = (Client::new("memory://trace")?.lock("a").label("job 1"), None);
    let spans =
        spans_under(async { lock.run(async |hold| hold).await.map(|hold| kept = Some(hold)) }).await?;
    let token = kept.unwrap().token().to_string();
    assert_eq!(
        spans.iter().map(|span| &*span.name).collect::<Vec<_>>(),
        ["watchlock.wait", "watchlock.hold"]
    );
    for span in &spans {
        let told = ["name", "kind", "label", "token"].map(|name| attribute(span, name));
        assert_eq!(told, ["a", "lock", "job 1", &token]);
    }
    assert_eq!(outcomes(&spans), "acquired released");
    Ok(())
}

#[tokio::test]
async fn each_way_to_end_a_wait_or_a_hold_has_its_outcome() -> Result<(), Error> {
    let client = Client::new("memory://outcomes")?;
    let spans = spans_under(async {
        let lock = client.lock("a");
        let hold = lock.acquire().await?;
        assert!(lock.try_acquire().await?.is_none());
        assert!(tokio::time::timeout(Duration::from_millis(1), lock.acquire()).await.is_err());
        let adopted = client.adopt(hold.detach(None).await?).acquire().await?;
        client.testing()?.lose("a")?;
        drop(adopted);
        Ok(())
    });
    let spans = spans.await?;
    assert_eq!(outcomes(&spans), "acquired busy cancelled detached acquired lost!");
    assert_eq!(["kind", "reason"].map(|name| attribute(&spans[5], name)), ["adopted", "removed"]);
    Ok(())
}

#[tokio::test]
async fn each_way_to_end_a_once_has_its_outcome() -> Result<(), Error> {
    let client = Client::new("memory://once outcomes")?;
    let fail = async |_| Err::<(), _>(Error::released());
    let spans = spans_under(async {
        for _ in 0..2 {
            client.once("good").run(async |_| Ok::<_, Error>(())).await?;
        }
        for is_retryable in [true, false, false] {
            assert!(client.once("bad").retry_on(|_: &Error| is_retryable).run(fail).await.is_err());
        }
        Ok(())
    });
    let expected = "acquired stored replayed acquired retryable acquired failed! outcome_unknown!";
    assert_eq!(outcomes(&spans.await?), expected);
    Ok(())
}
