//! When and where the client tries for a connection, and when it stops.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leveret::{Backoff, Client, Credentials, Error, ErrorKind, Event, Events, Status};

use super::rig::{Rig, SECOND, event, receive};
use crate::support::{PATIENCE, Peer, Vhost, eventually, in_time};

const BRISK: Backoff = Backoff::fixed(Duration::from_millis(10));

async fn failed_try(events: &mut Events) -> Error {
    event(events, |event| match event {
        Event::ConnectFailed(error) => Some(error),
        _ => None,
    })
    .await
}

#[tokio::test]
async fn the_first_connect_tries_each_url_once() {
    let vhost = Vhost::new().await;
    let proxies = [vhost.proxy(), vhost.proxy()];
    proxies.iter().for_each(|proxy| proxy.accept_and_close());

    let urls = proxies.each_ref().map(|proxy| vhost.url_via(proxy)).join(",");
    let error = leveret::connect(urls).await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Connection);
    assert_eq!(proxies.map(|proxy| proxy.accepted()), [1, 1]);
}

#[tokio::test]
async fn the_first_connect_waits_for_the_broker_if_asked() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    proxy.accept_and_close();
    let builder = Client::builder().url(vhost.url_via(&proxy));

    let brief = builder.clone().wait_for_broker(SECOND / 2).connect();
    assert_eq!(in_time("the end", brief).await.unwrap_err().kind(), ErrorKind::Connection);

    let tries = proxy.accepted();
    let open_up = async {
        eventually("more tries", async || proxy.accepted() >= tries + 3).await;
        proxy.admit();
    };
    let (client, ()) = tokio::join!(builder.wait_for_broker(PATIENCE).connect(), open_up);
    let client = client.unwrap();
    client.queue("jobs").await.unwrap();
    assert_eq!((client.status(), client.counters().reconnects), (Status::Connected, 0));
}

#[tokio::test]
async fn pauses_double_from_the_first_to_the_longest_with_jitter() {
    let backoff = Backoff::new(10 * SECOND, 80 * SECOND);
    let peer = Peer::listen().await;
    // A provider that fails makes each try end at once, so that only the pauses take time.
    let is_up = AtomicBool::new(true);
    let provider = move || {
        let was_up = is_up.swap(false, Ordering::Relaxed);
        async move { was_up.then(Credentials::default).ok_or("it is down") }
    };
    let builder = Client::builder().url(peer.url()).credentials_from(provider);
    let (client, session) =
        tokio::join!(builder.reconnect_backoff(backoff).connect(), peer.accept());
    let client = client.unwrap();
    let mut events = client.events();
    drop(session);
    assert!(matches!(events.recv().await, Some(Event::Disconnected(_))));

    tokio::time::pause();
    let mut pauses = Vec::new();
    for _ in 0..20 {
        let start = tokio::time::Instant::now();
        assert!(matches!(events.recv().await, Some(Event::ConnectFailed(_))));
        pauses.push(start.elapsed().as_secs_f64().round() as u32);
    }

    for (pause, full) in pauses.iter().zip([10, 20, 40].into_iter().chain([80; 17])) {
        assert!((full / 2 - 1..=full).contains(pause), "{pauses:?}");
    }
    assert!(pauses[3..].iter().any(|pause| *pause != pauses[3]), "{pauses:?}");
}

#[tokio::test]
async fn the_client_gives_up_after_its_number_of_tries_and_every_call_says_why() {
    let rig = Rig::with(|it| it.reconnect_tries(3).reconnect_backoff(BRISK)).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();

    rig.proxy.accept_and_close();
    rig.proxy.cut();

    let ended = in_time("the end", consumer.recv()).await.unwrap_err();
    assert_eq!((rig.client.status(), rig.proxy.accepted()), (Status::Closed, 1 + 3));
    rig.proxy.admit();
    let published = queue.publish("late").await.unwrap_err();
    for error in [ended, published, queue.depth().await.unwrap_err()] {
        assert!(error.to_string().contains("stopped reconnecting"), "{error}");
        assert!(!error.is_retryable(), "{error:?}");
    }
}

#[tokio::test]
async fn the_number_of_tries_counts_afresh_for_each_outage() {
    let rig = Rig::with(|it| it.reconnect_tries(2).reconnect_backoff(BRISK)).await;
    for outage in 1..=4 {
        rig.proxy.cut_next_after(1);
        rig.proxy.cut();
        rig.recovers(outage).await;
    }
    assert_eq!(rig.proxy.accepted(), 1 + 4 * 2);
}

#[tokio::test]
async fn zero_tries_turn_recovery_off() {
    let rig = Rig::with(|it| it.reconnect_tries(0)).await;
    rig.proxy.cut();
    rig.reaches(Status::Closed).await;
    assert_eq!(rig.client.queue("jobs").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(rig.proxy.accepted(), 1);
}

#[tokio::test]
async fn a_try_that_gets_no_answer_is_given_up_and_made_again() {
    let rig = Rig::with(|it| it.connect_timeout(3 * SECOND)).await;
    let mut events = rig.client.events();
    rig.proxy.freeze();
    rig.proxy.cut();

    assert_eq!(failed_try(&mut events).await.kind(), ErrorKind::Timeout);

    rig.proxy.thaw();
    rig.recovers(1).await;
}

#[tokio::test]
async fn the_client_fails_over_to_whichever_url_works() {
    let vhost = Vhost::new().await;
    let proxies = [vhost.proxy(), vhost.proxy(), vhost.proxy()];
    proxies[0].refuse();
    proxies[2].refuse();
    let builder = proxies.iter().fold(Client::builder(), |it, proxy| it.url(vhost.url_via(proxy)));
    let client = builder.connect().await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();

    for (from, to) in [(1, 0), (0, 2), (2, 1)] {
        proxies[to].admit();
        proxies[from].refuse();
        proxies[from].cut();

        queue.publish(format!("by {to}")).await.unwrap();
        receive(&mut consumer, &format!("by {to}")).await;
        eventually("both connections", async || proxies[to].open() == 2).await;
        assert_eq!(client.broker().address, proxies[to].address().to_string());
    }
}

#[tokio::test]
async fn a_silent_host_leaves_time_for_the_next() {
    let (vhost, silent) = (Vhost::new().await, Peer::listen().await);
    let builder = Client::builder().url(silent.url()).url(vhost.url());
    let client = builder.connect_timeout(6 * SECOND).connect().await.unwrap();
    assert_eq!(client.broker().address, vhost.broker().address().to_string());
}
