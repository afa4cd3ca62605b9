//! Lost connections.

use std::time::Duration;

use super::rig::{Rig, distinct, lines};
use crate::support::{eventually, eventually_eq};

#[tokio::test]
async fn publish_sends_again_what_was_not_confirmed() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q").await;
    let proxy = rig.vhost.proxy();
    proxy.cut_next_after(500);
    let publish = format!("publish -q q --url {}", rig.vhost.url_via(&proxy));
    rig.feed(&publish, lines(1..=1000)).await.failure(0, &["disconnected"]);
    assert_eq!(distinct(&rig.run("consume -q q --drain").await.success()), lines(1..=1000));
}

#[tokio::test]
async fn publish_keeps_what_outlasts_its_timeout() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q").await;
    let proxy = rig.vhost.proxy();
    let url = rig.vhost.url_via(&proxy);
    let mut publish = rig.start(&format!("publish -q q --url {url} --timeout 3s --failed failed"));
    publish.send("1\n").await;
    eventually_eq("the first line", 1, async || rig.vhost.ready("q").await).await;
    proxy.refuse();
    proxy.cut();
    publish.says("disconnected").await;
    publish.send("2\n").await;
    publish.end().await.failure(1, &["line 2: the message was not sent"]);
    assert!(rig.read("failed").ends_with("2\n"));
}

#[tokio::test]
async fn a_count_is_never_exceeded_though_acks_are_lost_or_stale() {
    let rig = Rig::new().await;
    for frames in [10, 12, 15] {
        rig.fill("q", 1..=400).await;
        let proxy = rig.vhost.proxy();
        proxy.cut_next_after(frames);
        let consume =
            format!("consume -q q -n 300 --prefetch 20 --url {}", rig.vhost.url_via(&proxy));
        let ended = rig.run(&consume).await.failure(0, &["disconnected"]);
        let removed = distinct(&ended.out).lines().count();
        assert_eq!((ended.out.lines().count(), distinct(&ended.out)), (300, lines(1..=removed)));
        assert_eq!(rig.run("consume -q q --drain").await.success(), lines(removed + 1..=400));
    }
}

#[tokio::test]
async fn move_drains_through_a_cut_on_either_side() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=1000).await;
    let proxies = [rig.vhost.proxy(), rig.vhost.proxy()];
    proxies[0].cut_next_after(12);
    proxies[1].cut_next_after(900);
    let [from, to] = proxies.each_ref().map(|proxy| rig.vhost.url_via(proxy));
    rig.run(&format!("move --from '{from}?queue=q' --to '{to}?queue=r' --drain")).await.success();
    assert_eq!(proxies.map(|proxy| proxy.accepted()), [2, 2]);
    assert_eq!(rig.vhost.ready("q").await, 0);
    assert_eq!(distinct(&rig.run("consume -q r --drain").await.success()), lines(1..=1000));
}

#[tokio::test]
async fn a_peek_starts_again() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=500).await;
    let proxy = rig.vhost.proxy();
    proxy.delay_replies(Duration::from_millis(30));
    let peek =
        rig.start(&format!("consume -q q --peek --prefetch 1 --url {}", rig.vhost.url_via(&proxy)));
    peek.prints("3\n").await;
    proxy.cut();
    proxy.delay_replies(Duration::ZERO);
    let ended = peek.end().await.failure(0, &["starts again"]);
    assert_eq!(distinct(&ended.out), lines(1..=500));
    eventually_eq("the messages", 500, async || rig.vhost.ready("q").await).await;
}

#[tokio::test]
async fn a_subscriber_gets_a_new_queue_and_tells_of_the_gap() {
    let rig = Rig::new().await;
    let consume = rig.start("consume -e amq.fanout -k any -n 2");
    eventually("the binding", async || !rig.vhost.bindings().await.is_empty()).await;
    rig.feed("publish -e amq.fanout", "1").await.success();
    consume.prints("1\n").await;
    rig.vhost.force_close().await;
    consume.says("recovered").await;
    rig.feed("publish -e amq.fanout", "2").await.success();
    assert_eq!(consume.end().await.failure(0, &["are missed"]).out, lines(1..=2));
}

#[tokio::test]
async fn a_second_signal_does_not_wait_for_a_silent_broker() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=1).await;
    let proxy = rig.vhost.proxy();
    let consume = rig.start(&format!("consume -q q --url {}", rig.vhost.url_via(&proxy)));
    consume.prints("1\n").await;
    proxy.freeze();
    consume.signal("INT").await;
    consume.signal("TERM").await;
    consume.end().await.failure(1, &["second signal"]);
}
