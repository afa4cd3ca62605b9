//! `leveret consume`.

use leveret::{Message, QueueSpec};

use super::rig::{Rig, lines};
use crate::support::{eventually, eventually_eq};

#[tokio::test]
async fn what_ends_at_once_has_its_publishes_stored_and_its_acks_read() {
    let rig = Rig::new().await;
    for _ in 0..50 {
        rig.fill("q", 1..=1000).await;
        // A lost ack would bring a message back ahead of these, and a lost publish would hang.
        assert_eq!(rig.run("consume -q q --count 1000").await.success(), lines(1..=1000));
    }
    assert_eq!((rig.vhost.ready("q").await, rig.vhost.unacked("q").await), (0, 0));
}

#[tokio::test]
async fn a_count_does_not_even_fetch_the_others() {
    let rig = Rig::new().await;
    let spec = QueueSpec::quorum("q").argument("x-delivery-limit", 0);
    rig.client().await.queue(spec).await.unwrap();
    rig.fill("q", 1..=500).await;
    for (count, expected) in [(1, 1..=1), (100, 2..=101), (250, 102..=351)] {
        assert_eq!(rig.run(&format!("consume -q q -n {count}")).await.success(), lines(expected));
    }
    assert_eq!(rig.run("consume -q q --drain -n 999").await.success(), lines(352..=500));
    assert_eq!(rig.run("consume -q q --drain").await.success(), "");
    rig.run("consume -q typo --drain").await.failure(1, &["no queue 'typo'"]);
}

#[tokio::test]
async fn a_count_acks_while_it_waits_and_keeps_an_auto_delete_queue() {
    let rig = Rig::new().await;
    rig.feed("publish -e amq.fanout -q q --auto-delete", lines(1..=2)).await.success();
    let consume = rig.start("consume -q q -n 5");
    consume.prints("2\n").await;
    eventually_eq("unacked messages", 0, async || rig.vhost.unacked("q").await).await;
    rig.feed("publish -e amq.fanout", lines(3..=5)).await.success();
    assert_eq!(consume.end().await.success(), lines(1..=5));
}

#[tokio::test]
async fn a_closed_pipe_or_a_full_disk_loses_nothing() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=1000).await;
    rig.run("consume -q q > /dev/full").await.failure(1, &["No space left", "0 written"]);
    let closed_pipe = "mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; exec leveret consume -q q >&4";
    rig.shell(closed_pipe).end().await.failure(1, &["Broken pipe", "0 written"]);

    let small_disk = "trap '' XFSZ; ulimit -f 2; exec leveret consume -q q > out";
    rig.shell(small_disk).end().await.failure(1, &["File too large"]);
    assert!(rig.read("out").len() > 1000);
    rig.run("consume -q q --drain >> out").await.success();
    assert_eq!(rig.read("out"), lines(1..=1000));
}

#[tokio::test]
async fn lines_longer_than_a_pipe_arrive_whole() {
    let rig = Rig::new().await;
    let input = ["a", "b", "c"].map(|letter| letter.repeat(1 << 20) + "\n").concat();
    rig.feed("publish -q q", &input).await.success();
    assert!(rig.run("consume -q q --drain").await.success() == input);
}

#[tokio::test]
async fn a_signal_ends_it_while_nothing_reads() {
    let rig = Rig::new().await;
    rig.feed("publish -q q -f file", "x".repeat(2 << 20)).await.success();
    let consume = rig.shell("mkfifo pipe; exec leveret consume -q q --drain 1<>pipe");
    eventually_eq("the delivery", 1, async || rig.vhost.unacked("q").await).await;
    consume.signal("TERM").await;
    consume.end().await.failure(1, &["interrupted"]);
    eventually_eq("the message", 1, async || rig.vhost.ready("q").await).await;
}

#[tokio::test]
async fn a_signal_is_a_failure_only_before_a_set_end() {
    let rig = Rig::new().await;
    for (flags, signal, status) in [("", "INT", 0), ("", "TERM", 0), ("-n 9", "TERM", 1)] {
        rig.fill("q", 1..=3).await;
        let consume = rig.start(&format!("consume -q q {flags}"));
        consume.prints("3\n").await;
        consume.signal(signal).await;
        assert_eq!(consume.end().await.failure(status, &[]).out, lines(1..=3));
        assert_eq!((rig.vhost.ready("q").await, rig.vhost.unacked("q").await), (0, 0));
    }
}

#[tokio::test]
async fn a_line_break_is_refused_in_a_pipe_and_escaped_on_a_terminal() {
    let rig = Rig::new().await;
    let queue = rig.client().await.queue("q").await.unwrap();
    for body in [&b"a"[..], b"b\n\x1b[2J\xc2\x9b\xff", b"c\xc2\x9b"] {
        queue.publish(Message::from(body)).await.unwrap();
    }
    let ended = rig.run("consume -q q").await.failure(1, &["line break", "--format envelope"]);
    assert_eq!(ended.out, "a\n");
    let shown = rig.on_terminal("leveret consume -q q -n 1").await;
    assert_eq!(shown, "b\\n\\u001b[2J\\u009b\\xff\r\n");
    let shown = rig.on_terminal("leveret consume -q q -n 1 -f envelope").await;
    assert!(shown.ends_with("\"body\":\"c\\u009b\"}\r\n"), "{shown}");
}

#[tokio::test]
async fn long_work_shows_its_progress_only_on_a_terminal() {
    let rig = Rig::new().await;
    let slow =
        "(echo a; until grep -qs published typescript; do sleep 0.1; done) | leveret publish -q q";
    assert!(rig.on_terminal(slow).await.contains("leveret: 1 published, "));
    assert_eq!(rig.feed("publish -q q", "a").await.err, "");
}

#[tokio::test]
async fn a_peek_sees_past_the_prefetch_and_leaves_all_in_order() {
    let rig = Rig::new().await;
    rig.feed("publish -q q --auto-delete", lines(1..=250)).await.success();
    assert_eq!(rig.run("consume -q q --peek -n 3").await.success(), lines(1..=3));
    assert_eq!(rig.run("consume -q q --peek").await.success(), lines(1..=250));
    assert_eq!(rig.run("consume -q q --drain").await.success(), lines(1..=250));
    rig.run("consume -q typo --peek").await.failure(1, &["no queue 'typo'"]);
}

#[tokio::test]
async fn a_peek_spends_no_delivery_limit_unasked() {
    let rig = Rig::new().await;
    let client = rig.client().await;
    client.queue(QueueSpec::quorum("q").argument("x-delivery-limit", 1)).await.unwrap();
    client.queue(QueueSpec::stream("log")).await.unwrap();
    rig.fill("q", 1..=1).await;
    for _ in 0..2 {
        rig.run("consume -q q --peek").await.failure(1, &["q is a quorum queue"]);
    }
    assert_eq!(rig.run("consume -q q --peek --count-as-delivery").await.success(), "1\n");
    assert_eq!(rig.run("consume -q q -n 1").await.success(), "1\n");
    rig.run("consume -q log --peek").await.failure(1, &["log is a stream"]);
}

#[tokio::test]
async fn an_exchange_is_read_through_a_private_queue() {
    let rig = Rig::new().await;
    let consume = rig.start("consume --exchange amq.topic --routing-key 'app.*' -n 2");
    eventually("the binding", async || !rig.vhost.bindings().await.is_empty()).await;
    rig.feed("publish -e amq.topic -k other --subscribe-mode", "no").await.success();
    rig.feed("publish -e amq.topic -k app.error", lines(1..=2)).await.success();
    assert_eq!(consume.end().await.success(), lines(1..=2));
    eventually("its queue to go", async || rig.vhost.queues().await.is_empty()).await;
}

#[tokio::test]
async fn a_count_is_read_from_a_stream_through_a_lull() {
    let rig = Rig::new().await;
    let log = rig.client().await.queue(QueueSpec::stream("log")).await.unwrap();
    let consume = rig.start("consume -q log -n 3");
    eventually_eq("the consumer", "[{1,0}]", async || rig.vhost.consuming_channels().await).await;
    for number in 1..=3 {
        log.publish(number.to_string()).await.unwrap();
        consume.prints(&number.to_string()).await;
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    }
    assert_eq!(consume.end().await.success(), lines(1..=3));
}

#[tokio::test]
async fn each_routing_key_is_bound() {
    let rig = Rig::new().await;
    let consume = rig.start("consume -e amq.direct -k a -k b -n 2");
    eventually_eq("the bindings", 2, async || rig.vhost.bindings().await.len()).await;
    rig.feed("publish -e amq.direct -k b", "1").await.success();
    rig.feed("publish -e amq.direct -k a", "2").await.success();
    assert_eq!(consume.end().await.success(), lines(1..=2));
}

#[tokio::test]
async fn a_peek_that_the_queue_refuses_ends_at_once() {
    let rig = Rig::new().await;
    rig.client().await.queue(QueueSpec::quorum("q").single_active_consumer()).await.unwrap();
    rig.fill("q", 1..=3).await;
    let ended = rig.run("consume -q q --peek --count-as-delivery").await.failure(1, &["405"]);
    assert!(!ended.err.contains("starts again"), "{}", ended.err);
    assert_eq!(rig.run("consume -q q -n 2").await.success(), lines(1..=2));
    assert_eq!(rig.run("consume -q q --drain").await.success(), "3\n");
}
