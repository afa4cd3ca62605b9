//! A quorum queue that does not answer reports no messages.

use std::time::Duration;

use super::rig::{Rig, distinct, lines};

async fn to_process(rig: &Rig, queue: &str, call: &str) {
    let queue = format!(r#"rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, <<"{queue}">>))"#);
    let server = "Server = amqqueue:get_pid(Queue), Name = element(1, Server)";
    rig.vhost.eval(&format!("{{ok, Queue}} = {queue}, {server}, ok = {call}")).await;
}

#[tokio::test]
async fn a_suspended_queue_is_not_taken_for_empty() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("back").await;
    for queue in ["dead", "checked"] {
        rig.quorum(queue, 20).await;
        rig.fill(queue, 1..=50).await;
        to_process(&rig, queue, "sys:suspend(Name)").await;
    }
    let revive = rig.start("revive -q dead --to back");
    let check = rig.start("check -q checked");
    check.prints("messages: unknown (the queue does not answer)").await;
    for queue in ["dead", "checked"] {
        to_process(&rig, queue, "sys:resume(Name)").await;
    }
    check.end().await.failure(1, &["does not answer"]);
    assert_eq!(revive.end().await.success(), "50 sent back\n");
}

#[tokio::test]
async fn a_queue_without_a_leader_is_not_taken_for_empty() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    rig.fill("q", 1..=5).await;
    to_process(&rig, "q", "ra:stop_server(quorum_queues, Server)").await;
    let commands = ["check", "revive --to r", "consume --drain", "delete --if-empty"];
    for running in commands.map(|command| rig.start(&format!("{command} -q q --timeout 2s"))) {
        let out = running.end().await.failure(1, &[]).out;
        assert!(!out.contains("messages: 0") && !out.contains("sent back"), "{out}");
    }
    to_process(&rig, "q", "ra:restart_server(quorum_queues, Server)").await;
    assert_eq!(rig.vhost.ready("q").await, 5);
}

#[tokio::test]
async fn a_drain_waits_for_a_queue_that_is_suspended_half_way() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    rig.fill("q", 1..=400).await;
    let reader = "{ read -r line; echo $line; until [ -e go ]; do sleep 0.05; done; cat; }";
    let consume = rig.shell(&format!("leveret consume -q q --drain | {reader}"));
    consume.prints("1\n").await;
    to_process(&rig, "q", "sys:suspend(Name)").await;
    rig.write("go", "");
    // Long enough for the broker to report 0 several times.
    tokio::time::sleep(Duration::from_secs(2)).await;
    to_process(&rig, "q", "sys:resume(Name)").await;
    assert_eq!(distinct(&consume.end().await.success()), lines(1..=400));
}
