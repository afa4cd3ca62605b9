//! `leveret move`.

use leveret::{Message, QueueSpec, Value};

use super::rig::{Rig, lines};

#[tokio::test]
async fn messages_keep_their_order_properties_and_keys_between_hosts() {
    let (here, there) = (Rig::new().await, Rig::new().await);
    let (from, to) = (here.vhost.url(), there.vhost.url());
    here.feed("publish -e amq.fanout -q q -k old -H a=b -P priority=4", lines(1..=300))
        .await
        .success();
    let before = here.run("consume -q q -f envelope --peek").await.success();
    there.run("publish -e amq.fanout -q q").await.success();

    let route = format!("move --from '{from}?queue=q' --to '{to}?exchange=amq.fanout'");
    here.run(&format!("{route} --count 120")).await.success();
    assert_eq!((here.vhost.ready("q").await, there.vhost.ready("q").await), (180, 120));
    here.run(&format!("{route} --drain")).await.success();
    assert_eq!(there.run("consume -q q -f envelope --drain").await.success(), before);
    assert_eq!(here.vhost.ready("q").await, 0);
}

#[tokio::test]
async fn what_the_destination_refuses_stays_in_the_source() {
    let rig = Rig::new().await;
    rig.client().await.queue(QueueSpec::classic("short").max_length(5)).await.unwrap();
    rig.fill("q", 1..=20).await;
    let url = rig.vhost.url();
    for (to, cause) in [("exchange=amq.direct", "NO_ROUTE"), ("queue=short", "5 moved")] {
        rig.run(&format!("move --from '{url}?queue=q' --to '{url}?{to}'"))
            .await
            .failure(1, &[cause]);
    }
    assert_eq!(rig.run("consume -q short --drain").await.success(), lines(1..=5));
    assert_eq!(rig.run("consume -q q --drain").await.success(), lines(6..=20));
}

#[tokio::test]
async fn a_cc_header_takes_no_copy_past_the_queue_that_is_named() {
    let rig = Rig::new().await;
    let client = rig.client().await;
    client.queue("copied").await.unwrap();
    let message = Message::text("hello").header("CC", vec![Value::from("copied")]);
    client.queue("first").await.unwrap().publish(message).await.unwrap();
    let url = rig.vhost.url();

    let backup = rig.run("consume -q first -f envelope --drain").await.success();
    rig.feed("publish -q restored -f envelope", backup).await.success();
    let route = format!("--from '{url}?queue=copied' --to '{url}?queue=moved'");
    rig.run(&format!("move {route} --drain")).await.success();

    assert_eq!(rig.vhost.ready("copied").await, 0);
    for queue in ["restored", "moved"] {
        let all = rig.run(&format!("consume -q {queue} -f envelope --drain")).await.success();
        assert_eq!(all.lines().count(), 1);
        assert!(all.contains(r#""leveret-v1-cc":["copied"]"#), "{all}");
    }
}

#[tokio::test]
async fn a_destination_that_leads_back_gets_each_message_once() {
    let rig = Rig::new().await;
    rig.feed("publish -q q -e amq.fanout", lines(1..=3)).await.success();
    let proxy = rig.vhost.proxy();
    let route = |to| format!("move --from '{}?queue=q' --to '{to}'", rig.vhost.url());
    for url in [rig.vhost.url(), rig.vhost.url_via(&proxy)] {
        rig.run(&route(format!("{url}?queue=q"))).await.failure(2, &["the same queue"]);
        for keys in ["queue=q", "exchange=amq.fanout"] {
            let once = format!("{} --drain", route(format!("{url}?{keys}")));
            assert_eq!(rig.run(&once).await.success(), "3 moved\n");
        }
    }
    rig.run(&format!("move {} --count 1", rig.route("queue=q", "queue=q"))).await.success();
    assert_eq!(rig.bodies("q").await, ["2", "3", "1"]);
}

#[tokio::test]
async fn a_new_destination_has_the_type_of_the_source_or_the_one_asked_for() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    rig.fill("q", 1..=3).await;
    let said = rig.run(&format!("move {} --drain", rig.route("queue=q", "queue=r"))).await;
    assert_eq!(said.success(), "created the quorum queue r\n3 moved\n");
    let route = rig.route("queue=r", "queue=s&queue_argument=x-max-priority=4");
    let said = rig.run(&format!("move {route} --drain --queue-type classic")).await;
    assert_eq!(said.success(), "created the classic queue s\n3 moved\n");

    // The broker would refuse these if any setting differed.
    let client = rig.client().await;
    client.queue(QueueSpec::quorum("r")).await.unwrap();
    client.queue(QueueSpec::classic("s").max_priority(4)).await.unwrap();
}

#[tokio::test]
async fn the_messages_of_another_user_are_carried_in_order() {
    let rig = Rig::new().await;
    let other = rig.user([".*"; 3]).await;
    let name = format!("{}-user", rig.vhost.name());
    rig.feed("publish -q q -P user_id=guest", lines(1..=2)).await.success();
    rig.feed(&format!("publish -q q -P user_id={name} --url {other}"), lines(3..=5))
        .await
        .success();
    rig.fill("q", 6..=7).await;

    let moved = rig.run(&format!("move {} --drain", rig.route("queue=q", "queue=r"))).await;
    moved.failure(0, &["goes in a header"]);
    let count = |flag: String| format!("consume -q r --dry-run --where {flag}");
    for (condition, expected) in
        [("user_id=guest".into(), 2), (format!("leveret-v1-user-id={name}"), 3)]
    {
        assert!(rig.run(&count(condition)).await.success().starts_with(&format!("{expected} ")));
    }
    assert_eq!(rig.run("consume -q r --drain").await.success(), lines(1..=7));
}
