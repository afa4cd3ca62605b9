//! Each queue setting, and the three ways to make sure of a queue.

use leveret::{Client, ErrorKind, Message, QueueSpec};

use super::rig::{Rig, acked, fails, millis, refused};
use crate::support::{Binding, eventually_eq, method};

/// Durable, auto-delete, exclusive and the sorted arguments, as the broker has them.
async fn settings(rig: &Rig, queue: &str) -> String {
    let expression = format!(
        r#"{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, <<"{queue}">>)),
        {{amqqueue:is_durable(Queue), amqqueue:is_auto_delete(Queue),
            is_pid(amqqueue:get_exclusive_owner(Queue)),
            lists:sort([{{Key, Value}} || {{Key, _, Value}} <- amqqueue:get_arguments(Queue)])}}"#
    );
    rig.vhost.eval(&expression).await.replace(['<', '>', '"'], "")
}

#[tokio::test]
async fn each_setting_reaches_the_broker() {
    let rig = Rig::new().await;
    let limited = QueueSpec::quorum("a").max_length(5).max_bytes(6).argument("x-delivery-limit", 7);
    let timed = QueueSpec::classic("b").message_ttl(millis(1500)).expires_after(millis(600_000));
    for (spec, expected) in [
        (
            limited,
            "{true,false,false,[{x-delivery-limit,7},{x-max-length,5},{x-max-length-bytes,6},\
             {x-overflow,reject-publish},{x-queue-type,quorum}]}",
        ),
        (
            timed.auto_delete(),
            "{true,true,false,[{x-expires,600000},{x-message-ttl,1500},{x-queue-type,classic}]}",
        ),
        (
            QueueSpec::named("c").durable(false).exclusive().max_priority(9),
            "{false,false,true,[{x-max-priority,9},{x-queue-type,classic}]}",
        ),
    ] {
        let queue = rig.queue(spec).await;
        assert_eq!(settings(&rig, &queue.name()).await, expected);
    }
    rig.queue("bare").await;
    assert!(settings(&rig, "bare").await.starts_with("{true,false,false,"));
}

#[tokio::test]
async fn a_bare_name_takes_any_queue_and_a_setting_must_match() {
    let rig = Rig::new().await;
    rig.raw().await.declare_quorum_queue("q").await;
    let queue = rig.queue("q").await;
    rig.queue(QueueSpec::classic("q").if_missing()).await;
    rig.queue(QueueSpec::quorum("q")).await;

    let (mismatch, other) =
        tokio::join!(rig.client.queue(QueueSpec::classic("q")), rig.client.queue("other"));
    assert!(!refused(mismatch, 406, "inequivalent arg 'x-queue-type'").is_retryable());
    other.unwrap();
    queue.publish("unharmed").await.unwrap();
    assert_eq!(rig.drain("q").await, ["unharmed"]);
}

#[tokio::test]
async fn checking_never_creates_and_skipping_sends_nothing() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let unchecked = rig.queue(QueueSpec::named("q").unchecked()).await;
    fails(unchecked.publish("early").await, ErrorKind::Unroutable, "");
    assert_eq!(proxy.sent_methods(method::QUEUE_DECLARE), []);
    refused(unchecked.consume().await, 404, "no queue 'q'");

    let existing = QueueSpec::named("q").existing();
    assert!(!refused(rig.client.queue(existing.clone()).await, 404, "no queue 'q'").is_retryable());
    assert_eq!(rig.vhost.queues().await, [""; 0]);
    rig.raw().await.declare_queue("q").await;
    unchecked.publish("late").await.unwrap();
    assert_eq!(rig.queue(existing).await.depth().await.unwrap(), 1);
}

#[tokio::test]
async fn a_queue_is_counted_fetched_from_purged_and_deleted() {
    let rig = Rig::new().await;
    for spec in [QueueSpec::classic("classic"), QueueSpec::quorum("quorum")] {
        let queue = rig.filled(spec, 5).await;
        let info = queue.info().await.unwrap();
        assert_eq!((&info.name, info.messages, info.consumers), (&queue.name(), 5, 0));
        assert_eq!(acked(queue.get().await.unwrap().unwrap()), "0");
        rig.expect_counts(&info.name, 4, 0).await;
        assert_eq!(queue.purge().await.unwrap(), 4);
        assert!(queue.get().await.unwrap().is_none());
        queue.publish("last").await.unwrap();
        assert_eq!(queue.delete().await.unwrap(), 1);

        refused(queue.depth().await, 404, "no queue");
        refused(queue.get().await, 404, "no queue");
        fails(queue.publish("late").await, ErrorKind::Unroutable, "");
    }
    assert_eq!(rig.vhost.queues().await, [""; 0]);
}

#[tokio::test]
async fn bindings_are_made_and_removed() {
    let rig = Rig::new().await;
    let queue = rig.queue(QueueSpec::named("q").bind("amq.topic", "a.*")).await;
    queue.bind("amq.direct", "b").await.unwrap();
    refused(queue.bind("missing", "c").await, 404, "no exchange 'missing'");
    let bound = [Binding::new("amq.direct", "q", "b"), Binding::new("amq.topic", "q", "a.*")];
    assert_eq!(rig.vhost.bindings().await, bound);
    queue.unbind("amq.topic", "a.*").await.unwrap();
    queue.unbind("amq.topic", "never bound").await.unwrap();
    assert_eq!(rig.vhost.bindings().await, bound[..1]);
}

#[tokio::test]
async fn higher_priorities_go_first() {
    let rig = Rig::new().await;
    let queue = rig.queue(QueueSpec::named("q").max_priority(5)).await;
    for priority in [1, 5, 3] {
        queue.publish(Message::text(priority.to_string()).priority(priority)).await.unwrap();
    }
    assert_eq!(rig.drain("q").await, ["5", "3", "1"]);
}

#[tokio::test]
async fn dropped_rejected_and_expired_messages_are_dead_lettered() {
    let rig = Rig::new().await;
    rig.queue(QueueSpec::named("dead").bind("amq.direct", "died")).await;
    let spec = |name| {
        QueueSpec::classic(name).dead_letter_exchange("amq.direct").dead_letter_routing_key("died")
    };
    let ring = rig.filled(spec("ring").max_length(1).drop_oldest(), 2).await;
    ring.get().await.unwrap().unwrap().reject().unwrap();
    rig.expect_counts("dead", 2, 0).await;
    ring.publish(Message::text("own").expires_in(millis(1))).await.unwrap();
    rig.expect_counts("dead", 3, 0).await;
    rig.queue(spec("brief").message_ttl(millis(1))).await.publish("queue's").await.unwrap();
    rig.expect_counts("dead", 4, 0).await;
    assert_eq!(rig.drain("dead").await, ["0", "1", "own", "queue's"]);
}

#[tokio::test]
async fn temporary_queues_go_with_their_handle_consumer_or_client() {
    let rig = Rig::new().await;
    let queues = async || rig.vhost.queues().await;
    // Publishing comes first, so the exclusive queues are not on the first connection.
    let auto = rig.filled(QueueSpec::named("auto").auto_delete(), 1).await;
    let owned = rig.filled(QueueSpec::named("owned").exclusive(), 1).await;
    let private = rig.filled(QueueSpec::private(), 1).await;
    for queue in [&owned, &private] {
        assert_eq!(acked(queue.get().await.unwrap().unwrap()), "0");
    }
    let other = leveret::connect(rig.vhost.url()).await.unwrap();
    assert!(refused(other.queue("owned").await, 405, "exclusive").is_retryable());
    assert_eq!(rig.queue("owned").await.depth().await.unwrap(), 0);

    drop(private);
    eventually_eq("queues", ["auto", "owned"], queues).await;
    drop(auto.consume().await.unwrap());
    eventually_eq("queues", ["owned"], queues).await;
    rig.client.close().await.unwrap();
    eventually_eq("queues", [""; 0], queues).await;
}

#[tokio::test]
async fn a_user_who_may_not_configure_can_use_an_unchecked_queue() {
    let rig = Rig::new().await;
    rig.queue("q").await;
    let restrict = r#"ok = rabbit_auth_backend_internal:set_permissions(
        <<"guest">>, Vhost, <<"^$">>, <<"amq.default">>, <<"^q$">>, Actor)"#;
    rig.vhost.eval(restrict).await;
    let client = leveret::connect(rig.vhost.url()).await.unwrap();
    assert!(!refused(client.queue("new").await, 403, "'new'").is_retryable());

    let queue = client.queue(QueueSpec::named("q").unchecked()).await.unwrap();
    let forbidden = client.exchange("amq.topic").await.unwrap();
    let (bad, good) = tokio::join!(forbidden.publish("key", "no"), queue.publish("yes"));
    refused(bad, 403, "amq.topic");
    good.unwrap();
    assert_eq!(rig.drain("q").await, ["yes"]);
}
