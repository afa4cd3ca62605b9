//! What release 0.1.0 stored on brokers is still read and delivered whole.
//!
//! Each `.bin` file holds the declarations and the one publish that this release sent for
//! [`order`], as frames. They are never to be captured again with later code.

use leveret::jobs::DONE;
use leveret::{ExchangeSpec, Message, Table};

use super::*;
use crate::support::{Fields, Frame, FrameKind, RawClient, method};

/// The ladder, the exchange's gate, and a delay of 1.5 s to `shop`.
const DELAYED: &[u8] = include_bytes!("delayed.bin");
/// The queue's gate, and a retry after 1 s. It needs the ladder.
const RETRY: &[u8] = include_bytes!("retry.bin");
const DEAD_LETTER: &[u8] = include_bytes!("dead_letter.bin");
const SUSPECT: &[u8] = include_bytes!("suspect.bin");

fn order_headers() -> Table {
    let trace = Table::new().with("id", 7).with("sampled", true);
    Table::new().with("CC", vec![Value::from("audit")]).with("trace", trace)
}

/// It was published to `shop` with the key `order.paid`.
fn order() -> Message {
    let order = Message::json(r#"{"order":7}"#).headers(&order_headers()).message_id("m7");
    order.user_id("guest").expiration("600000").priority(3).timestamp(1_700_000_000).transient()
}

async fn shop(client: &Client) -> Queue {
    client.exchange(ExchangeSpec::topic("shop")).await.unwrap();
    client.queue(QueueSpec::classic("orders").bind("shop", "order.*")).await.unwrap()
}

/// Sends the frames as they are, with none of the library's code.
async fn replay(vhost: &Vhost, mut frames: &[u8]) {
    let mut raw = RawClient::connect(vhost).await;
    while let Some((frame, length)) = Frame::decode(frames) {
        frames = &frames[length..];
        match frame.as_method() {
            Some(sent) if sent.id != method::BASIC_PUBLISH => {
                raw.call(sent.id, Fields::new().raw(sent.arguments)).await;
            }
            _ => raw.link.send_frame(&frame).await,
        }
        if frame.kind == FrameKind::Body {
            raw.link.expect(method::BASIC_ACK).await;
        }
    }
    raw.close().await;
}

/// Runs a worker for this many jobs, each of which must read as [`order`]. Gives their attempts.
async fn work_off(queue: &Queue, jobs: usize) -> Vec<u32> {
    let worker = Running::start(queue.worker(), |_| async { DONE });
    worker.has_started(jobs).await;
    for job in worker.jobs() {
        assert!(job.exchange() == "shop" && job.routing_key() == "order.paid", "{job:?}");
        assert_eq!(job.headers().unwrap(), order_headers());
        let without_headers = |message: Message| message.without(leveret::Property::Headers);
        let [seen, sent] = [job.to_message(), order()].map(without_headers);
        assert_eq!(seen.body(), sent.body());
        assert_eq!(format!("{:?}", seen.properties()), format!("{:?}", sent.properties()));
    }
    let mut attempts = worker.attempts();
    assert_eq!(worker.stop().await, (jobs as u64, 0, 0));
    attempts.sort();
    attempts
}

#[tokio::test]
async fn a_delayed_message_and_a_retry_arrive_beside_todays_delays() {
    let (vhost, client) = connect().await;
    let orders = shop(&client).await;
    replay(&vhost, DELAYED).await;
    replay(&vhost, RETRY).await;
    let shop = client.exchange("shop").await.unwrap();
    shop.publish_after(Duration::from_millis(100), "order.paid", order()).await.unwrap();

    assert_eq!(work_off(&orders, 3).await, [1, 1, 2]);
}

#[tokio::test]
async fn a_dead_letter_is_revived() {
    let (vhost, client) = connect().await;
    let orders = shop(&client).await;
    replay(&vhost, DEAD_LETTER).await;

    assert_eq!(client.revive("orders.dead").await.unwrap(), 1);
    assert_eq!(work_off(&orders, 1).await, [1]);
}

#[tokio::test]
async fn a_suspect_runs() {
    let (vhost, client) = connect().await;
    let orders = shop(&client).await;
    replay(&vhost, SUSPECT).await;

    assert_eq!(work_off(&orders, 1).await, [1]);
    expect_counts(&vhost, "orders.suspect", 0, 0).await;
}
