//! Endpoints, from URLs and from config files.

#[cfg(feature = "serde")]
mod config;

use leveret::{Consumer, Endpoint, ErrorKind, QueueSpec, ReplyCode};

use crate::support::{Binding, Vhost, eventually_eq, in_time};

fn endpoint(vhost: &Vhost, query: &str) -> Endpoint {
    format!("{}?{query}", vhost.url()).parse().unwrap()
}

async fn next_text(consumer: &mut Consumer) -> String {
    let delivery = in_time("a delivery", consumer.recv()).await.unwrap().unwrap();
    let text = delivery.text().unwrap().to_owned();
    delivery.ack().unwrap();
    text
}

#[test]
fn a_url_fills_the_fields() {
    let url = "rabbitmq://ann:s3cret@host/%2f?exchange=a%26b&routing_key=app.#&subscribe_mode=true\
               &heartbeat=7&connection_name=x%26y";
    let endpoint: Endpoint = url.parse().unwrap();
    assert_eq!(endpoint.exchange.as_deref(), Some("a&b"));
    assert_eq!(endpoint.routing_key.as_deref(), Some("app.#"));
    assert_eq!((endpoint.subscribe_mode, endpoint.prefetch()), (true, 100));
    let shown = format!("{endpoint:?}");
    assert!(shown.contains("heartbeat: 7") && shown.contains("\"x&y\""), "{shown}");
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[tokio::test]
async fn a_mistake_is_named_before_connecting() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    for (query, cause) in [
        ("qeue=a", "unknown key \"qeue\"; the keys are queue, exchange,"),
        ("qeue=a", "heartbeat"),
        ("queue=a&prefetch_count=0", "prefetch_count must be 1 to 65535"),
        ("queue=a&delayed_ack=maybe", "delayed_ack must be true or false"),
        ("queue=a&heartbeat=soon", "heartbeat must be"),
        ("queue=a&queue=b", "queue is given twice"),
        ("", "neither a queue nor an exchange"),
        ("queue=a&routing_key=b", "routing_key needs an exchange"),
        ("queue=a&subscribe_mode=true", "subscribe_mode needs an exchange"),
        ("exchange=a", "needs a queue, or subscribe_mode"),
    ] {
        let url = format!("{}?{query}", vhost.url_via(&proxy));
        let error = async { url.parse::<Endpoint>()?.consumer().await }.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{query}: {error}");
    }
    assert_eq!(proxy.accepted(), 0);
}

#[tokio::test]
async fn a_queue_is_created_and_read_within_its_prefetch() {
    let vhost = Vhost::new().await;
    let jobs = endpoint(&vhost, "queue=jobs&prefetch_count=2");
    let publisher = jobs.publisher().await.unwrap();
    let results = publisher.publish_batch(["a", "b", "c", "d"]).await;
    assert_eq!(results.iter().flatten().count(), 4);
    let mut consumer = jobs.consumer().await.unwrap();
    assert_eq!(next_text(&mut consumer).await, "a");
    let counts = async || (vhost.ready("jobs").await, vhost.unacked("jobs").await);
    eventually_eq("ready and unacked", (1, 2), counts).await;
}

#[tokio::test]
async fn a_queue_is_bound_by_its_name_unless_a_key_is_given() {
    let vhost = Vhost::new().await;
    for query in ["queue=plain", "queue=keyed&routing_key=k"] {
        let endpoint = endpoint(&vhost, &format!("exchange=x&exchange_type=direct&{query}"));
        endpoint.publisher().await.unwrap().publish(query).await.unwrap();
        assert_eq!(next_text(&mut endpoint.consumer().await.unwrap()).await, query);
    }
    let bindings = [Binding::new("x", "keyed", "k"), Binding::new("x", "plain", "plain")];
    assert_eq!(vhost.bindings().await, bindings);
}

#[tokio::test]
async fn every_subscriber_gets_a_copy_and_none_is_needed() {
    let vhost = Vhost::new().await;
    for kind in ["direct", "topic", "fanout", "headers"] {
        let query = format!("exchange={kind}&exchange_type={kind}&subscribe_mode=true");
        let events = endpoint(&vhost, &query);
        let publisher = events.publisher().await.unwrap();
        publisher.publish("unheard").await.unwrap();
        let mut first = events.consumer().await.unwrap();
        let mut second = events.consumer_on(publisher.client()).await.unwrap();
        for text in ["one", "two"] {
            publisher.publish(text).await.unwrap();
            assert_eq!([next_text(&mut first).await, next_text(&mut second).await], [text; 2]);
        }
    }
}

#[tokio::test]
async fn only_delayed_ack_lets_an_unroutable_message_pass() {
    let vhost = Vhost::new().await;
    let strict = endpoint(&vhost, "exchange=amq.direct").publisher().await.unwrap();
    assert_eq!(strict.publish("lost").await.unwrap_err().kind(), ErrorKind::Unroutable);

    let proxy = vhost.proxy();
    let url = format!("{}?exchange=amq.direct&delayed_ack=true", vhost.url_via(&proxy));
    let lax = url.parse::<Endpoint>().unwrap().publisher().await.unwrap();
    proxy.freeze();
    lax.publish("lost").await.unwrap();
    proxy.thaw();
    lax.client().close().await.unwrap();
}

#[tokio::test]
async fn what_may_not_be_created_has_to_exist() {
    let vhost = Vhost::new().await;
    for query in ["queue=jobs&no_declare_queue=true", "exchange=events&queue=jobs"] {
        let endpoint = endpoint(&vhost, query);
        assert_eq!(endpoint.publisher().await.unwrap_err().code(), Some(ReplyCode::NOT_FOUND));
        assert_eq!(endpoint.consumer().await.unwrap_err().code(), Some(ReplyCode::NOT_FOUND));
    }
    assert_eq!(vhost.queues().await, [""; 0]);
}

#[tokio::test]
async fn no_persistence_makes_only_the_messages_transient() {
    let vhost = Vhost::new().await;
    let publisher = endpoint(&vhost, "queue=q&no_persistence=true").publisher().await.unwrap();
    publisher.publish("brief").await.unwrap();
    // The broker would refuse this if the queue were not durable.
    let queue = publisher.client().queue(QueueSpec::named("q").durable(true)).await.unwrap();
    assert_eq!(queue.get().await.unwrap().unwrap().properties().delivery_mode(), Some(1));
}

#[tokio::test]
async fn keys_describe_a_new_queue() {
    let vhost = Vhost::new().await;
    let query = "queue=q&queue_type=quorum&queue_argument=x-delivery-limit=5\
                 &queue_argument=x-dead-letter-exchange=%227%22";
    let publisher = endpoint(&vhost, query).publisher().await.unwrap();
    let same = QueueSpec::quorum("q").argument("x-delivery-limit", 5).dead_letter_exchange("7");
    publisher.client().queue(same).await.unwrap();
    endpoint(&vhost, "queue=q&queue_type=classic").publisher().await.unwrap();
}

/// On RabbitMQ 4.3.0 that binding brings the messages of other topic exchanges.
#[tokio::test]
async fn a_topic_exchange_is_not_bound_with_the_empty_key() {
    let vhost = Vhost::new().await;
    let mut subscribers = Vec::new();
    for exchange in ["amq.topic", "events&exchange_type=topic"] {
        let query = format!("subscribe_mode=true&exchange={exchange}");
        subscribers.push(endpoint(&vhost, &query).consumer().await.unwrap());
    }
    let keys = Vec::from_iter(vhost.bindings().await.into_iter().map(|binding| binding.key));
    assert_eq!(keys, ["#", "#"]);
}
