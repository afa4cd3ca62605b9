//! A quorum queue that does not answer reports no messages.

use std::time::Duration;

use super::rig::{Rig, distinct, lines};

#[tokio::test]
async fn a_suspended_queue_is_not_taken_for_empty() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("back").await;
    for queue in ["dead", "checked"] {
        rig.quorum(queue, 20).await;
        rig.fill(queue, 1..=50).await;
        rig.vhost.suspend(queue).await;
    }
    let revive = rig.start("revive -q dead --to back");
    let check = rig.start("check -q checked");
    check.prints("messages: unknown (the queue does not answer)").await;
    for queue in ["dead", "checked"] {
        rig.vhost.resume(queue).await;
    }
    check.end().await.failure(1, &["does not answer"]);
    assert_eq!(revive.end().await.success(), "50 sent back\n");
}

#[tokio::test]
async fn a_queue_without_a_leader_is_not_taken_for_empty() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    rig.fill("q", 1..=5).await;
    rig.vhost.stop_leader("q").await;
    let commands = ["check", "revive --to r", "consume --drain", "delete --if-empty"];
    for running in commands.map(|command| rig.start(&format!("{command} -q q --timeout 2s"))) {
        let out = running.end().await.failure(1, &[]).out;
        assert!(!out.contains("messages: 0") && !out.contains("sent back"), "{out}");
    }
    assert!(rig.vhost.has_queue("q").await);
}

#[tokio::test]
async fn a_drain_waits_for_a_queue_that_is_suspended_half_way() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    rig.fill("q", 1..=400).await;
    let reader = "{ read -r line; echo $line; until [ -e go ]; do sleep 0.05; done; cat; }";
    let consume = rig.shell(&format!("leveret consume -q q --drain | {reader}"));
    consume.prints("1\n").await;
    rig.vhost.suspend("q").await;
    rig.write("go", "");
    // Long enough for the broker to report 0 several times.
    tokio::time::sleep(Duration::from_secs(2)).await;
    rig.vhost.resume("q").await;
    assert_eq!(distinct(&consume.end().await.success()), lines(1..=400));
}
