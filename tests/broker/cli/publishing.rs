//! `leveret publish`.

use leveret::{ExchangeSpec, QueueSpec, Table, Value};

use super::rig::{Rig, lines};
use crate::support::{Binding, eventually_eq};

#[tokio::test]
async fn a_line_goes_as_soon_as_it_arrives_and_a_signal_says_how_far_it_got() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q").await;
    let mut publish = rig.start("publish --queue q");
    publish.send("1\n").await;
    eventually_eq("the line", 1, async || rig.vhost.ready("q").await).await;
    publish.signal("INT").await;
    publish.end().await.failure(1, &["1 published, 0 failed; interrupted", "after line 1"]);
}

#[tokio::test]
async fn a_failure_ends_it_while_the_input_is_idle() {
    let rig = Rig::new().await;
    let mut publish = rig.start("publish --exchange amq.direct --routing-key nobody");
    publish.send("\nlost\n").await;
    publish.end().await.failure(1, &["line 2: ", "NO_ROUTE", "0 published, 1 failed; stopped"]);
    rig.feed("publish --exchange amq.direct --subscribe-mode", "unheard").await.success();
}

#[tokio::test]
async fn stop_sends_nothing_after_the_failure() {
    let rig = Rig::new().await;
    let ended = rig.feed("publish -q q -f json", "1\noops\n3\n").await;
    ended.failure(1, &["line 2: not JSON", "1 published, 1 failed", "nothing after line 2"]);
    assert_eq!(rig.bodies("q").await, ["1"]);

    rig.client().await.queue(QueueSpec::classic("short").max_length(2)).await.unwrap();
    let ended = rig.feed("publish -q short --in-flight 1", lines(1..=9)).await;
    ended.failure(1, &["2 published, 1 failed", "nothing after line 3"]);
}

#[tokio::test]
async fn failed_items_can_be_published_again() {
    let rig = Rig::new().await;
    rig.write("a.txt", "one\ntwo");
    for (format, input, again, bodies) in [
        ("lines", "a\r\n\r\nb", "lines", &["a", "b"][..]),
        ("json", "[\n {\n  \"a\": 1\n },\n 2\n]", "json", &[r#"{"a":1}"#, "2"]),
        ("json", "[[1,2]]", "json", &["[1,2]"]),
        ("json", "[1]\n[2]\n", "json", &["[1]", "[2]"]),
        ("file a.txt", "", "envelope", &["one\ntwo"]),
    ] {
        rig.write("failed", "");
        let nowhere =
            format!("publish -e amq.direct --on-error continue --failed failed -f {format}");
        rig.feed(&nowhere, input).await.failure(1, &[&format!("{} kept in failed", bodies.len())]);
        rig.run(&format!("publish -q q -f {again} failed")).await.success();
        assert_eq!(rig.bodies("q").await, bodies);
    }
}

#[tokio::test]
async fn the_failed_file_never_replaces_the_input_and_must_be_writable() {
    let rig = Rig::new().await;
    rig.write("items", "precious\n");
    for input in ["items", "< items"] {
        rig.run(&format!("publish -q q --failed ./items {input}")).await.failure(2, &["not empty"]);
    }
    assert_eq!(rig.read("items"), "precious\n");
    let ended = rig.run("publish -e amq.direct --on-error continue --failed /dev/full items").await;
    ended.failure(1, &["items, line 1: cannot keep it"]);
}

#[tokio::test]
async fn an_items_fields_name_its_route_and_headers() {
    let rig = Rig::new().await;
    let input = r#"{"to":"a","id":12345678901234567890,"tags":[{"b c":"x\"y"}]}
        {"to":"b","id":true,"tags":[{"b c":""}]}
        {"id":3,"tags":[{"b c":""}]}
        {"to":null,"id":4,"tags":[{"b c":""}]}"#;
    let arguments = r#"publish -f json --on-error continue -e 'x.{{$json.to}}' --type topic
        -q 'q.{{ $json.to }}' -k 'app.{{ $json.id }}' -H 'tag=<{{ $json.tags[0]["b c"] }}>'
        -H plain=1 -P 'message-id={{ $json.id }}' -P priority=3"#;
    let ended = rig.feed(&arguments.replace('\n', " "), input).await;
    ended.failure(1, &["line 3: $json.to is missing", "line 4: $json.to is null", "2 published"]);
    let bindings = [("x.a", "q.a", "app.12345678901234567890"), ("x.b", "q.b", "app.true")];
    assert_eq!(rig.vhost.bindings().await, bindings.map(|(x, q, key)| Binding::new(x, q, key)));

    let delivery = rig.client().await.queue("q.a").await.unwrap().get().await.unwrap().unwrap();
    let properties = delivery.properties();
    assert_eq!(properties.content_type().unwrap(), "application/json");
    assert_eq!(properties.message_id().unwrap(), "12345678901234567890");
    assert_eq!((properties.priority(), properties.is_persistent()), (Some(3), true));
    let headers = Table::new().with("tag", "<x\"y>").with("plain", "1");
    assert_eq!(delivery.headers().unwrap(), headers);
}

#[tokio::test]
async fn flags_say_how_to_declare() {
    let rig = Rig::new().await;
    rig.feed("publish -q q --check-only", "a").await.failure(1, &["404"]);
    rig.feed("publish -e x --type fanout --check-only", "a").await.failure(1, &["404"]);
    let declare = "publish -q q -e x --type fanout --auto-delete --alternate-exchange amq.fanout";
    rig.feed(declare, "a").await.success();

    // The broker would refuse these if any setting differed.
    let client = rig.client().await;
    client.exchange(ExchangeSpec::fanout("x").auto_delete().alternate("amq.fanout")).await.unwrap();
    client.queue(QueueSpec::named("q").auto_delete()).await.unwrap();
    rig.feed("publish -q r -e y --type direct --durable=false", "a").await.success();
    client.exchange(ExchangeSpec::direct("y").durable(false)).await.unwrap();
    client.queue(QueueSpec::named("r").durable(false)).await.unwrap();
}

#[tokio::test]
async fn a_delayed_message_comes_no_sooner() {
    let rig = Rig::new().await;
    let start = std::time::Instant::now();
    rig.feed("publish -q q --delay 2s", "later").await.success();
    assert_eq!(rig.run("consume -q q -n 1").await.success(), "later\n");
    assert!(start.elapsed().as_secs() >= 2);
}

#[tokio::test]
async fn a_header_can_have_a_type() {
    let rig = Rig::new().await;
    let flags = r#"-H n:=5 -H text=5 -H ok:=true -H 'list:=[1.5,"a"]' -H 'user:={{ $json.user }}'"#;
    rig.feed(&format!("publish -q q -f json {flags}"), r#"{"user":{"id":7}}"#).await.success();
    let delivery = rig.client().await.queue("q").await.unwrap().get().await.unwrap().unwrap();
    let expected = Table::new()
        .with("n", 5_i64)
        .with("text", "5")
        .with("ok", true)
        .with("list", vec![Value::F64(1.5), "a".into()])
        .with("user", Table::new().with("id", 7_i64));
    assert_eq!(delivery.headers().unwrap(), expected);
    rig.run("publish -q q -H n:=five").await.failure(2, &["n:= needs JSON"]);
}

#[tokio::test]
async fn writing_to_the_default_exchange_is_all_that_it_needs() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q").await;
    let url = rig.user(["", "^amq.default$", ""]).await;
    for flags in ["", "--no-declare-queue", "--no-persistence"] {
        rig.feed(&format!("publish -q q --url {url} {flags}"), "1").await.success();
    }
    assert_eq!(rig.vhost.ready("q").await, 3);
}

#[tokio::test]
async fn transient_messages_go_to_a_durable_queue() {
    let rig = Rig::new().await;
    rig.feed("publish -q q --no-persistence --queue-type quorum", "1").await.success();
    let queue = rig.client().await.queue(QueueSpec::quorum("q")).await.unwrap();
    assert_eq!(queue.get().await.unwrap().unwrap().properties().delivery_mode(), Some(1));
}

#[tokio::test]
async fn a_delay_can_stay_under_a_prefix() {
    let rig = Rig::new().await;
    rig.feed("publish -q shop.q --delay 200ms --delay-prefix shop.", "later").await.success();
    let shown = rig.run("consume -q shop.q -n 1 -f pretty").await.success();
    assert!(shown.contains("  later\n") && !shown.contains("died:"), "{shown}");
    let queues = rig.vhost.queues().await;
    assert!(queues.iter().all(|name| name.starts_with("shop.")), "{queues:?}");
}
