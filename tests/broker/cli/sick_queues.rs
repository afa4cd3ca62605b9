//! A quorum queue that does not answer reports no messages.

use super::rig::Rig;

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
    let commands = ["check", "revive --to r", "delete --if-empty"];
    for running in commands.map(|command| rig.start(&format!("{command} -q q --timeout 2s"))) {
        let out = running.end().await.failure(1, &[]).out;
        assert!(!out.contains("messages: 0") && !out.contains("sent back"), "{out}");
    }
    to_process(&rig, "q", "ra:restart_server(quorum_queues, Server)").await;
    assert_eq!(rig.vhost.ready("q").await, 5);
}
