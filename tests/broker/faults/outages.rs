//! Times when there is no broker to reach.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use leveret::{Builder, ErrorKind, Event};
use tokio::sync::watch;
use tokio::time::{interval, sleep};

use super::rig::{Rig, SECOND, event, next, number_of, padded};
use crate::support::{Broker, PATIENCE, in_time};

/// Publishes and consumes ten messages a second, before, during and after `outage`.
async fn traffic_survives(rig: &Rig, outage: impl AsyncFnOnce()) {
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    queue.publish("0").await.unwrap();
    let is_over = watch::Sender::new(false);
    let publish = async {
        let (mut confirms, mut ticks) = (Vec::new(), interval(SECOND / 10));
        while !*is_over.borrow() {
            ticks.tick().await;
            confirms.push(queue.submit((confirms.len() + 1).to_string()).await.unwrap());
        }
        futures_util::future::try_join_all(confirms).await.unwrap().len()
    };
    let disrupt = async {
        outage().await;
        rig.recovers(2).await;
        is_over.send_replace(true);
    };
    let received = watch::Sender::new(BTreeSet::new());
    let consume = async {
        loop {
            let delivery = next(&mut consumer).await;
            received.send_modify(|numbers| _ = numbers.insert(number_of(delivery.body())));
            delivery.ack().ok();
        }
    };
    let all_arrive = async {
        let (last, ()) = tokio::join!(publish, disrupt);
        let expected = (0..=last).collect();
        in_time("every message", received.subscribe().wait_for(|it| *it == expected))
            .await
            .unwrap();
    };
    tokio::select! {
        () = all_arrive => {}
        () = consume => {}
    }
}

/// A busy machine can take longer than the default deadline to start a broker.
fn patient(builder: Builder) -> Builder {
    builder.publish_timeout(3 * PATIENCE)
}

#[tokio::test]
async fn traffic_survives_a_stopped_broker() {
    let broker = Broker::exclusive().await;
    let rig = Rig::on(broker.vhost().await, patient).await;
    traffic_survives(&rig, async || broker.restart().await).await;
}

#[tokio::test]
async fn traffic_survives_a_killed_broker() {
    let broker = Broker::exclusive().await;
    let rig = Rig::on(broker.vhost().await, patient).await;
    traffic_survives(&rig, async || {
        broker.kill().await;
        broker.start().await;
    })
    .await;
}

#[tokio::test]
async fn traffic_survives_a_relay_that_hangs_up_and_the_tries_back_off() {
    let rig = Rig::new().await;
    traffic_survives(&rig, async || {
        rig.proxy.accept_and_close();
        rig.proxy.cut();
        sleep(2 * SECOND).await;
        rig.proxy.admit();
    })
    .await;
    // Eight pauses take at least eight seconds, and there are two connections.
    assert!(rig.proxy.accepted() <= 2 + 2 * 8, "{} tries", rig.proxy.accepted());
}

#[tokio::test]
async fn calls_end_at_their_deadlines_and_name_the_outage() {
    let rig = Rig::with(|it| it.publish_timeout(SECOND).request_timeout(3 * SECOND)).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    rig.go_offline().await;

    let calls = async { tokio::join!(queue.publish("late"), queue.depth(), queue.consume()) };
    let (published, depth, consumer) = in_time("the deadlines", calls).await;

    let errors = [published.unwrap_err(), depth.unwrap_err(), consumer.unwrap_err()];
    assert_eq!(errors[0].kind(), ErrorKind::NotSent);
    for error in errors {
        assert!(error.is_timeout() && error.is_retryable(), "{error:?}");
        assert!(error.to_string().contains(&rig.proxy.address().to_string()), "{error}");
    }
    rig.proxy.admit();
    rig.recovers(1).await;
    assert_eq!((rig.vhost.ready("jobs").await, rig.vhost.consumers("jobs").await), (0, 0));
}

#[tokio::test]
async fn publishers_wait_at_the_limits_of_count_and_bytes() {
    for (size, room) in [(10, 4096), ((64 << 10) - 100, 512)] {
        let rig = Rig::new().await;
        rig.proxy.stop_recording();
        let queue = rig.client.queue("jobs").await.unwrap();
        rig.go_offline().await;

        let mut confirms = Vec::new();
        for number in 0..room + 100 {
            let submit = tokio::task::unconstrained(queue.submit(padded(number, size)));
            confirms.extend(submit.now_or_never().map(Result::unwrap));
        }
        assert_eq!(confirms.len(), room);

        rig.proxy.admit();
        futures_util::future::try_join_all(confirms).await.unwrap();
        queue.publish("last").await.unwrap();
        assert_eq!(rig.vhost.ready("jobs").await, room + 1);
    }
}

#[tokio::test]
async fn a_publish_cancelled_in_an_outage_is_never_sent() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut events = rig.client.events();
    rig.go_offline().await;

    tokio::select! {
        biased;
        result = queue.publish("cancelled") => panic!("ended in an outage with {result:?}"),
        () = event(&mut events, |it| matches!(it, Event::ConnectFailed(_)).then_some(())) => {}
    }
    let batch = queue.publish_batch(["cancelled", "too"]);
    tokio::time::timeout(Duration::from_millis(10), batch).await.unwrap_err();
    rig.proxy.admit();

    queue.publish("kept").await.unwrap();
    assert_eq!(rig.drain("jobs").await, ["kept"]);
}
