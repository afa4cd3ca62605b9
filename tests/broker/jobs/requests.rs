//! Request and reply.

use futures_util::future::join_all;
use leveret::{ErrorKind, ExchangeSpec, Message, Status};

use super::*;
use crate::support::{Content, Fields, PATIENCE, Peer, Reader, method};

/// Answers each request with its own body.
fn echo(queue: &Queue) -> Running {
    let client = queue.client().clone();
    Running::start(queue.worker(), move |job| {
        let client = client.clone();
        async move { Ok(client.reply(&job, job.bytes()).await?) }
    })
}

#[tokio::test]
async fn concurrent_calls_each_get_their_own_reply() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        let server = echo(&queue);
        let calls = (0..200).map(|call| queue.request(call.to_string(), PATIENCE));
        let replies = join_all(calls).await.into_iter().map(|reply| number(&reply.unwrap()));
        assert!(replies.eq(0..200));
        assert_eq!(server.stop().await, (200, 0, 0));
    }
    assert_eq!(vhost.queues().await, ["classic", "quorum"]);
    drop(client);
    eventually_eq("the dropped client is gone", 0, async || vhost.connections().await).await;
}

#[tokio::test]
async fn a_call_times_out_and_its_late_reply_goes_to_no_other() {
    let (vhost, client) = connect().await;
    let queue = client.queue("calls").await.unwrap();
    let waiting = queue.request("patient", PATIENCE);
    let hasty = async {
        expect_counts(&vhost, "calls", 1, 0).await;
        let lasting = Message::text("hasty").expires_in(PATIENCE);
        let error = queue.request(lasting, Duration::from_millis(200)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        expect_counts(&vhost, "calls", 2, 0).await;
        let requests = [queue.get().await, queue.get().await].map(|got| got.unwrap().unwrap());
        for request in requests.iter().rev() {
            client.reply(request, request.bytes()).await.unwrap();
        }
    };
    assert_eq!(tokio::join!(waiting, hasty).0.unwrap().text().unwrap(), "patient");
}

#[tokio::test]
async fn a_call_to_nobody_fails_at_once_and_fails_no_other() {
    let (vhost, client) = connect().await;
    let queue = client.queue("calls").await.unwrap();
    let missing = client.exchange(ExchangeSpec::named("missing").unchecked()).await.unwrap();
    let (reply, _server) = tokio::join!(queue.request("hello", PATIENCE), async {
        expect_counts(&vhost, "calls", 1, 0).await;
        let no_queue = client.default_exchange().request("nobody", "", PATIENCE).await;
        assert_eq!(no_queue.unwrap_err().kind(), ErrorKind::Unroutable);
        for _ in 0..3 {
            let error = missing.request("key", "", PATIENCE).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
        }
        echo(&queue)
    });
    assert_eq!(reply.unwrap().text().unwrap(), "hello");
}

#[tokio::test]
async fn a_call_that_the_broker_refuses_fails_no_other() {
    let (vhost, client) = connect().await;
    let queue = client.queue("calls").await.unwrap();
    let size_limit = vhost.eval("element(2, application:get_env(rabbit, max_message_size))").await;
    let too_large = Message::bytes(vec![0; size_limit.parse::<usize>().unwrap() + 1]);
    let (reply, _server) = tokio::join!(queue.request("hello", PATIENCE), async {
        expect_counts(&vhost, "calls", 1, 0).await;
        for bad in [too_large, Message::text("").user_id("someone else")] {
            let error = queue.request(bad, PATIENCE).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
        }
        echo(&queue)
    });
    assert_eq!(reply.unwrap().text().unwrap(), "hello");
}

#[tokio::test]
async fn a_lost_connection_fails_a_call_without_resending_it_and_the_next_works() {
    let (vhost, proxy, client) = connect_via_proxy().await;
    let queue = client.queue("calls").await.unwrap();
    let (lost, ()) = tokio::join!(queue.request("lost", PATIENCE), async {
        expect_counts(&vhost, "calls", 1, 0).await;
        proxy.cut();
    });
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::Unknown);

    let direct = leveret::connect(vhost.url()).await.unwrap();
    let server = echo(&direct.queue("calls").await.unwrap());
    assert_eq!(queue.request("next", PATIENCE).await.unwrap().text().unwrap(), "next");
    assert_eq!(proxy.sent_methods(method::BASIC_PUBLISH).len(), 2);
    assert_eq!(server.stop().await, (2, 0, 0));
}

#[tokio::test]
async fn a_reply_goes_to_any_queue_that_the_request_names() {
    let (vhost, client) = connect().await;
    client.queue("answers").await.unwrap();
    let request = |message: Message| Job::new(message).unwrap();
    let addressed = |queue| request(Message::text("?").reply_to(queue).correlation_id("7"));

    client.reply(&addressed("answers"), "!").await.unwrap();
    let answer = next_in(&vhost, &client, "answers").await;
    assert_eq!(answer.properties().correlation_id().unwrap(), "7");
    client.reply(&addressed("a caller that has left"), "!").await.unwrap();
    let unaddressed = client.reply(&request("?".into()), "!").await;
    assert_eq!(unaddressed.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_channel_that_nacks_calls_is_replaced_and_idle_ones_do_not_pile_up() {
    let (vhost, proxy, client) = connect_via_proxy().await;
    let full = client.queue(QueueSpec::classic("full").max_length(0)).await.unwrap();
    eventually("a second channel", async || {
        assert_eq!(full.request("", PATIENCE).await.unwrap_err().kind(), ErrorKind::Nacked);
        proxy.sent_methods(method::BASIC_CONSUME).len() == 2
    })
    .await;

    for number in 0..100 {
        let exchange = client.exchange(ExchangeSpec::direct(number.to_string())).await.unwrap();
        let error = exchange.request("", "", PATIENCE).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unroutable);
    }
    eventually("idle channels to close", async || vhost.channels().await <= 2).await;
}

#[tokio::test]
async fn a_call_that_times_out_in_an_outage_says_so_and_hands_its_message_back() {
    let (_vhost, proxy, client) = connect_via_proxy().await;
    let queue = client.queue("calls").await.unwrap();
    proxy.refuse();
    proxy.cut();
    eventually_eq("the status", Status::Recovering, async || client.status()).await;

    let error = queue.request("hello", Duration::from_millis(100)).await.unwrap_err();

    assert!(error.is_timeout() && error.to_string().contains("without a connection"), "{error}");
    assert_eq!(error.into_message().unwrap().body(), "hello");
}

#[tokio::test]
async fn a_request_expires_with_its_time_out() {
    let (vhost, client) = connect().await;
    let queue = client.queue("calls").await.unwrap();
    let error = queue.request("late", Duration::from_millis(500)).await.unwrap_err();
    assert!(
        error.is_timeout() && error.into_message().unwrap().properties().expiration().is_none()
    );
    expect_counts(&vhost, "calls", 0, 0).await;

    let server = echo(&queue);
    assert_eq!(queue.request("patient", Duration::MAX).await.unwrap().text().unwrap(), "patient");
    assert_eq!(server.stop().await, (1, 0, 0));
}

#[tokio::test]
async fn a_queue_that_has_gone_silent_holds_up_no_call_to_another() {
    let (vhost, client) = connect().await;
    let [well, sick] = both_types(&client).await;
    let _server = echo(&well);
    sick.publish("first").await.unwrap();
    vhost.suspend("quorum").await;

    let stalled = join_all((0..5).map(|_| sick.request("", PATIENCE)));
    let others = async {
        for call in 0..20 {
            assert_eq!(number(&well.request(call.to_string(), PATIENCE).await.unwrap()), call);
        }
    };
    tokio::select! {
        biased;
        results = stalled => panic!("the other calls waited for {results:?}"),
        () = others => {}
    }
    vhost.resume("quorum").await;
}

/// LavinMQ finds a requester by its consumer tag, across the virtual host.
#[tokio::test]
async fn no_two_clients_share_a_reply_tag_or_a_correlation_id() {
    const CORRELATION_ID: u16 = 1 << 10;
    let reply_to = |id: &str, body: &str| Content {
        properties: Fields::new().u16(CORRELATION_ID).short_string(id).into(),
        body: body.into(),
    };
    let (peer, mut seen) = (Peer::listen().await, Vec::<String>::new());
    for _ in 0..2 {
        let (client, mut first) = tokio::join!(leveret::connect(peer.url()), async {
            let mut session = peer.accept_silently().await;
            session.product = ["LavinMQ", "2.9.0"];
            session.handshake(Default::default()).await;
            session
        });
        let exchange = client.unwrap().default_exchange();
        let request = Message::bytes("?").without(leveret::Property::ContentType);
        let request = request.without(leveret::Property::DeliveryMode);
        let (reply, ()) = tokio::join!(exchange.request("calls", request, PATIENCE), async {
            let (channel, tag) = first.serve_until_consuming().await;
            let request = first.next_publish().await;
            first.ack(channel, 1, false).await;
            let id = Reader::new(&request.content.properties[2..]).short_string();
            for other in seen.iter().map(String::as_str).chain(["1"]) {
                first.deliver(channel, &tag, 1, &reply_to(other, "another's")).await;
            }
            first.deliver(channel, &tag, 2, &reply_to(&id, "ours")).await;
            assert!([&tag, &id].iter().all(|it| it.len() >= 32 && !seen.contains(it)));
            seen.extend([tag, id]);
        });
        assert_eq!(reply.unwrap().text().unwrap(), "ours");
    }
}
