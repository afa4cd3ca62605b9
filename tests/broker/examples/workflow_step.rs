//! `workflow_step`.

use std::time::Duration;

use leveret::{ExchangeSpec, QueueSpec, Table};
use serde_json::{Value, json};

use super::Program;
use crate::basics::rig::{Rig, take};
use crate::support::Peer;

const ITEMS: &str = include_str!("../../../examples/workflow_step.json");

/// Runs the step, and returns the items that were sent and the errors of the others.
async fn step(url: &str, target: [&str; 2], items: &str, status: i32) -> (Value, Value) {
    let mut step = Program::start("workflow_step", url, &target);
    step.feed(items).await;
    let mut report: Value = step.end_with(status).await.printed[0].parse().unwrap();
    (report["sent"].take(), report["failed"].take())
}

#[track_caller]
fn assert_failed(failures: &Value, expected: &[(usize, &str)]) {
    let failures = failures.as_array().unwrap();
    assert_eq!(failures.len(), expected.len(), "{failures:?}");
    for (failure, (item, start)) in failures.iter().zip(expected) {
        assert_eq!(failure["item"], *item);
        assert!(failure["error"].as_str().unwrap().starts_with(start), "{failure}");
    }
}

#[tokio::test]
async fn each_kind_of_body_reaches_a_queue_with_its_headers_and_expiration() {
    let rig = Rig::new().await;
    let report = step(&rig.vhost.url(), ["queue", "orders"], ITEMS, 0).await;
    assert_eq!(report, (json!([0, 1, 2]), json!([])));

    let got = take(&mut rig.queue("orders").await.consume().await.unwrap(), 3).await;
    let bodies: Vec<_> = got.iter().map(|delivery| delivery.body()).collect();
    assert_eq!(bodies, [br#"{"id":7}"#.as_slice(), b"Ring twice", b"\x89PNG"]);
    let [json, text, binary] = [0, 1, 2].map(|index| got[index].properties());
    assert_eq!(json.content_type().unwrap(), "application/json");
    assert_eq!(json.headers().unwrap(), Table::new().with("source", "shop"));
    assert_eq!(text.content_type().unwrap(), "text/plain");
    assert_eq!(text.expiration().unwrap(), "3600000");
    assert_eq!((binary.content_type(), binary.expiration()), (None, None));
}

#[tokio::test]
async fn unroutable_nacked_and_invalid_items_are_set_apart() {
    let rig = Rig::new().await;
    rig.client.exchange(ExchangeSpec::topic("shop")).await.unwrap();
    rig.queue(QueueSpec::named("orders").bind("shop", "order.*")).await;
    rig.queue(QueueSpec::classic("full").max_length(0).bind("shop", "full")).await;
    let too_long = "k".repeat(256);
    let keys = ["order.paid", "nowhere", "full", &too_long, "order.sent"];
    let items = keys.map(|key| json!({ "routing_key": key, "body": { "text": key } }));

    let items = json!(items).to_string();
    let (sent, failed) = step(&rig.vhost.url(), ["exchange", "shop"], &items, 1).await;
    assert_eq!(sent, json!([0, 4]));
    assert_failed(&failed, &[(1, "Unroutable"), (2, "Nacked"), (3, "Invalid")]);
    assert_eq!(rig.drain("orders").await, ["order.paid", "order.sent"]);
}

#[tokio::test]
async fn the_eleventh_item_waits_for_a_confirm() {
    let peer = Peer::listen().await;
    let (url, items) = (peer.url(), json!(vec![json!({ "body": { "text": "" } }); 11]).to_string());
    let broker = async {
        let mut session = peer.accept().await;
        let mut channel = 0;
        for _ in 0..10 {
            channel = session.next_publish().await.channel;
        }
        let eleventh = tokio::time::timeout(Duration::from_millis(200), session.next_publish());
        eleventh.await.expect_err("ten are in flight");
        session.ack(channel, 10, true).await;
        session.next_publish().await;
        session.ack(channel, 11, false).await;
        session.serve_until_closed().await;
    };
    let ((sent, _), ()) = tokio::join!(step(&url, ["queue", "q"], &items, 0), broker);
    assert_eq!(sent, json!(Vec::from_iter(0..11)));
}
