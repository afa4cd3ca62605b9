//! RabbitMQ 4.3 and LavinMQ, as scripted peers that follow their sources.

use std::collections::HashMap;

use leveret::{Client, ErrorKind, QueueSpec, QueueType, ReplyCode, Status};

use crate::support::{Peer, Session, Tune, eventually_eq, in_time, method};

async fn connect(peer: &Peer, product: [&'static str; 2]) -> (Client, Session) {
    let accept = async {
        let mut session = peer.accept_silently().await;
        session.product = product;
        session.handshake(Tune::default()).await;
        session
    };
    let (client, session) = tokio::join!(leveret::connect(peer.url()), accept);
    (client.unwrap(), session)
}

/// Serves a user who may only publish. Only the queue `orders` exists.
async fn serve_a_producer(mut session: Session) {
    let mut closed = Vec::new();
    let mut sequences = HashMap::new();
    loop {
        let request = session.next_method().await;
        match request.id {
            method::CHANNEL_CLOSE_OK => closed.retain(|channel| *channel != request.channel),
            _ if closed.contains(&request.channel) => {}
            method::QUEUE_DECLARE | method::EXCHANGE_DECLARE => {
                let text = "ACCESS_REFUSED - configure access to queue 'orders' in vhost '/' \
                            refused for user 'guest'";
                session.close_channel(request.channel, 403, text, request.id).await;
                closed.push(request.channel);
            }
            method::BASIC_PUBLISH => {
                let publish = session.finish_publish(&request).await;
                if publish.routing_key != "orders" {
                    session.return_unroutable(&publish).await;
                }
                let sequence = sequences.entry(publish.channel).and_modify(|it| *it += 1);
                session.ack(publish.channel, *sequence.or_insert(1), false).await;
            }
            _ => session.grant(&request).await,
        }
    }
}

#[tokio::test]
async fn a_check_that_needs_a_permission_blocks_no_publish_at_first_or_in_a_recovery() {
    let peer = Peer::listen().await;
    let (client, session) = connect(&peer, ["RabbitMQ", "4.3.0"]).await;
    let first = tokio::spawn(serve_a_producer(session));
    let orders = client.queue("orders").await.unwrap();
    let missing = client.queue("missing").await.unwrap();
    let events = client.exchange("events").await.unwrap();
    let work = async || {
        orders.publish("hello").await.unwrap();
        events.publish("orders", "hello").await.unwrap();
        assert_eq!(missing.publish("hello").await.unwrap_err().kind(), ErrorKind::Unroutable);
        assert_eq!(orders.depth().await.unwrap_err().code(), Some(ReplyCode::ACCESS_REFUSED));
    };
    work().await;

    first.abort();
    tokio::spawn(serve_a_producer(peer.accept().await));

    work().await;
    eventually_eq("the status", Status::Connected, async || client.status()).await;
    let declared = client.queue(QueueSpec::quorum("orders")).await;
    assert_eq!(declared.unwrap_err().code(), Some(ReplyCode::ACCESS_REFUSED));
}

#[tokio::test]
async fn a_missing_queue_is_created_whatever_the_words_of_the_404() {
    for text in ["Queue 'q' doesn't exists", "Queue 'q' not found", "No queue 'q' in vhost '/'"] {
        let peer = Peer::listen().await;
        let (client, mut session) = connect(&peer, ["LavinMQ", "2.9.0"]).await;
        let script = async {
            let check = session.serve_until(method::QUEUE_DECLARE).await;
            session
                .close_channel(check.channel, 404, &format!("NOT_FOUND - {text}"), check.id)
                .await;
            loop {
                let request = session.next_method().await;
                if request.id != method::CHANNEL_CLOSE_OK {
                    session.grant(&request).await;
                }
                if request.id == method::QUEUE_DECLARE {
                    return request;
                }
            }
        };
        let (queue, declare) = tokio::join!(client.queue("q"), script);
        queue.unwrap();
        let mut fields = declare.read();
        let durable = 0b10;
        assert_eq!((fields.u16(), fields.short_string(), fields.u8()), (0, "q".into(), durable));
    }
}

#[tokio::test]
async fn asking_for_a_queues_type_leaves_no_consumer_behind() {
    let peer = Peer::listen().await;
    let (client, mut session) = connect(&peer, ["LavinMQ", "2.9.0"]).await;
    let queue = client.queue(QueueSpec::named("q").unchecked()).await.unwrap();
    assert_eq!(in_time("the type", queue.detect_type()).await.unwrap(), QueueType::Unknown);
    tokio::join!(client.close(), session.serve(method::CONNECTION_CLOSE)).0.unwrap();
}
