//! `bridge`.

use leveret::{ExchangeSpec, Message, QueueSpec};

use super::Program;
use crate::basics::rig::{Rig, next, numbers};
use crate::support::{Vhost, eventually, eventually_eq};

const CONFIG: &str = include_str!("../../../examples/bridge.yaml");

fn start(vhost: &Vhost, config: &str) -> Program {
    Program::configured("bridge", vhost, &vhost.url(), config)
}

/// The example's own file, with the test's broker in it.
fn draining(vhost: &Vhost) -> Program {
    let config = CONFIG.replace("amqp://localhost", &vhost.url());
    assert_eq!(config.matches("amqp://").count(), config.matches(&vhost.url()).count());
    start(vhost, &config)
}

#[tokio::test]
async fn a_queue_is_drained_in_order() {
    let rig = Rig::new().await;
    rig.filled("inbox", 450).await;
    let printed = draining(&rig.vhost).end_with(0).await.printed;

    let size = |line: &String| line.strip_prefix("forwarded ").unwrap().parse().unwrap();
    let batches: Vec<usize> = printed.iter().map(size).collect();
    assert!(batches.len() < 450 && batches.iter().all(|size| *size <= 100), "{batches:?}");
    rig.expect_counts("inbox", 0, 0).await;
    assert_eq!(rig.drain("archive").await, numbers(0..450));
}

#[tokio::test]
async fn what_the_destination_refuses_stays_in_the_source() {
    let rig = Rig::new().await;
    rig.filled("inbox", 20).await;
    rig.queue(QueueSpec::classic("archive").max_length(7)).await;
    let complaint = draining(&rig.vhost).end_with(1).await.complaint;

    assert!(complaint.contains("Nacked"), "{complaint}");
    rig.expect_counts("inbox", 13, 0).await;
    assert_eq!(rig.drain("archive").await, numbers(0..7));
    assert_eq!(rig.drain("inbox").await, numbers(7..20));
}

#[tokio::test]
async fn a_subscriber_copies_events_to_another_vhost_until_ctrl_c() {
    let (here, there) = (Rig::new().await, Rig::new().await);
    let events = here.client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    let from = format!("{{url: '{}', exchange: events, subscribe_mode: true}}", here.vhost.url());
    let config = format!("from: {from}\nto: {}?queue=copies", there.vhost.url());
    let mut bridge = start(&here.vhost, &config);
    eventually("the subscription", async || !here.vhost.bindings().await.is_empty()).await;

    let event = Message::bytes(b"\xff\n".as_slice()).header("tenant", "acme").message_id("m1");
    events.publish("user.created", event).await.unwrap();
    bridge.expect("forwarded 1").await;
    assert_eq!(bridge.press_ctrl_c().await, ["forwarded 1"]);

    let copy = next(&mut there.queue("copies").await.consume().await.unwrap()).await;
    assert_eq!(copy.body(), b"\xff\n");
    assert_eq!(copy.header("tenant").unwrap(), Some("acme".into()));
    assert_eq!(copy.properties().message_id().unwrap(), "m1");
    eventually_eq("the private queue's end", [""; 0], async || here.vhost.queues().await).await;
}

#[tokio::test]
async fn a_misspelt_key_is_named() {
    let vhost = Vhost::new().await;
    let config = format!("from: {0}?qeue=inbox\nto: {0}?queue=archive", vhost.url());
    let complaint = start(&vhost, &config).end_with(1).await.complaint;
    assert!(complaint.contains("qeue") && complaint.contains("the keys are queue"), "{complaint}");
    assert_eq!(vhost.queues().await, [""; 0]);
}
