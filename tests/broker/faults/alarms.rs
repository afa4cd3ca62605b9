//! A broker that is short of memory or disk, and has stopped reading publishers.

use leveret::{ErrorKind, Event, Status};

use super::rig::{Rig, SECOND, event, fill, next, numbers, padded};
use crate::support::{Broker, eventually_eq, in_time};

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
