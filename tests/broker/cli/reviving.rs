//! `leveret revive`.

use leveret::QueueSpec;

use super::rig::{Rig, lines};
use crate::support::eventually_eq;

/// Has the broker dead-letter these numbers from `queue` to `dead`.
async fn reject(rig: &Rig, queue: &str, count: usize) {
    let client = rig.client().await;
    client.queue(QueueSpec::named("dead").bind("amq.fanout", "")).await.unwrap();
    let before = rig.vhost.ready("dead").await;
    let spec = QueueSpec::classic(queue).dead_letter_exchange("amq.fanout");
    let spec = spec.dead_letter_routing_key("died").bind("amq.direct", format!("{queue}.new"));
    let mut consumer = client.queue(spec).await.unwrap().consume().await.unwrap();
    rig.feed(&format!("publish -e amq.direct -k {queue}.new"), lines(1..=count)).await.success();
    for _ in 0..count {
        consumer.recv().await.unwrap().unwrap().reject().unwrap();
    }
    client.close().await.unwrap();
    eventually_eq("dead letters", before + count, async || rig.vhost.ready("dead").await).await;
}

#[tokio::test]
async fn the_brokers_dead_letters_go_back_by_choice() {
    let rig = Rig::new().await;
    reject(&rig, "a", 3).await;
    reject(&rig, "b", 4).await;
    let shown = rig.run("consume -q dead --peek -n 1 -f pretty").await.success();
    let died = shown.lines().find(|line| line.starts_with("died: in a at 20")).expect(&shown);
    assert!(died.ends_with("Z: rejected"), "{died}");

    for (flags, said) in [
        ("--dry-run", "7 would be sent back"),
        ("-w error=expired", "0 sent back, 7 not selected"),
        ("-w routing_key=a.new -w error=reject", "3 sent back, 4 not selected"),
        ("--count 1 --to a", "1 sent back"),
        ("", "3 sent back"),
        ("", "0 sent back"),
    ] {
        assert_eq!(rig.run(&format!("revive -q dead {flags}")).await.success().trim_end(), said);
    }
    assert_eq!(rig.bodies("a").await, ["1", "2", "3", "1"]);
    let back = rig.run("consume -q b --drain -f envelope").await.success();
    assert!(back.lines().count() == 3 && !back.contains("x-death"), "{back}");
}

#[tokio::test]
async fn messages_that_name_no_queue_hold_up_no_others() {
    let rig = Rig::new().await;
    rig.fill("dead", 1..=150).await;
    reject(&rig, "a", 2).await;
    rig.run("revive -q dead").await.failure(1, &["does not say which queue", "2 sent back"]);
    assert_eq!(rig.run("revive -q dead --to a").await.success(), "150 sent back\n");
    assert_eq!(rig.vhost.ready("a").await, 152);
}

#[tokio::test]
async fn a_slow_link_keeps_the_order() {
    let rig = Rig::new().await;
    reject(&rig, "a", 400).await;
    let link = rig.slow_link();
    let revive = rig.start(&format!("revive -q dead --url {}", rig.vhost.url_via(&link)));
    assert_eq!(revive.end().await.success(), "400 sent back\n");
    assert_eq!(rig.run("consume -q a --drain").await.success(), lines(1..=400));
}
