//! Queues that someone else has declared, and may declare again.

use leveret::{Client, ConsumeOptions, QueueSpec, QueueType, ReplyCode, StreamOffset};

use super::rig::{Rig, fill, next, receive};
use crate::support::{Broker, RawClient, eventually, method};

#[tokio::test]
async fn the_owner_of_a_deleted_queue_gets_time_to_declare_it_again() {
    let rig = Rig::new().await;
    let mut owner = RawClient::connect(&rig.vhost).await;
    owner.declare_quorum_queue("theirs").await;
    let queue = rig.client.queue("theirs").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    rig.proxy.forget_sent();

    rig.vhost.delete_queue("theirs").await;
    let looks = || rig.proxy.sent_methods(method::QUEUE_DECLARE).len();
    eventually("a second look", async || looks() > 1).await;
    owner.declare_quorum_queue("theirs").await;

    queue.publish("after").await.unwrap();
    receive(&mut consumer, "after").await;
}

#[tokio::test]
async fn a_queue_that_its_owner_does_not_put_back_returns_with_its_type() {
    let rig = Rig::new().await;
    RawClient::connect(&rig.vhost).await.declare_quorum_queue("theirs").await;
    let queue = rig.client.queue("theirs").await.unwrap();
    assert_eq!(queue.detect_type().await.unwrap(), QueueType::Quorum);

    rig.go_offline().await;
    rig.vhost.delete_queue("theirs").await;
    rig.proxy.admit();

    queue.publish("after").await.unwrap();
    RawClient::connect(&rig.vhost).await.declare_quorum_queue("theirs").await;
    assert_eq!(rig.drain("theirs").await, ["after"]);
}

#[tokio::test]
async fn a_get_beside_a_single_active_consumer_is_refused_for_good() {
    let rig = Rig::new().await;
    let spec = QueueSpec::quorum("jobs").argument("x-single-active-consumer", true);
    let error = rig.client.queue(spec).await.unwrap().get().await.unwrap_err();
    assert_eq!((error.code(), error.is_retryable()), (Some(ReplyCode::RESOURCE_LOCKED), false));
}

#[tokio::test]
async fn a_stream_is_read_on_the_node_that_has_it() {
    let nodes = Broker::cluster(2, &[]).await;
    let vhost = nodes[0].vhost().await;
    let spec = QueueSpec::stream("log").argument("x-initial-cluster-size", 1);
    let spec = spec.argument("x-queue-leader-locator", "client-local");
    fill(&leveret::connect(vhost.url()).await.unwrap().queue(spec).await.unwrap(), 1).await;
    let from_first = || ConsumeOptions::new().offset(StreamOffset::First);
    let consume = async |urls: String| {
        let client = Client::builder().url(urls).connect().await?;
        client.queue("log").await?.consume_with(from_first()).await
    };
    let elsewhere = vhost.on(&nodes[1]).url();

    let error = consume(elsewhere.clone()).await.unwrap_err();
    assert!(error.to_string().contains("replica"), "{error}");

    let mut consumer = consume(format!("{elsewhere},{}", vhost.url())).await.unwrap();
    assert_eq!(next(&mut consumer).await.text().unwrap(), "0");
}
