//! Prints the spans that a lock adds to the trace of a request.

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tracing::{Instrument, Level, info_span};
use tracing_subscriber::{filter::Targets, prelude::*};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let exporter = InMemorySpanExporter::default(); // in production, OTLP
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("shop")))
        .with(Targets::new().with_default(Level::INFO).with_target("watchlock", Level::DEBUG))
        .init();

    let url = std::env::var("WATCHLOCK_URL").unwrap_or("redis://127.0.0.1:6379".into());
    let client = watchlock::Client::new(&url)?;
    let lock = client.lock("order:42").label("request 7");
    lock.run(async |_| {}).instrument(info_span!("POST /orders")).await?;
    client.close().await;

    let mut spans = exporter.get_finished_spans()?;
    let request = spans.pop().ok_or("no span")?;
    for span in spans.iter().filter(|span| span.parent_span_id == request.span_context.span_id()) {
        println!("{} > {}", request.name, span.name);
    }
    Ok(())
}
