//! One trace follows a message wherever it goes.

use std::time::Duration;

use leveret::jobs::Failure;
use leveret::{Backoff, Message, Result};
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

use crate::basics::rig::{Rig, next};
use crate::support::{eventually_eq, python_with_pika};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

struct Traces(InMemorySpanExporter, #[expect(dead_code)] DefaultGuard);

impl Traces {
    fn listen() -> Self {
        opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        Self(exporter, tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)))
    }

    fn named(&self, start: &str) -> Vec<SpanData> {
        let mut spans = self.0.get_finished_spans().unwrap();
        spans.retain(|span| span.name.starts_with(start));
        spans
    }

    fn trace_of(&self, start: &str) -> String {
        self.named(start)[0].span_context.trace_id().to_string()
    }
}

fn attribute(span: &SpanData, name: &str) -> String {
    span.attributes.iter().find(|it| it.key.as_str() == name).expect(name).value.to_string()
}

#[tokio::test]
async fn a_publish_and_its_consumer_share_a_trace_by_the_conventions() -> Result<()> {
    let (rig, traces) = (Rig::new().await, Traces::listen());
    let events = rig.client.exchange("amq.topic").await?;
    let queue = rig.queue(leveret::QueueSpec::named("audit").bind("amq.topic", "order.*")).await;
    let message = Message::text("SECRET").message_id("m1").correlation_id("c1");
    events.publish("order.paid", message).instrument(info_span!("checkout")).await?;
    events.publish("nowhere", "SECRET").await.unwrap_err();
    let delivery = next(&mut queue.consume().await?).await;
    delivery.span("audit").in_scope(|| ());

    let (send, process) = (&traces.named("send")[0], &traces.named("process")[0]);
    assert_eq!((&*send.name, &send.span_kind), ("send amq.topic:order.paid", &SpanKind::Producer));
    assert_eq!(process.name, "process amq.topic:order.paid:audit");
    assert_eq!(process.span_kind, SpanKind::Consumer);
    assert_eq!(send.parent_span_id, traces.named("checkout")[0].span_context.span_id());
    assert_eq!(process.parent_span_id, send.span_context.span_id());
    assert!(delivery.header_text("traceparent").unwrap().contains(&traces.trace_of("checkout")));
    for span in [send, process] {
        let names =
            ["system", "rabbitmq.destination.routing_key", "message.id", "message.conversation_id"];
        let values = names.map(|name| attribute(span, &format!("messaging.{name}")));
        assert_eq!(values, ["rabbitmq", "order.paid", "m1", "c1"]);
    }
    let failed = &traces.named("send amq.topic:nowhere")[0];
    assert_eq!(
        (attribute(failed, "error.type"), &failed.status),
        ("Unroutable".into(), &Status::error(""))
    );
    assert!(!format!("{:?}", traces.named("")).contains("SECRET"));
    Ok(())
}

#[tokio::test]
async fn pikas_context_is_continued_the_users_header_wins_and_a_malformed_one_is_ignored()
-> Result<()> {
    const SEND: &str = "import pika, sys
channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()
channel.confirm_delivery()
channel.basic_publish('', 'q', b'', pika.BasicProperties(headers={'traceparent': sys.argv[2]}))";
    let (rig, traces) = (Rig::new().await, Traces::listen());
    let queue = rig.queue("q").await;
    python_with_pika(SEND, &[&rig.vhost.url(), PARENT]).await;
    for header in [PARENT, "nonsense"] {
        let message = Message::text("").header("traceparent", header);
        queue.publish(message).instrument(info_span!("other")).await?;
    }
    let mut consumer = queue.consume().await?;
    for (index, header) in [PARENT, PARENT, "nonsense"].into_iter().enumerate() {
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.header_text("traceparent").unwrap(), header);
        delivery.span("q").in_scope(|| ());
        let trace = traces.named("process q")[index].span_context.trace_id().to_string();
        assert_eq!(trace == TRACE, header == PARENT);
    }
    Ok(())
}

#[tokio::test]
async fn one_trace_has_a_delay_each_retry_the_dead_letter_and_its_revival() -> Result<()> {
    let (rig, traces, pause) = (Rig::new().await, Traces::listen(), Duration::from_millis(50));
    let queue = rig.queue("jobs").await;
    queue.publish_after(pause, "doomed").instrument(info_span!("checkout")).await?;
    let worker = queue.worker().max_attempts(2).backoff(Backoff::new(pause, pause));
    let run = worker.run(|_| async { Err::<(), _>(Failure::from("no")) });
    tokio::spawn(run.instrument(info_span!("service")));

    eventually_eq("a dead letter", 1, async || traces.named("send jobs.dead").len()).await;
    assert_eq!(rig.client.revive("jobs.dead").await?, 1);
    eventually_eq("four attempts", 4, async || traces.named("process").len()).await;

    let sends = traces.named("send jobs").into_iter().chain(traces.named("send leveret.v1.delay"));
    let spans: Vec<_> =
        sends.filter(|it| !it.name.contains(".notes")).chain(traces.named("process")).collect();
    assert!(spans.iter().any(|span| span.name == "send jobs"), "no revival");
    for span in spans {
        assert_eq!(
            span.span_context.trace_id().to_string(),
            traces.trace_of("checkout"),
            "{}",
            span.name
        );
        assert_eq!(
            matches!(span.status, Status::Error { .. }),
            span.span_kind == SpanKind::Consumer
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_reply_continues_its_requests_trace() -> Result<()> {
    let (rig, traces) = (Rig::new().await, Traces::listen());
    let queue = rig.queue("echo").await;
    let mut requests = queue.consume().await?;
    let serve = async { rig.client.reply(&next(&mut requests).await, "pong").await };
    let ask = queue.request("ping", Duration::from_secs(30)).instrument(info_span!("caller"));
    let (reply, ()) = tokio::try_join!(ask, serve)?;
    assert!(reply.header_text("traceparent").unwrap().contains(&traces.trace_of("caller")));
    let send = traces.named("send").into_iter().find(|span| span.name == "send").unwrap();
    assert_eq!(send.span_context.trace_id().to_string(), traces.trace_of("caller"));
    Ok(())
}
