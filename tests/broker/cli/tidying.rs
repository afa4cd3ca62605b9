//! `leveret purge`, `delete`, `bind` and `unbind`.

use super::rig::Rig;
use crate::support::Binding;

#[tokio::test]
async fn what_destroys_messages_asks_first() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=3).await;
    for command in ["purge", "delete"] {
        rig.feed(&format!("{command} -q q"), "y\n").await.failure(2, &["3 messages", "--yes"]);
        rig.run(&format!("{command} -q typo --yes")).await.failure(1, &["no queue 'typo'"]);
    }
    for (answer, status, left) in [("\n", 1, 3), ("y\n", 0, 0)] {
        let mut purge = rig.shell("script --quiet --return -c 'leveret purge -q q'");
        purge.prints("discard 3 messages in q? [y/N]").await;
        purge.send(answer).await;
        purge.end().await.failure(status, &[]);
        assert_eq!(rig.vhost.ready("q").await, left);
    }
    rig.fill("q", 1..=2).await;
    assert_eq!(rig.run("purge -q q --yes").await.success(), "2 discarded\n");
    rig.fill("q", 1..=1).await;
    assert_eq!(rig.run("delete -q q -y").await.success(), "deleted the queue q; 1 discarded\n");
}

#[tokio::test]
async fn if_empty_spares_waiting_and_unacked_messages() {
    let rig = Rig::new().await;
    for kind in ["classic", "quorum"] {
        rig.feed(&format!("publish -q q --queue-type {kind}"), "1").await.success();
        rig.run("delete -q q --if-empty").await.failure(1, &["it has 1 message"]);
        let mut consumer = rig.client().await.queue("q").await.unwrap().consume().await.unwrap();
        let held = consumer.recv().await.unwrap().unwrap();
        rig.run("delete -q q --if-empty").await.failure(1, &["its consumers may hold"]);
        held.ack().unwrap();
        consumer.close().await.unwrap();
        crate::support::eventually_eq("consumers", 0, async || rig.vhost.consumers("q").await)
            .await;
        rig.run("delete -q q --if-empty").await.success();
        assert!(!rig.vhost.has_queue("q").await);
    }
}

#[tokio::test]
async fn bindings_come_and_go() {
    let rig = Rig::new().await;
    rig.run("declare -e x --type topic -q q -k a -k b").await.success();
    rig.run("bind -e x -q q").await.success();
    rig.run("bind -e amq.headers --to-exchange x -k '' --argument lang=en").await.success();
    rig.run("unbind -e x -q q -k a").await.success();
    rig.run("unbind -e x -q typo -k b").await.failure(1, &["no queue 'typo'"]);
    let expected = [("amq.headers", "x", ""), ("x", "q", "b"), ("x", "q", "q")];
    assert_eq!(rig.vhost.bindings().await, expected.map(|(x, to, key)| Binding::new(x, to, key)));
    rig.feed("publish -e amq.headers -k b -H lang=en", "1").await.success();
    rig.feed("publish -e amq.headers -k b -H lang=fr", "2").await.failure(1, &["NO_ROUTE"]);

    rig.run("delete -e x").await.failure(2, &["--yes"]);
    rig.run("delete -e x --yes").await.success();
    assert_eq!(rig.vhost.bindings().await, []);
}
