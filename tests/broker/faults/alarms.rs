//! A broker that is short of memory or disk, and has stopped reading publishers.

use leveret::{Client, ErrorKind, Event, QueueSpec, Status};

use super::rig::{Rig, SECOND, event, fill, next, numbers, padded};
use crate::support::{Broker, Peer, eventually_eq, in_time, method};

#[tokio::test]
async fn in_a_memory_alarm_publishes_time_out_acks_go_on_and_close_ends() {
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let filler = leveret::connect(vhost.url()).await.unwrap();
    fill(&filler.queue("backlog").await.unwrap(), 1000).await;
    let rig = Rig::on(vhost, |it| it.publish_timeout(2 * SECOND).close_timeout(2 * SECOND)).await;
    let backlog = rig.client.queue("backlog").await.unwrap();
    let sink = rig.client.queue("sink").await.unwrap();
    broker.set_memory_alarm(true).await;

    let publish = sink.publish_batch((0..64).map(|number| padded(number, 1 << 20)));
    let consume = async {
        rig.reaches(Status::Blocked).await;
        let mut consumer = backlog.consume().await.unwrap();
        for _ in 0..1000 {
            next(&mut consumer).await.ack().unwrap();
        }
    };
    let (results, ()) = in_time("both", async { tokio::join!(publish, consume) }).await;

    for error in results.into_iter().map(Result::unwrap_err) {
        assert!(matches!(error.kind(), ErrorKind::NotSent | ErrorKind::Unknown), "{error:?}");
        assert!(error.is_timeout() && error.to_string().contains("memory"), "{error}");
    }
    let left = async || rig.vhost.ready("backlog").await + rig.vhost.unacked("backlog").await;
    eventually_eq("the acks", 0, left).await;
    let error = in_time("the close", rig.client.close()).await.unwrap_err();
    assert!(error.is_timeout() && error.to_string().contains("memory"), "{error}");
    assert_eq!(rig.client.status(), Status::Closed);
    broker.set_memory_alarm(false).await;
    eventually_eq("the sockets to close", 0, async || rig.proxy.open()).await;
}

#[tokio::test]
async fn publishes_wait_out_a_disk_alarm_while_requests_go_on() {
    let broker = Broker::exclusive().await;
    let rig = Rig::on(broker.vhost().await, |defaults| defaults).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut events = rig.client.events();
    broker.set_disk_alarm(true).await;

    let meanwhile = async {
        let reason = event(&mut events, |event| match event {
            Event::Blocked(reason) => Some(reason),
            _ => None,
        });
        assert_eq!(reason.await, "low on disk");
        assert_eq!(rig.client.status(), Status::Blocked);
        rig.client.queue("declared meanwhile").await.unwrap().depth().await.unwrap();
        broker.set_disk_alarm(false).await;
        event(&mut events, |it| matches!(it, Event::Unblocked).then_some(())).await;
    };
    tokio::join!(fill(&queue, 100), meanwhile);

    assert_eq!(rig.drain("jobs").await, numbers(100));
    assert_eq!((rig.client.status(), rig.client.counters().reconnects), (Status::Connected, 0));
}

#[tokio::test]
async fn a_connection_lost_in_an_alarm_returns_blocked_and_loses_nothing() {
    let broker = Broker::exclusive().await;
    let rig = Rig::on(broker.vhost().await, |defaults| defaults).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    broker.set_memory_alarm(true).await;

    let meanwhile = async {
        rig.reaches(Status::Blocked).await;
        rig.proxy.cut();
        eventually_eq("a reconnect", 1, async || rig.client.counters().reconnects).await;
        rig.reaches(Status::Blocked).await;
        broker.set_memory_alarm(false).await;
    };
    tokio::join!(fill(&queue, 100), meanwhile);

    let stored = rig.drain("jobs").await;
    assert!(numbers(100).iter().all(|number| stored.contains(number)), "{stored:?}");
    assert_eq!(rig.client.status(), Status::Connected);
}

#[tokio::test]
async fn a_batch_that_gets_no_room_waits_out_one_deadline_only() {
    for is_announced in [true, false] {
        let peer = Peer::listen().await;
        let builder = Client::builder().url(peer.url()).max_pending_messages(1);
        let builder = builder.publish_timeout(2 * SECOND);
        let (client, mut session) = tokio::join!(builder.connect(), peer.accept());
        let queue = client.unwrap().queue(QueueSpec::named("jobs").unchecked()).await.unwrap();
        let stall = async {
            session.next_publish().await;
            if is_announced {
                session.block("low on disk").await;
            }
        };

        let (results, ()) =
            tokio::join!(in_time("the batch", queue.publish_batch(numbers(60))), stall);

        assert!(results.into_iter().all(|result| result.unwrap_err().is_timeout()));
    }
}

#[tokio::test]
async fn a_transaction_that_lost_a_publish_to_an_alarm_is_not_committed() {
    let peer = Peer::listen().await;
    let builder = Client::builder().url(peer.url()).publish_timeout(SECOND / 5);
    let (client, mut session) = tokio::join!(builder.connect(), peer.accept());
    let client = client.unwrap();
    let (channel, _) = tokio::join!(client.channel(), session.serve(method::CHANNEL_OPEN));
    let channel = channel.unwrap();
    tokio::join!(channel.tx_select(), session.serve(method::TX_SELECT)).0.unwrap();
    session.block("low on disk").await;
    eventually_eq("the alarm", Status::Blocked, async || client.status()).await;

    channel.publish_unconfirmed("", "jobs", "held up", true).await.unwrap();
    let error = channel.tx_commit().await.unwrap_err();

    assert!(error.to_string().contains("low on disk"), "{error}");
    session.expect(method::CHANNEL_CLOSE).await;
}
