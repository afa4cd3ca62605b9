//! Spans by OpenTelemetry's conventions for RabbitMQ, and their context in a message's headers.

use std::collections::HashMap;

use opentelemetry::trace::{TraceContextExt, TraceId};
use opentelemetry::{Context, global};
use tracing::Span;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Delivery;
use crate::config::Address;
use crate::error::Result;
use crate::wire::{Message, Properties, ShortStr};

impl Delivery {
    /// A span for processing this message, in the trace of its publisher. Needs the `otel` feature.
    ///
    /// ```no_run
    /// # use tracing::Instrument;
    /// # async fn handle(delivery: leveret::Delivery) {}
    /// # async fn example(delivery: leveret::Delivery) {
    /// let span = delivery.span("orders");
    /// handle(delivery).instrument(span).await;
    /// # }
    /// ```
    pub fn span(&self, queue: &str) -> Span {
        let span = tracing::info_span!("process", otel.name = Empty, otel.kind = Empty);
        self.adopt_span(&span, queue);
        span
    }

    /// Makes a span of your own what [`span`](Self::span) would be. It must not have been entered,
    /// and needs the fields `otel.name` and `otel.kind`, left [`Empty`].
    pub fn adopt_span(&self, span: &Span, queue: &str) {
        if span.is_disabled() {
            return;
        }
        let publisher = carried(self.properties());
        let link = publisher.span().span_context().clone();
        // This fails if no layer takes spans to OpenTelemetry.
        if span.set_parent(publisher).is_err() {
            return;
        }
        span.add_link(link);
        span.record("otel.kind", "consumer");
        let (exchange, key) = (self.exchange().to_string(), self.routing_key().to_string());
        let parts = [exchange.as_str(), &key, if key == queue { "" } else { queue }];
        describe(span, "process", &parts, self.properties());
    }

    /// Has `message` continue this delivery's trace, as a reply should, unless the current span
    /// already does.
    pub fn pass_trace_to(&self, message: Message) -> Message {
        match carried(self.properties()) {
            context if trace_of(&context).is_none_or(is_current) => message,
            context => carrying(message, &context),
        }
    }
}

/// Starts the span of a publish, and puts its context in the message.
pub fn start_send(
    exchange: &[u8],
    key: &[u8],
    message: Message,
    brokers: &[Address],
) -> (Span, Message) {
    let span = tracing::info_span!("send", otel.name = Empty, otel.kind = "producer");
    if span.is_disabled() {
        let current = Context::current();
        return (
            span,
            if current.has_active_span() { carrying(message, &current) } else { message },
        );
    }
    // A message that is sent on, such as a revived job, stays in its own trace.
    let earlier = carried(message.properties());
    let is_traced = trace_of(&earlier).is_some();
    if trace_of(&earlier).is_some_and(|trace| !is_current(trace)) {
        span.set_parent(earlier).ok();
    }
    let parts = [exchange, key].map(String::from_utf8_lossy);
    describe(&span, "send", &[&parts[0], &parts[1]], message.properties());
    if let [broker] = brokers {
        span.set_attribute("server.address", broker.host.clone());
        span.set_attribute("server.port", i64::from(broker.port()));
    }
    let message = if is_traced { message } else { carrying(message, &span.context()) };
    (span, message)
}

/// Only the error's kind is recorded, since its text may quote the message.
pub fn note_result<T>(span: &Span, result: &Result<T>) {
    if let Err(error) = result {
        span.set_attribute("error.type", format!("{:?}", error.kind()));
        span.set_status(opentelemetry::trace::Status::error(""));
    }
}

/// `parts` are the exchange, the routing key and, for a consumer, the queue.
fn describe(span: &Span, operation: &'static str, parts: &[&str], properties: &Properties) {
    let named: Vec<_> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
    let destination = if named.is_empty() { "amq.default".into() } else { named.join(":") };
    // A name that the broker made up is too rare for a span's name.
    let is_anonymous = parts[1..].iter().any(|part| part.starts_with("amq."));
    let name = if is_anonymous { operation.into() } else { format!("{operation} {destination}") };
    span.record("otel.name", name);
    span.set_attribute("messaging.system", "rabbitmq");
    span.set_attribute("messaging.operation.name", operation);
    span.set_attribute("messaging.operation.type", operation);
    span.set_attribute("messaging.destination.name", destination);
    let text = |text: Option<ShortStr<'_>>| text.unwrap_or_default().to_string();
    let optional = [
        ("messaging.rabbitmq.destination.routing_key", parts[1].to_owned()),
        ("messaging.message.id", text(properties.message_id())),
        ("messaging.message.conversation_id", text(properties.correlation_id())),
    ];
    for (name, value) in optional.into_iter().filter(|(_, value)| !value.is_empty()) {
        span.set_attribute(name, value);
    }
}

/// The context in a message's headers. It is empty if there is none, or it is malformed.
fn carried(properties: &Properties) -> Context {
    global::get_text_map_propagator(|propagator| {
        let header = |name: &str| {
            let value = properties.header(name).ok()??;
            Some((name.to_lowercase(), str::from_utf8(value.as_bytes()?).ok()?.to_owned()))
        };
        let headers: HashMap<_, _> = propagator.fields().filter_map(header).collect();
        propagator.extract_with_context(&Context::new(), &headers)
    })
}

/// A header that the message has already wins.
fn carrying(message: Message, context: &Context) -> Message {
    let mut headers = HashMap::new();
    global::get_text_map_propagator(|propagator| propagator.inject_context(context, &mut headers));
    headers.into_iter().fold(message, |message, (name, value)| {
        let is_absent = matches!(message.properties().header(&name), Ok(None));
        if is_absent && !value.is_empty() { message.header(name, value) } else { message }
    })
}

fn trace_of(context: &Context) -> Option<TraceId> {
    let span = context.span();
    span.span_context().is_valid().then(|| span.span_context().trace_id())
}

fn is_current(trace: TraceId) -> bool {
    trace_of(&Span::current().context()) == Some(trace)
}
