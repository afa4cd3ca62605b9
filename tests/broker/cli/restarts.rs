//! A command that fails, under a supervisor that starts it again and again.

use leveret::QueueSpec;

use super::rig::{Rig, distinct, lines};
use crate::support::eventually_eq;

/// Past the default delivery limit.
const RESTARTS: usize = 25;

/// A queue with the default delivery limit of RabbitMQ 4, and the envelopes of its messages.
async fn filled() -> (Rig, String) {
    let rig = Rig::new().await;
    let client = rig.client().await;
    for name in ["q", "twin"] {
        let spec = QueueSpec::quorum(name).argument("x-delivery-limit", 20);
        client.queue(spec.bind("amq.topic", "order.*")).await.unwrap();
    }
    rig.feed("publish -e amq.topic -k order.new -H a=b", lines(1..=30)).await.success();
    let envelopes = rig.run("consume -q twin -f envelope --drain").await.success();
    (rig, without_counts(&envelopes))
}

async fn fail_repeatedly(rig: &Rig, command: &str) {
    let mut said = String::new();
    for _ in 0..RESTARTS {
        said += &rig.run(command).await.failure(1, &[]).err;
    }
    assert!(said.contains("near the delivery limit, so they went to the back"), "{said}");
}

/// Sorted, since the copies are at the back.
fn without_counts(envelopes: &str) -> String {
    let without_count = |line| {
        let mut envelope: serde_json::Value = serde_json::from_str(line).unwrap();
        envelope["properties"]["headers"].as_object_mut().unwrap().remove("x-delivery-count");
        envelope.to_string()
    };
    let mut lines = Vec::from_iter(envelopes.lines().map(without_count));
    lines.sort();
    lines.join("\n")
}

#[tokio::test]
async fn consume_outlasts_the_delivery_limit_and_then_writes_what_was_published() {
    let (rig, published) = filled().await;
    fail_repeatedly(&rig, "consume -q q > /dev/full").await;
    let written = rig.run("consume -q q -f envelope --drain").await.success();
    assert_eq!(without_counts(&written), published);
}

#[tokio::test]
async fn move_outlasts_the_delivery_limit_and_then_routes_by_the_first_key() {
    let (rig, _) = filled().await;
    let url = rig.vhost.url();
    let relay = format!("move --from '{url}?queue=q' --to '{url}?exchange=amq.direct' --drain");
    fail_repeatedly(&rig, &relay).await;

    let mended = QueueSpec::classic("moved").bind("amq.direct", "order.new");
    rig.client().await.queue(mended).await.unwrap();
    rig.run(&relay).await.success();
    assert_eq!((rig.vhost.ready("q").await, rig.vhost.ready("moved").await), (0, 30));
}

#[tokio::test]
async fn messages_still_on_their_way_at_the_failure_outlast_it_too() {
    let rig = Rig::new().await;
    let spec = QueueSpec::quorum("q").argument("x-delivery-limit", 20);
    let queue = rig.client().await.queue(spec).await.unwrap();
    queue.publish_batch(vec!["x".repeat(200_000); 150]).await.into_result().unwrap();
    fail_repeatedly(&rig, "consume -q q > /dev/full").await;
    eventually_eq("the messages", 150, async || rig.vhost.ready("q").await).await;
}

#[tokio::test]
async fn peeks_discard_nothing() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    rig.fill("q", 1..=10).await;
    for _ in 0..RESTARTS {
        assert_eq!(
            rig.run("consume -q q --peek --count-as-delivery").await.success(),
            lines(1..=10)
        );
        eventually_eq("the messages", 10, async || rig.vhost.ready("q").await).await;
    }
    let reader = rig.user(["", "", ".*"]).await;
    let peek = format!("consume -q q --peek --count-as-delivery --url {reader}");
    assert_eq!(rig.run(&peek).await.failure(1, &["write permission on amq.default"]).out, "");
}

#[tokio::test]
async fn a_hundred_moves_to_a_full_queue_lose_nothing_at_a_limit_of_5() {
    let rig = Rig::new().await;
    rig.quorum("q", 5).await;
    rig.fill("q", 1..=150).await;
    rig.client().await.queue(QueueSpec::classic("full").max_length(10)).await.unwrap();
    let relay = format!("move {} --drain", rig.route("queue=q", "queue=full"));
    for _ in 0..100 {
        rig.run(&relay).await.failure(1, &["the rest is still queued"]);
    }
    let rest = rig.shell("leveret consume -q full --drain && leveret consume -q q --drain");
    assert_eq!(distinct(&rest.end().await.success()), lines(1..=150));
}

#[tokio::test]
async fn a_hundred_hangups_with_a_slow_reader_lose_nothing_at_a_limit_of_5() {
    let rig = Rig::new().await;
    rig.quorum("q", 5).await;
    rig.fill("q", 1..=500).await;
    rig.shell("mkfifo pipe").end().await.success();
    // The reader hangs up on the command after its first line, and then reads on slowly.
    let reader = "read -r line; echo $line; kill -HUP $$; while sleep 0.01; read -r line; do echo $line; done";
    let mut taken = String::new();
    for _ in 0..100 {
        let consume = rig.shell(&format!("({reader}) < pipe & exec leveret consume -q q > pipe"));
        taken += &consume.end().await.success();
    }
    taken += &rig.run("consume -q q --drain").await.success();
    assert_eq!((taken.lines().count(), distinct(&taken)), (500, lines(1..=500)));
}
