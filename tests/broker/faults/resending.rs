//! Publishes that are in flight when the connection goes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use leveret::{Backoff, Builder, Confirm, ErrorKind, Message, Queue, QueueSpec, ReplyCode};
use tokio::sync::watch;

use super::rig::{Rig, SECOND, number_of, numbers, padded};
use crate::support::{Peer, RawClient, Session, eventually, eventually_eq, in_time, method};

async fn submit_all(queue: &Queue, texts: &[String]) -> Vec<Confirm> {
    let mut confirms = Vec::new();
    for text in texts {
        confirms.push(queue.submit(text.clone()).await.unwrap());
    }
    confirms
}

/// Has five messages written into a frozen link, cuts it, and submits five more.
async fn five_lost_and_five_new(rig: &Rig) -> Vec<Confirm> {
    let queue = rig.client.queue("jobs").await.unwrap();
    queue.publish("first").await.unwrap();
    let texts = numbers(10);
    rig.proxy.freeze_existing();
    let mut confirms = submit_all(&queue, &texts[..5]).await;
    eventually_eq("the writes", 6, async || rig.client.counters().published).await;
    rig.go_offline().await;
    confirms.extend(submit_all(&queue, &texts[5..]).await);
    rig.proxy.admit();
    confirms
}

/// A queue on a scripted broker, which has confirmed one message as number 1.
async fn scripted_queue(peer: &Peer) -> (Queue, Session) {
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let queue = client.unwrap().queue(QueueSpec::named("jobs").unchecked()).await.unwrap();
    let first = queue.submit("first").await.unwrap();
    let channel = session.next_publish().await.channel;
    session.ack(channel, 1, false).await;
    first.await.unwrap();
    (queue, session)
}

#[tokio::test]
async fn unconfirmed_messages_are_resent_in_order_ahead_of_newer_ones() {
    let rig = Rig::new().await;
    for confirm in five_lost_and_five_new(&rig).await {
        confirm.await.unwrap();
    }
    assert_eq!(rig.drain("jobs").await[1..], numbers(10));
    assert_eq!(rig.client.counters().resent, 5);
}

#[tokio::test]
async fn without_resending_written_messages_are_unknown_and_the_rest_go_on() {
    let rig = Rig::with(|it| it.resend(false)).await;
    let mut kinds = Vec::new();
    for confirm in five_lost_and_five_new(&rig).await {
        kinds.push(confirm.await.err().map(|error| error.kind()));
    }
    assert_eq!(kinds, [[Some(ErrorKind::Unknown); 5], [None; 5]].concat());
    assert_eq!(rig.drain("jobs").await[1..], numbers(10)[5..]);
    assert_eq!(rig.client.counters().resent, 0);
}

/// As when a quorum queue has lost its majority.
#[tokio::test]
async fn messages_that_are_never_answered_do_not_keep_out_later_ones() {
    let peer = Peer::listen().await;
    let builder = leveret::Client::builder().url(peer.url()).max_pending_messages(4);
    let connect = builder.publish_timeout(SECOND).connect();
    let (client, mut session) = tokio::join!(connect, peer.accept());
    let nameless = client.unwrap().default_exchange();
    let ignore_four = async {
        for _ in 0..4 {
            session.next_publish().await;
        }
    };
    let (stuck, ()) = tokio::join!(nameless.publish_batch([("stuck", ""); 4]), ignore_four);
    assert!(stuck.into_iter().all(|result| result.unwrap_err().kind() == ErrorKind::Unknown));

    let confirm_on_a_new_channel = async {
        let publish = session.next_publish().await;
        session.ack(publish.channel, 1, false).await;
    };
    tokio::join!(nameless.publish("healthy", "").map(Result::unwrap), confirm_on_a_new_channel);
}

/// As a channel of RabbitMQ 3.10 does if it first publishes during an election.
#[tokio::test]
async fn a_channel_that_nacks_slowly_and_for_ever_is_replaced() {
    let peer = Peer::listen().await;
    let (queue, mut session) = scripted_queue(&peer).await;
    let broker = async {
        let mut publish = session.next_publish().await;
        let (broken, mut sequence) = (publish.channel, 1);
        while publish.channel == broken {
            tokio::time::sleep(SECOND / 4).await;
            sequence += 1;
            session.nack(broken, sequence, false).await;
            publish = session.next_publish().await;
        }
        session.ack(publish.channel, 1, false).await;
    };
    let insist = |_| Box::pin(async { while queue.publish("").await.is_err() {} });
    let first_confirm = futures_util::future::select_all((0..8).map(insist));

    in_time("a confirm", async { tokio::join!(broker, first_confirm) }).await;

    assert_eq!((queue.client().counters().resent, queue.client().counters().reconnects), (0, 0));
}

#[tokio::test]
async fn a_stalled_queue_keeps_its_channel_and_a_nack_holds_others_only_briefly() {
    let peer = Peer::listen().await;
    let (queue, mut session) = scripted_queue(&peer).await;
    let stalled = queue.submit("stalled").await.unwrap();
    let channel = session.next_publish().await.channel;
    let mut sequence = 2;
    let began = Instant::now();
    // Long enough for a renewal to start and to be given up.
    while began.elapsed() < 3 * SECOND {
        let nacked = queue.submit("nacked").await.unwrap();
        assert_eq!(session.next_publish().await.channel, channel);
        sequence += 1;
        session.nack(channel, sequence, false).await;
        assert_eq!(nacked.await.unwrap_err().kind(), ErrorKind::Nacked);
    }
    session.ack(channel, 2, false).await;
    stalled.await.unwrap();
}

#[tokio::test]
async fn the_new_channels_that_a_full_queue_causes_are_few_and_duplicate_nothing() {
    let rig = Rig::new().await;
    let full = rig.client.queue(QueueSpec::classic("full").max_length(0)).await.unwrap();
    let roomy = rig.client.queue(QueueSpec::quorum("roomy")).await.unwrap();
    let channels = || rig.proxy.sent_methods(method::CONFIRM_SELECT).len() as u32;
    let (began, mut confirms) = (Instant::now(), Vec::new());
    eventually("two renewals", async || {
        for _ in 0..10 {
            confirms.push(roomy.submit(confirms.len().to_string()).await.unwrap());
        }
        assert_eq!(full.publish("").await.unwrap_err().kind(), ErrorKind::Nacked);
        // The other queue may have one of its own.
        channels() > 3
    })
    .await;
    assert!(began.elapsed() >= 2 * SECOND);

    let stored = futures_util::future::try_join_all(confirms).await.unwrap().len();
    assert_eq!(rig.drain("roomy").await, numbers(stored));
    assert_eq!((rig.client.counters().resent, rig.client.counters().reconnects), (0, 0));
}

#[tokio::test]
async fn only_unanswered_messages_are_resent_and_they_are_unchanged() {
    let peer = Peer::listen().await;
    let (queue, mut session) = scripted_queue(&peer).await;
    let (mut confirms, mut sent) = (Vec::new(), Vec::new());
    for text in ["acked", "nacked", "returned", "unanswered"] {
        let message = Message::text(text).header("name", text).priority(3);
        confirms.push(queue.submit(message).await.unwrap());
        sent.push(session.next_publish().await);
    }
    session.ack(sent[0].channel, 2, false).await;
    session.nack(sent[1].channel, 3, false).await;
    session.return_unroutable(&sent[2]).await;
    drop(session);

    let mut session = peer.accept().await;
    let resent = session.next_publish().await;
    assert_eq!(resent.content, sent[3].content);
    session.ack(resent.channel, 1, false).await;

    let results = in_time("the results", futures_util::future::join_all(confirms)).await;
    let kinds: Vec<_> = results.into_iter().map(|it| it.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::Nacked), Some(ErrorKind::Unroutable), None]);
}

#[tokio::test]
async fn confirms_out_of_order_reach_their_own_messages() {
    let peer = Peer::listen().await;
    let (queue, mut session) = scripted_queue(&peer).await;
    let confirms = submit_all(&queue, &numbers(5)).await;
    let [two, three, mut four, five, mut six] = confirms.try_into().unwrap();
    let mut channel = 0;
    for _ in 2..=6 {
        channel = session.next_publish().await.channel;
    }

    session.ack(channel, 3, false).await;
    three.await.unwrap();
    session.ack(channel, 5, false).await;
    five.await.unwrap();
    assert!((&mut four).now_or_never().is_none());
    session.ack(channel, 4, true).await;
    two.await.unwrap();
    four.await.unwrap();
    assert!((&mut six).now_or_never().is_none());
    session.nack(channel, 6, true).await;
    assert_eq!(six.await.unwrap_err().kind(), ErrorKind::Nacked);
}

#[tokio::test]
async fn slow_and_quick_confirms_stay_true_through_a_cut() {
    let rig = Rig::with(|it| it.publish_timeout(Duration::from_secs(120))).await;
    rig.proxy.stop_recording();
    let slow = rig.client.queue(QueueSpec::quorum("slow")).await.unwrap();
    let quick = rig.client.queue(QueueSpec::classic("quick")).await.unwrap();
    let mut confirms = Vec::new();
    for number in 0..100 {
        confirms.push(slow.submit(padded(number, 1 << 20)).await.unwrap());
        confirms.push(quick.submit(padded(number, 10).transient()).await.unwrap());
        if number == 50 {
            rig.proxy.cut();
        }
    }
    futures_util::future::try_join_all(confirms).await.unwrap();

    assert_eq!(rig.client.counters().reconnects, 1);
    for queue in ["slow", "quick"] {
        let stored: BTreeSet<_> = rig.drain(queue).await.iter().map(number_of).collect();
        assert_eq!(stored, (0..100).collect(), "in {queue}");
    }
}

/// Publishes 100,000-byte messages through 50 forced closes, and returns each one's result.
async fn publish_through_forced_closes(rig: &Rig) -> Vec<leveret::Result<()>> {
    rig.proxy.stop_recording();
    // Keeps the backlog small, and a message half written at most moments.
    rig.proxy.limit_bytes_per_second(4_000_000);
    let queue = rig.client.queue("jobs").await.unwrap();
    let done = watch::Sender::new(false);
    let publish = async {
        let mut results = Vec::new();
        while !*done.borrow() {
            results.push(in_time("a result", queue.publish(padded(results.len(), 100_000))).await);
        }
        results
    };
    let disrupt = async {
        for closes in 1..=50 {
            rig.vhost.force_close().await;
            rig.recovers(closes).await;
        }
        done.send_replace(true);
    };
    let (results, ()) = tokio::join!(publish, disrupt);

    let bodies = RawClient::connect(&rig.vhost).await.drain("jobs").await;
    let stored: BTreeSet<_> = bodies.iter().map(number_of).collect();
    assert!(bodies.iter().all(|body| body.len() == 100_000));
    for (number, result) in results.iter().enumerate() {
        assert!(result.is_err() || stored.contains(&number), "{number} was confirmed, and lost");
    }
    results
}

fn hasty(builder: Builder) -> Builder {
    builder.reconnect_backoff(Backoff::fixed(Duration::from_millis(5)))
}

#[tokio::test]
async fn every_publish_is_confirmed_through_forced_closes() {
    let rig = Rig::with(hasty).await;
    publish_through_forced_closes(&rig).await.into_iter().for_each(Result::unwrap);
    assert!(rig.client.counters().resent > 0);
}

#[tokio::test]
async fn without_resending_a_forced_close_is_named_as_the_cause() {
    let rig = Rig::with(|it| hasty(it).resend(false)).await;
    let results = publish_through_forced_closes(&rig).await;
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(!errors.is_empty());
    for error in errors {
        assert!(matches!(error.kind(), ErrorKind::Unknown | ErrorKind::NotSent), "{error:?}");
        assert_eq!(error.code(), Some(ReplyCode::CONNECTION_FORCED), "{error:?}");
    }
}

#[tokio::test]
async fn a_purge_that_was_cut_is_unknown_and_not_repeated() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let purges = || rig.proxy.sent_methods(method::QUEUE_PURGE).len();
    rig.proxy.delay_replies(Duration::from_secs(600));
    let cut = async {
        eventually("the purge", async || purges() == 1).await;
        rig.proxy.delay_replies(Duration::ZERO);
        rig.proxy.cut();
    };

    let (purged, ()) = tokio::join!(queue.purge(), cut);

    assert_eq!(purged.unwrap_err().kind(), ErrorKind::Unknown);
    queue.depth().await.unwrap();
    assert_eq!(purges(), 1);
}
