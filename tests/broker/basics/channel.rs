//! The plain protocol.

use leveret::{Channel, Client, ConsumeOptions, ErrorKind, ExchangeSpec, Message, QueueSpec};
use leveret::{ReplyCode, Table};
use tokio::task::JoinSet;

use super::rig::{Rig, ack_next, acked, fails, next, numbers, refused, take};
use crate::support::{Binding, Content, Peer, eventually_eq, in_time, method};

/// A channel, and the queue `q` with this many messages.
async fn open(messages: usize) -> (Rig, Channel) {
    let rig = Rig::new().await;
    rig.filled("q", messages).await;
    let channel = rig.client.channel().await.unwrap();
    (rig, channel)
}

#[tokio::test]
async fn a_topology_is_built_used_and_taken_down() {
    let (rig, channel) = open(0).await;
    let none = Table::new();
    channel.exchange_declare(ExchangeSpec::topic("in")).await.unwrap();
    channel.exchange_declare(ExchangeSpec::fanout("out")).await.unwrap();
    channel.exchange_declare("in").await.unwrap();
    channel.exchange_bind("out", "in", "a.*", &none).await.unwrap();
    channel.queue_bind("q", "out", "", &none).await.unwrap();
    let private = channel.queue_declare(QueueSpec::private().bind("out", "")).await.unwrap().name;
    assert!(private.starts_with("amq.gen-"));

    channel.publish("in", "a.b", "one").await.unwrap();
    channel.submit("in", "a.c", "two").await.unwrap().await.unwrap();
    fails(channel.publish("in", "b", "lost").await, ErrorKind::Unroutable, "");
    assert_eq!(acked(channel.get("q").await.unwrap().unwrap()), "one");
    assert_eq!(channel.queue_declare(QueueSpec::named("q").existing()).await.unwrap().messages, 1);
    assert_eq!(channel.queue_purge("q").await.unwrap(), 1);
    assert!(channel.get("q").await.unwrap().is_none());

    channel.exchange_unbind("out", "in", "a.*", &none).await.unwrap();
    channel.queue_unbind("q", "out", "", &none).await.unwrap();
    assert_eq!(rig.vhost.bindings().await, [Binding::new("out", &private, "")]);
    assert_eq!(channel.queue_delete(&private, true, false).await.unwrap(), 2);
    channel.exchange_delete("in", true).await.unwrap();
    assert_eq!(rig.vhost.queues().await, ["q"]);
    assert_eq!(rig.vhost.exchanges().await, ["out"]);
}

#[tokio::test]
async fn a_refusal_ends_the_channel_and_spares_the_client() {
    let (rig, channel) = open(2).await;
    let mut consumer = channel.consume("q", ConsumeOptions::new().prefetch(1)).await.unwrap();
    let delivery = next(&mut consumer).await;
    refused(channel.queue_delete("q", false, true).await, 406, "not empty");

    let later = fails(channel.get("q").await, ErrorKind::Closed, "not empty");
    assert_eq!(later.code(), Some(ReplyCode::PRECONDITION_FAILED));
    assert_eq!(consumer.recv().await.unwrap_err().code(), later.code());
    fails(delivery.ack(), ErrorKind::Stale, "");
    channel.close().await.unwrap();

    let channel = rig.client.channel().await.unwrap();
    refused(channel.publish("missing", "", "").await, 404, "no exchange 'missing'");
    rig.expect_counts("q", 2, 0).await;
    rig.assert_never_reconnected();
}

#[tokio::test]
async fn a_channel_ends_with_its_connection_and_a_consumer_with_its_queue() {
    let (rig, channel) = open(0).await;
    let mut cancelled = channel.consume("q", ConsumeOptions::new()).await.unwrap();
    rig.vhost.delete_queue("q").await;
    fails(in_time("the cancel", cancelled.recv()).await, ErrorKind::Cancelled, "");

    channel.queue_declare("other").await.unwrap();
    let mut consumer = channel.consume("other", ConsumeOptions::new()).await.unwrap();
    rig.vhost.force_close().await;
    let error = in_time("the loss", consumer.recv()).await.unwrap_err();
    assert_eq!(error.code(), Some(ReplyCode::CONNECTION_FORCED));
    rig.client.channel().await.unwrap().publish("", "other", "new").await.unwrap();
    fails(channel.get("other").await, ErrorKind::Closed, "closed by the test");
    assert_eq!(rig.drain("other").await, ["new"]);
}

#[tokio::test]
async fn publishes_and_acks_take_effect_at_a_commit() {
    let (rig, channel) = open(2).await;
    rig.queue("out").await;
    channel.tx_select().await.unwrap();
    fails(channel.publish("", "out", "confirmed").await, ErrorKind::Invalid, "transaction");

    channel.publish_unconfirmed("", "out", "undone", true).await.unwrap();
    assert_eq!(acked(channel.get("q").await.unwrap().unwrap()), "0");
    channel.tx_rollback().await.unwrap();

    assert_eq!(acked(channel.get("q").await.unwrap().unwrap()), "1");
    channel.publish_unconfirmed("", "out", "done", true).await.unwrap();
    channel.publish_unconfirmed("", "missing", "returned", true).await.unwrap();
    channel.queue_declare("round-trip").await.unwrap();
    assert_eq!((rig.vhost.ready("out").await, rig.vhost.unacked("q").await), (0, 2));
    channel.tx_commit().await.unwrap();
    assert_eq!(channel.take_returned().len(), 1);

    channel.close().await.unwrap();
    rig.expect_counts("q", 1, 0).await;
    assert_eq!([rig.drain("q").await, rig.drain("out").await], [["0"], ["done"]]);
}

#[tokio::test]
async fn bare_publishes_come_back_only_if_mandatory_and_mix_with_confirmed_ones() {
    let (rig, channel) = open(0).await;
    let message = Message::text("back").header("n", 1);
    channel.publish_unconfirmed("amq.direct", "key", message, true).await.unwrap();
    channel.publish_unconfirmed("amq.direct", "key", "dropped", false).await.unwrap();
    channel.publish_unconfirmed("", "q", "0", true).await.unwrap();
    channel.publish("", "q", "1").await.unwrap();
    channel.publish_unconfirmed("", "missing", "also back", true).await.unwrap();
    channel.publish("", "q", "2").await.unwrap();
    fails(channel.tx_select().await, ErrorKind::Invalid, "confirm");

    let [first, second] = channel.take_returned().try_into().unwrap();
    assert!(first.exchange() == "amq.direct" && first.routing_key() == "key");
    assert_eq!(first.to_message().properties().header("n").unwrap(), Some(1.into()));
    assert_eq!(second.to_message().body(), "also back");
    assert!(channel.take_returned().is_empty());
    assert_eq!(rig.drain("q").await, numbers(0..3));
}

#[tokio::test]
async fn recover_brings_deliveries_again_and_makes_the_old_ones_stale() {
    let (rig, channel) = open(5).await;
    channel.qos(3, false).await.unwrap();
    let mut consumer = channel.consume("q", ConsumeOptions::new()).await.unwrap();
    let old = take(&mut consumer, 2).await;
    rig.expect_counts("q", 2, 3).await;
    channel.recover().await.unwrap();
    for delivery in old {
        fails(delivery.ack(), ErrorKind::Stale, "");
    }
    assert_eq!(ack_next(&mut consumer, 5).await, numbers(0..5));
    rig.expect_counts("q", 0, 0).await;
}

#[tokio::test]
async fn consumers_of_one_channel_with_and_without_acks_settle_only_their_own() {
    let (rig, channel) = open(4).await;
    rig.filled("free", 300).await;
    let mut careful = channel.consume("q", ConsumeOptions::new().tag("t")).await.unwrap();
    let mut free = channel.consume("free", ConsumeOptions::new().no_ack()).await.unwrap();
    fails(channel.consume("q", ConsumeOptions::new().tag("t")).await, ErrorKind::Invalid, "tag");
    rig.expect_counts("free", 0, 0).await;
    assert_eq!(ack_next(&mut free, 300).await, numbers(0..300));
    assert_eq!(ack_next(&mut careful, 1).await, ["0"]);

    drop(careful);
    rig.expect_counts("q", 3, 0).await;
    channel.close().await.unwrap();
    assert!(free.recv().await.unwrap().is_none());
}

#[tokio::test]
async fn one_consumers_prefetch_is_not_the_next_ones() {
    let (rig, channel) = open(10).await;
    channel.qos(3, false).await.unwrap();
    let _own = channel.consume("q", ConsumeOptions::new().prefetch(1)).await.unwrap();
    let mut inherited = channel.consume("q", ConsumeOptions::new()).await.unwrap();
    next(&mut inherited).await.hold();
    assert_eq!(rig.vhost.unacked("q").await, 4);
}

/// A classic queue sends `consume-ok` and `cancel-ok` itself, so later replies can overtake them.
#[tokio::test]
async fn requests_right_behind_a_consume_or_a_cancel_get_their_own_replies() {
    let (rig, channel) = open(0).await;
    for _ in 0..100 {
        let consume = channel.consume("q", ConsumeOptions::new());
        let (consumer, ()) = tokio::try_join!(biased; consume, channel.qos(1, false)).unwrap();
        drop(consumer);
        assert_eq!(channel.queue_declare("q").await.unwrap().consumers, 0);
    }
    rig.assert_never_reconnected();
}

#[tokio::test]
async fn a_request_is_answered_through_direct_reply_to() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let (rig, channel) = open(0).await;
    let mut replies = channel.consume(REPLY_TO, ConsumeOptions::new().no_ack()).await.unwrap();
    channel.publish("", "q", Message::text("ping").reply_to(REPLY_TO)).await.unwrap();
    let request = rig.queue("q").await.get().await.unwrap().unwrap();
    let nameless = rig.client.default_exchange().allow_unroutable();
    nameless.publish(request.properties().reply_to().unwrap(), "pong").await.unwrap();
    assert_eq!(ack_next(&mut replies, 1).await, ["pong"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn channel_numbers_are_reused_safely_when_closes_cross() {
    async fn round(client: &Client, round: usize) {
        let channel = client.channel().await.unwrap();
        let check = channel.queue_declare(QueueSpec::named("missing").existing());
        let (result, closed) = match round % 3 {
            0 => (check.await, Ok(())),
            1 => (check.await, channel.close().await),
            _ => tokio::join!(biased; check, channel.close()),
        };
        refused(result, 404, "no queue 'missing'");
        assert!(closed.as_ref().err().is_none_or(|it| it.code() == Some(ReplyCode::NOT_FOUND)));
    }
    let (rig, proxy) = Rig::proxied(Client::builder().channel_max(64)).await;
    proxy.stop_recording();
    let mut tasks = JoinSet::new();
    for client in vec![rig.client.clone(); 8] {
        tasks.spawn(async move {
            for number in 0..1000 {
                round(&client, number).await;
            }
        });
    }
    tasks.join_all().await;
    eventually_eq("channels", 0, async || rig.vhost.channels().await).await;
    rig.assert_never_reconnected();
}

#[tokio::test]
async fn what_a_recover_overtakes_is_never_acked() {
    let (rig, channel) = open(1).await;
    let (fetched, recovered) = tokio::join!(channel.get("q"), channel.recover());
    recovered.unwrap();
    fails(fetched.unwrap().unwrap().ack(), ErrorKind::Stale, "stale");

    assert_eq!(acked(channel.get("q").await.unwrap().unwrap()), "0");
    channel.close().await.unwrap();
    rig.expect_counts("q", 0, 0).await;
}

#[tokio::test]
async fn a_consumer_without_a_prefetch_is_bounded_beside_one_that_has_one() {
    let peer = Peer::listen().await;
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let user = async {
        let channel = client.unwrap().channel().await.unwrap();
        channel.qos(0, false).await.unwrap();
        let unlimited = channel.consume("a", ConsumeOptions::new()).await.unwrap();
        (unlimited, channel.consume("b", ConsumeOptions::new().prefetch(1)).await.unwrap())
    };
    let broker =
        async { [session.serve_until_consuming().await, session.serve_until_consuming().await] };
    let ((mut unlimited, _limited), [(channel, tag), _]) = tokio::join!(user, broker);

    for number in 1..=65_537 {
        session.deliver(channel, &tag, number, &Content::new("")).await;
    }

    session.serve(method::BASIC_CANCEL).await;
    unlimited.recv_many(&mut Vec::new(), usize::MAX).await.unwrap();
    fails(unlimited.recv().await, ErrorKind::Limit, "no prefetch limit");
}
