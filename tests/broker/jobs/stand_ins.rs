//! Sending deliveries to the back of their queue.

use leveret::jobs::DONE;
use leveret::{ErrorKind, Message};

use super::*;

/// One message, which came by an exchange and has a copy in the queue `copied`.
async fn routed(client: &Client) -> Queue {
    let spec = QueueSpec::quorum("q").argument("x-delivery-limit", 0).bind("amq.direct", "key");
    let queue = client.queue(spec).await.unwrap();
    client.queue("copied").await.unwrap().bind("amq.direct", "copied").await.unwrap();
    let message = Message::text("first").header("CC", vec![Value::from("copied")]).user_id("guest");
    let exchange = client.exchange(leveret::ExchangeSpec::direct("amq.direct")).await.unwrap();
    exchange.publish("key", message).await.unwrap();
    queue
}

async fn rotate(queue: &Queue) {
    queue.send_to_back(vec![queue.get().await.unwrap().unwrap()]).await.unwrap();
}

#[tokio::test]
async fn a_stand_in_spends_no_delivery_and_remembers_its_route() {
    let (vhost, client) = connect().await;
    let queue = routed(&client).await;
    queue.publish("second").await.unwrap();
    for _ in 0..3 {
        rotate(&queue).await;
    }

    assert_eq!(queue.get().await.unwrap().unwrap().text().unwrap(), "second");
    let mut first = queue.get().await.unwrap().unwrap();
    assert_eq!(first.routing_key(), "q");
    first.restore_route();
    assert!(first.exchange() == "amq.direct" && first.routing_key() == "key");
    assert_eq!(header(&first, "CC"), vec![Value::from("copied")].into());
    assert_eq!(header(&first, "leveret-v1-user-id"), "guest".into());
    assert_eq!((first.properties().user_id(), vhost.ready("copied").await), (None, 1));
}

#[tokio::test]
async fn a_worker_sees_through_a_stand_in() {
    let (_vhost, client) = connect().await;
    let queue = routed(&client).await;
    rotate(&queue).await;

    let worker = Running::start(queue.worker(), |_| async { DONE });
    worker.has_started(1).await;
    assert!(worker.jobs()[0].routing_key() == "key" && worker.attempts() == [1]);
    worker.stop().await;
}

#[tokio::test]
async fn a_delivery_whose_copy_is_refused_is_kept() {
    let (vhost, client) = connect().await;
    let queue = client.queue(QueueSpec::classic("q").max_length(1)).await.unwrap();
    queue.publish("first").await.unwrap();
    let first = queue.get().await.unwrap().unwrap();
    queue.publish("second").await.unwrap();

    assert_eq!(queue.send_to_back(vec![first]).await.unwrap_err().kind(), ErrorKind::Nacked);
    expect_counts(&vhost, "q", 1, 1).await;
}
