//! What recovery puts back, and what it leaves out.

use leveret::{ConsumeOptions, Event, ExchangeSpec, QueueSpec, ReplyCode, Status};

use super::rig::{Rig, SECOND, event, fill, next, receive};
use crate::support::{Binding, Broker, RawClient, eventually, eventually_eq, method};

/// Builds one of everything, and checks that all of it works after `fault`.
async fn everything_returns_after(rig: &Rig, fault: impl AsyncFnOnce()) {
    let Rig { vhost, client, .. } = rig;
    let front = client.exchange(ExchangeSpec::topic("front").durable(false)).await.unwrap();
    let back = client.exchange(ExchangeSpec::fanout("back").auto_delete()).await.unwrap();
    back.bind("front", "news.*").await.unwrap();
    let mut consumers = vec![back.subscribe([""]).await.unwrap()];
    for spec in [
        QueueSpec::classic("classic"),
        QueueSpec::quorum("quorum"),
        QueueSpec::stream("stream"),
        QueueSpec::classic("exclusive").exclusive(),
        QueueSpec::classic("fleeting").auto_delete(),
    ] {
        let queue = client.queue(spec.bind("back", "")).await.unwrap();
        consumers.push(queue.consume().await.unwrap());
    }
    let backlog = client.queue("backlog").await.unwrap();
    fill(&backlog, 10).await;
    let _idle = backlog.consume_with(ConsumeOptions::new().prefetch(3)).await.unwrap();
    front.publish("news.old", "before").await.unwrap();
    for consumer in &mut consumers {
        receive(consumer, "before").await;
    }

    let reconnects = client.counters().reconnects;
    fault().await;
    rig.recovers(reconnects + 2).await;
    eventually_eq("the old connections to end", 2, async || vhost.connections().await).await;
    eventually_eq("all bindings", 7, async || vhost.bindings().await.len()).await;

    front.publish("news.new", "after").await.unwrap();
    for consumer in &mut consumers {
        receive(consumer, "after").await;
        assert!(consumer.interruptions() >= 1);
    }
    assert_eq!(vhost.exchanges().await, ["back", "front"]);
    let held = async || (vhost.consumers("backlog").await, vhost.unacked("backlog").await);
    eventually_eq("one consumer with its prefetch", (1, 3), held).await;
}

#[tokio::test]
async fn everything_returns_after_a_cut() {
    let rig = Rig::new().await;
    everything_returns_after(&rig, async || rig.proxy.cut()).await;
}

#[tokio::test]
async fn everything_returns_after_a_freeze() {
    let rig = Rig::with(|it| it.heartbeat(2 * SECOND)).await;
    everything_returns_after(&rig, async || rig.proxy.freeze_existing()).await;
}

#[tokio::test]
async fn everything_returns_after_a_forced_close() {
    let rig = Rig::new().await;
    everything_returns_after(&rig, async || assert_eq!(rig.vhost.force_close().await, 2)).await;
}

#[tokio::test]
async fn everything_returns_after_a_restart() {
    let broker = Broker::exclusive().await;
    let rig = Rig::on(broker.vhost().await, |defaults| defaults).await;
    everything_returns_after(&rig, async || broker.restart().await).await;
}

#[tokio::test]
async fn a_broker_that_has_lost_everything_is_furnished_before_the_resends() {
    let rig = Rig::new().await;
    let orders = rig.client.exchange(ExchangeSpec::direct("orders")).await.unwrap();
    let queue = rig.client.queue(QueueSpec::quorum("new").bind("orders", "new")).await.unwrap();
    queue.bind("orders", "kept").await.unwrap();
    queue.bind("orders", "undone").await.unwrap();
    queue.unbind("orders", "undone").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    orders.publish("new", "before").await.unwrap();

    rig.go_offline().await;
    rig.vhost.delete_queue("new").await;
    rig.vhost.delete_exchange("orders").await;
    let confirm = orders.submit("kept", "meanwhile").await.unwrap();
    rig.proxy.admit();

    confirm.await.unwrap();
    receive(&mut consumer, "meanwhile").await;
    let expected = ["kept", "new"].map(|key| Binding::new("orders", "new", key));
    assert_eq!(rig.vhost.bindings().await, expected);
}

#[tokio::test]
async fn a_private_queue_returns_under_a_new_name_and_dropped_handles_stay_gone() {
    let rig = Rig::new().await;
    let Rig { vhost, proxy, client } = &rig;
    let logs = client.exchange(ExchangeSpec::topic("logs")).await.unwrap();
    let mut subscriber = logs.subscribe(["app.*"]).await.unwrap();
    let [old_name] = vhost.queues().await.try_into().unwrap();
    let spec = QueueSpec::classic("dropped").auto_delete().bind("logs", "#");
    drop(client.queue(spec).await.unwrap().consume().await.unwrap());
    eventually("the auto-delete", async || !vhost.has_queue("dropped").await).await;

    proxy.forget_sent();
    vhost.force_close().await;
    rig.recovers(1).await;

    eventually("the old queue to go", async || !vhost.has_queue(&old_name).await).await;
    let [new_name] = vhost.queues().await.try_into().unwrap();
    assert_eq!(vhost.bindings().await, [Binding::new("logs", &new_name, "app.*")]);
    assert_eq!(proxy.sent_methods(method::QUEUE_DECLARE).len(), 1);
    assert_eq!(proxy.sent_methods(method::BASIC_CONSUME).len(), 1);
    logs.publish("app.up", "after").await.unwrap();
    receive(&mut subscriber, "after").await;
    assert_eq!(subscriber.interruptions(), 1);
}

#[tokio::test]
async fn an_exclusive_queue_is_retried_until_the_old_connection_dies() {
    let rig = Rig::new().await;
    let Rig { vhost, proxy, client } = &rig;
    let replies = client.queue(QueueSpec::classic("rpc.1").exclusive()).await.unwrap();
    let jobs = client.queue("jobs").await.unwrap();
    let mut from_replies = replies.consume().await.unwrap();
    let mut from_jobs = jobs.consume().await.unwrap();
    let mut events = client.events();

    proxy.cut_client_side();
    for _ in 0..2 {
        let refusal = event(&mut events, |event| match event {
            Event::RestoreFailed { name, error } => Some((name, error.code())),
            _ => None,
        });
        assert_eq!(refusal.await, ("rpc.1".into(), Some(ReplyCode::RESOURCE_LOCKED)));
    }
    // The broker shares these between the dead consumer and the new one.
    eventually_eq("the other consumer", 2, async || vhost.consumers("jobs").await).await;
    fill(&jobs, 2).await;
    next(&mut from_jobs).await.ack().unwrap();
    assert_eq!(client.status(), Status::Recovering);

    vhost
        .eval(
            r#"{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, <<"rpc.1">>)),
            rabbit_reader:shutdown(amqqueue:get_exclusive_owner(Queue), "its client is gone")"#,
        )
        .await;
    rig.reaches(Status::Connected).await;
    replies.publish("reply").await.unwrap();
    receive(&mut from_replies, "reply").await;
    assert_eq!(client.counters().reconnects, 1);
}

#[tokio::test]
async fn recovery_starts_over_wherever_it_is_cut() {
    let rig = Rig::new().await;
    let Rig { vhost, proxy, client } = &rig;
    let logs = client.exchange(ExchangeSpec::topic("logs")).await.unwrap();
    let jobs = client.queue(QueueSpec::classic("jobs").bind("logs", "#")).await.unwrap();
    let mut consumers = [jobs.consume().await.unwrap(), logs.subscribe(["#"]).await.unwrap()];
    proxy.cut();
    rig.recovers(1).await;
    let frames = proxy.sent_on(1).len();
    assert!(frames > 10, "a whole recovery took only {frames} frames");

    for frame in 1..=frames {
        let mut events = client.events();
        rig.go_offline().await;
        event(&mut events, |it| matches!(it, Event::ConnectFailed(_)).then_some(())).await;
        let last = proxy.accepted() + 1;
        proxy.cut_next_after(frame);
        proxy.admit();

        event(&mut events, |it| matches!(it, Event::Recovered).then_some(())).await;
        assert_eq!(proxy.accepted(), last + 1, "reported ready though cut after frame {frame}");
        let methods = proxy.sent_on(last).into_iter().filter_map(|frame| frame.as_method());
        assert_eq!(methods.filter(|it| it.id == method::BASIC_CONSUME).count(), 2);
    }

    let state = async || (vhost.queues().await.len(), vhost.consumers("jobs").await);
    eventually_eq("each queue and consumer once", (2, 1), state).await;
    logs.publish("key", "after").await.unwrap();
    for consumer in &mut consumers {
        receive(consumer, "after").await;
    }
}

#[tokio::test]
async fn a_queue_that_cannot_be_restored_is_reported_and_holds_up_no_other() {
    let rig = Rig::new().await;
    let _changed = rig.client.queue(QueueSpec::classic("changed").max_length(5)).await.unwrap();
    let other = rig.client.queue("other").await.unwrap();
    let mut events = rig.client.events();

    rig.go_offline().await;
    rig.vhost.delete_queue("changed").await;
    RawClient::connect(&rig.vhost).await.declare_queue("changed").await;
    rig.proxy.admit();

    let refusal = event(&mut events, |event| match event {
        Event::RestoreFailed { name, error } => Some((name, error.code())),
        _ => None,
    });
    assert_eq!(refusal.await, ("changed".into(), Some(ReplyCode::PRECONDITION_FAILED)));
    other.publish("after").await.unwrap();
    rig.recovers(1).await;
}

#[tokio::test]
async fn ten_thousand_queue_handles_come_through_a_cut() {
    const QUEUES: usize = 100;
    let rig = Rig::new().await;
    rig.proxy.stop_recording();
    let mut handles = Vec::new();
    for number in 0..10_000 {
        handles.push(rig.client.queue(format!("queue-{}", number % QUEUES)).await.unwrap());
    }

    rig.go_offline().await;
    rig.vhost.delete_queue("queue-99").await;
    rig.proxy.admit();

    let publishes = handles.iter().map(|handle| handle.publish("after"));
    futures_util::future::try_join_all(publishes).await.unwrap();
    assert_eq!(rig.vhost.ready("queue-99").await, handles.len() / QUEUES);
    eventually("few channels", async || rig.vhost.channels().await < 10).await;
}
