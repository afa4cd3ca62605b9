//! Closing a client that has no connection.

use leveret::{Backoff, ErrorKind, Status};
use tokio::runtime::Handle;

use super::rig::{Rig, SECOND};
use crate::support::{PATIENCE, eventually_eq, in_time};

#[derive(Clone, Copy)]
enum Moment {
    Backoff,
    Handshake,
}

/// A client that is recovering, and would stay so for longer than a test waits.
async fn interrupted_in(moment: Moment) -> Rig {
    let pause = match moment {
        Moment::Backoff => 10 * PATIENCE,
        Moment::Handshake => SECOND / 100,
    };
    let rig =
        Rig::with(|it| it.timeout(10 * PATIENCE).reconnect_backoff(Backoff::fixed(pause))).await;
    rig.proxy.freeze();
    rig.proxy.cut();
    rig.reaches(Status::Recovering).await;
    if let Moment::Handshake = moment {
        eventually_eq("the next try", 2, async || rig.proxy.accepted()).await;
    }
    rig
}

/// With no task left, nothing can ever reconnect.
async fn tasks_end() {
    eventually_eq("the tasks to end", 0, async || Handle::current().metrics().num_alive_tasks())
        .await;
}

#[tokio::test]
async fn close_during_recovery_is_prompt_and_final() {
    for moment in [Moment::Backoff, Moment::Handshake] {
        let rig = interrupted_in(moment).await;

        in_time("the close", rig.client.close()).await.unwrap();

        rig.proxy.thaw();
        tasks_end().await;
        assert_eq!(rig.client.status(), Status::Closed);
        assert_eq!(rig.client.queue("jobs").await.unwrap_err().kind(), ErrorKind::Closed);
        let open = async || rig.proxy.open() + rig.vhost.connections().await;
        eventually_eq("no connection", 0, open).await;
    }
}

#[tokio::test]
async fn dropping_the_client_during_recovery_ends_it() {
    for moment in [Moment::Backoff, Moment::Handshake] {
        let Rig { vhost, proxy, client } = interrupted_in(moment).await;

        drop(client);

        tasks_end().await;
        proxy.thaw();
        eventually_eq("no connection", 0, async || proxy.open() + vhost.connections().await).await;
    }
}

#[tokio::test]
async fn close_reconnects_to_have_pending_messages_confirmed() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    rig.go_offline().await;
    queue.publish_unconfirmed("pending").await.unwrap();

    let (closed, ()) = tokio::join!(biased; rig.client.close(), async { rig.proxy.admit() });

    closed.unwrap();
    assert_eq!(rig.drain("jobs").await, ["pending"]);
}

#[tokio::test]
async fn close_counts_the_messages_that_an_outage_kept_from_the_broker() {
    let rig = Rig::with(|it| it.close_timeout(SECOND / 2)).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    rig.go_offline().await;
    for _ in 0..7 {
        queue.publish_unconfirmed("pending").await.unwrap();
    }

    let error = in_time("the close", rig.client.close()).await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::NotSent);
    assert!(error.is_timeout() && error.to_string().contains("7 "), "{error}");
    tasks_end().await;
}
