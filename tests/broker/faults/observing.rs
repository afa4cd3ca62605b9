//! Status, events, counters and `tracing` through a fault.

use std::cell::RefCell;
use std::fmt::{Debug, Write};

use leveret::{Counters, Event, ReplyCode, Status};
use tracing::field::Field;
use tracing::{Metadata, Subscriber, span};

use super::rig::{Rig, SECOND, event, fill, receive};
use crate::support::{eventually, eventually_eq, in_time};

#[tokio::test]
async fn status_and_events_tell_of_an_outage_in_order() {
    let rig = Rig::new().await;
    let _consumer = rig.client.queue("jobs").await.unwrap().consume().await.unwrap();
    let mut events = rig.client.events();
    assert_eq!(rig.client.status(), Status::Connected);

    rig.proxy.accept_and_close();
    rig.vhost.force_close().await;
    eventually("a failed try", async || rig.proxy.accepted() > 1).await;
    assert_eq!(rig.client.status(), Status::Recovering);
    rig.proxy.admit();
    rig.recovers(1).await;
    rig.client.close().await.unwrap();
    assert_eq!(rig.client.status(), Status::Closed);

    let mut story = Vec::new();
    while let Some(event) = in_time("the events to end", events.recv()).await {
        story.push(match event {
            Event::Disconnected(error) if error.code() == Some(ReplyCode::CONNECTION_FORCED) => {
                "forced"
            }
            Event::ConsumerInterrupted { queue, .. } if queue == "jobs" => "interrupted",
            Event::ConnectFailed(_) => "failed",
            Event::Recovered => "recovered",
            Event::Closed(_) => "closed",
            other => panic!("{other:?}"),
        });
    }
    story.dedup();
    assert_eq!(story, ["forced", "interrupted", "failed", "recovered", "closed"]);
}

#[tokio::test]
async fn a_frozen_link_is_reported_as_missed_heartbeats() {
    let rig = Rig::with(|it| it.heartbeat(SECOND)).await;
    let mut events = rig.client.events();
    rig.proxy.freeze_existing();
    let cause = event(&mut events, |event| match event {
        Event::Disconnected(error) => Some(error.to_string()),
        _ => None,
    })
    .await;
    assert!(cause.contains("heartbeat"), "{cause}");
    rig.recovers(1).await;
}

#[tokio::test]
async fn counters_add_up_over_both_connections_and_a_cut() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut consumer = rig.client.queue("read").await.unwrap().consume().await.unwrap();
    fill(&queue, 3).await;
    rig.client.default_exchange().publish("nowhere", "returned").await.unwrap_err();
    rig.proxy.freeze_existing();
    let confirm = rig.client.default_exchange().submit("read", "resent").await.unwrap();
    eventually_eq("the write", 5, async || rig.client.counters().published).await;
    rig.proxy.cut();
    confirm.await.unwrap();
    receive(&mut consumer, "resent").await;

    let Counters { published, confirmed, returned, resent, delivered, reconnects, .. } =
        rig.client.counters();
    assert_eq!([published, confirmed, returned, resent, delivered, reconnects], [5, 4, 1, 1, 1, 2]);
}

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Writes each event to its thread's [`LOG`], so that tests side by side do not mix.
struct ThreadLog;

impl Subscriber for ThreadLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &tracing::Event<'_>) {
        LOG.with_borrow_mut(|log| {
            write!(log, "\n{}", event.metadata().level()).unwrap();
            event.record(&mut |_: &Field, value: &dyn Debug| write!(log, " {value:?}").unwrap());
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test]
async fn tracing_tells_of_a_loss_with_its_cause_and_of_the_recovery() {
    tracing::subscriber::set_global_default(ThreadLog).unwrap();
    let rig = Rig::new().await;
    let _consumer = rig.client.queue("jobs").await.unwrap().consume().await.unwrap();

    rig.vhost.force_close().await;
    rig.recovers(1).await;

    let log = LOG.take();
    for line in ["WARN disconnected", "closed by the test", "WARN consumer interrupted \"jobs\""] {
        assert!(log.contains(line), "{log}");
    }
    assert!(log.ends_with("INFO recovered") && !log.contains("guest:guest"), "{log}");
}
