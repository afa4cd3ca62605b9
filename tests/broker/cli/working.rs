//! `leveret work`.

use leveret::{Message, QueueSpec};

use super::rig::Rig;
use crate::support::{eventually, eventually_eq};

#[tokio::test]
async fn a_failed_job_is_retried_and_then_dead_lettered() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("bad").await;
    rig.feed("publish -q q", "1\n2\n9\n").await.success();
    let script =
        r#"read -r needs; echo "$needs@$LEVERET_ATTEMPT"; [ "$needs" = "$LEVERET_ATTEMPT" ]"#;
    let flags = "--concurrency 1 --max-attempts 2 --retry-delay 100ms --dead-letter bad";
    let work = rig.start(&format!("work -q q {flags} -- sh -c '{script}'"));
    work.prints("2@2").await;
    eventually_eq("the dead letter", 1, async || rig.vhost.ready("bad").await).await;
    work.signal("TERM").await;
    let ended = work.end().await.failure(1, &["exit status: 1", "2 succeeded, 1 dead-lettered"]);
    let mut attempts: Vec<_> = ended.out.lines().collect();
    attempts.sort();
    assert_eq!(attempts, ["1@1", "2@1", "2@2", "9@1", "9@2"]);
    assert_eq!(rig.bodies("bad").await, ["9"]);
}

#[tokio::test]
async fn there_is_no_shell_and_the_body_need_not_be_read() {
    let rig = Rig::new().await;
    let work = rig.start("work -q q -- echo '$HOME;' '*'");
    eventually("the worker", async || {
        rig.vhost.has_queue("q").await && rig.vhost.consumers("q").await == 1
    })
    .await;
    rig.vhost.force_close().await;
    work.says("recovered").await;
    rig.feed("publish -q q -f file", vec![0; 1 << 20]).await.success();
    work.prints("\n").await;
    work.signal("INT").await;
    assert_eq!(work.end().await.success(), "$HOME; *\n");
    assert_eq!(rig.vhost.ready("q").await, 0);
}

#[tokio::test]
async fn a_signal_lets_the_running_job_finish() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=5).await;
    let work = rig.start("work -q q -c 1 -- sh -c 'cat; until [ -e go ]; do sleep 0.05; done'");
    work.prints("1").await;
    work.signal("TERM").await;
    eventually_eq("consumers", 0, async || rig.vhost.consumers("q").await).await;
    rig.write("go", "");
    assert_eq!(work.end().await.success(), "1");
    assert_eq!(rig.bodies("q").await, ["2", "3", "4", "5"]);
}

#[tokio::test]
async fn a_command_that_cannot_start_fails_no_job() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=3).await;
    // As a supervisor would, often enough for crashes to dead-letter them.
    for _ in 0..8 {
        rig.run("work -q q --max-attempts 1 -- ./typo").await.failure(1, &["cannot run ./typo"]);
        eventually_eq("the jobs", 3, async || rig.vhost.ready("q").await).await;
    }
    assert!(!rig.vhost.queues().await.contains(&"q.dead".into()));
}

#[tokio::test]
async fn a_script_that_is_there_but_not_found_gets_a_hint() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=1).await;
    rig.write("job", "#!/bin/sh\r\ntrue\r\n");
    let made_executable = rig.shell("chmod +x job && leveret work -q q -- ./job");
    made_executable.end().await.failure(1, &["Windows line break"]);
    rig.run("work -q q -- job").await.failure(1, &["put ./ before"]);
}

#[tokio::test]
async fn a_command_over_its_time_limit_fails_and_its_job_can_be_revived() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q.dead").await;
    rig.fill("q", 1..=1).await;
    let work = rig.start("work -q q --max-attempts 1 --time-limit 100ms -- sleep 600");
    eventually_eq("dead letters", 1, async || rig.vhost.ready("q.dead").await).await;
    work.signal("TERM").await;
    work.end().await.failure(1, &["timed out", "1 dead-lettered"]);

    assert_eq!(rig.run("revive -q q.dead").await.success(), "1 sent back\n");
    assert_eq!(rig.bodies("q").await, ["1"]);
}

/// A process that was left behind would keep the worker's output open.
#[tokio::test]
async fn what_a_command_has_started_is_killed_with_it() {
    let rig = Rig::new().await;
    let script = "sh -c 'echo started; sleep 600; true'";
    rig.fill("late", 1..=1).await;
    let work = rig.start(&format!("work -q late --max-attempts 1 --time-limit 1s -- {script}"));
    eventually("the dead letter", async || rig.vhost.has_queue("late.dead").await).await;
    work.signal("TERM").await;
    work.end().await.failure(1, &["timed out"]);

    rig.fill("q", 1..=1).await;
    let work = rig.start(&format!("work -q q -- {script}"));
    work.prints("started").await;
    work.signal("TERM").await;
    work.signal("INT").await;
    work.end().await.failure(1, &["second signal"]);
}

#[tokio::test]
async fn a_command_that_outlives_its_worker_has_the_whole_body() {
    let rig = Rig::new().await;
    rig.feed("publish -q q -f file", vec![b'x'; 1 << 20]).await.success();
    let script = "echo started; until [ -e go ]; do sleep 0.05; done; wc -c > size";
    let work = rig.start(&format!("work -q q -- sh -c '{script}'"));
    work.prints("started").await;
    work.signal("KILL").await;
    eventually_eq("consumers", 0, async || rig.vhost.consumers("q").await).await;
    rig.write("go", "");
    work.end().await;
    assert_eq!(rig.read("size").trim(), "1048576");
}

/// A process that was left behind would keep the worker's output open.
#[tokio::test]
async fn a_failed_attempt_leaves_its_errors_and_no_children() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q.dead").await;
    rig.fill("q", 1..=1).await;
    let script = "sleep 600 & echo ran; seq 5000 >&2; echo no such customer >&2; exit 65";
    let work = rig.start(&format!("work -q q --permanent-exit 65 -- sh -c '{script}'"));
    eventually_eq("dead letters", 1, async || rig.vhost.ready("q.dead").await).await;
    work.signal("TERM").await;
    assert_eq!(work.end().await.failure(1, &["1\n2\n3\n", "1 dead-lettered"]).out, "ran\n");

    let dead = rig.client().await.queue("q.dead").await.unwrap().get().await.unwrap().unwrap();
    let error = dead.header_text("leveret-v1-error").unwrap();
    assert!(error.contains("status: 65: ") && error.ends_with("5000\nno such customer"), "{error}");
}

#[tokio::test]
async fn the_message_is_in_the_environment_as_text() {
    let rig = Rig::new().await;
    let client = rig.client().await;
    client.queue(QueueSpec::named("q").bind("amq.direct", "a key")).await.unwrap();
    let message = Message::text("hi")
        .message_id("$(touch pwned)")
        .correlation_id("a\0b")
        .priority(3)
        .header("trace-id", 7)
        .header("a=b", "c")
        .header("zero", "a\0b")
        .header("huge", "x".repeat(100_000));
    client.exchange("amq.direct").await.unwrap().publish("a key", message).await.unwrap();
    let script = "env | grep ^LEVERET_ | LC_ALL=C sort; tail -c 13";
    let stale = "LEVERET_HEADER_OLD=1 LEVERET_APP_ID=old";
    let work =
        rig.shell(&format!("{stale} exec leveret work -q q -f envelope -- sh -c '{script}'"));
    work.prints("}\n").await;
    work.signal("TERM").await;
    let expected = [
        "ATTEMPT=1",
        "CONTENT_TYPE=text/plain",
        "DELIVERY_MODE=2",
        "EXCHANGE=amq.direct",
        "HEADER_A_B=c",
        "HEADER_TRACE_ID=7",
        "MESSAGE_ID=$(touch pwned)",
        "PRIORITY=3",
        "ROUTING_KEY=a key",
    ];
    let expected = expected.map(|it| format!("LEVERET_{it}\n")).concat();
    assert_eq!(work.end().await.success(), expected + "\"body\":\"hi\"}\n");
}

#[tokio::test]
async fn a_user_who_may_only_read_works_in_order_and_rejects() {
    let rig = Rig::new().await;
    rig.run("declare -q failed -e amq.fanout").await.success();
    let queue = "-q q --queue-argument x-dead-letter-exchange=amq.fanout";
    rig.feed(&format!("publish {queue}"), "1\n2\n3\n").await.success();
    let url = rig.user(["", "", "^q$"]).await;
    let flags = "--in-order --reject --max-attempts 2 --retry-delay 200ms";
    let script = r#"n=$(cat); echo "$n@$LEVERET_ATTEMPT"; [ "$n" != 2 ]"#;
    let work = rig.start(&format!("work -q q --url {url} {flags} -- sh -c '{script}'"));
    work.prints("3@1").await;
    work.signal("TERM").await;
    assert_eq!(work.end().await.failure(1, &["1 dead-lettered"]).out, "1@1\n2@1\n2@2\n3@1\n");
    assert_eq!(rig.bodies("failed").await, ["2"]);
    assert_eq!(rig.vhost.queues().await, ["failed", "q"]);
}
