//! What is agreed in the handshake, and the heartbeats that follow.

use leveret::{Client, ErrorKind, Event, Message};

use super::rig::{Rig, fails, millis};
use crate::support::{Frame, Peer, Tune, Vhost, eventually, in_time, method};

#[tokio::test]
async fn the_broker_sees_the_settings_of_a_url_and_of_the_builder() {
    let vhost = Vhost::new().await;
    let url = |query: &str| Client::builder().url(format!("{}?{query}", vhost.url()));
    let built = url("heartbeat=9").heartbeat(millis(0)).frame_max(8192).channel_max(3);
    let mut clients = Vec::new();
    for builder in [
        url("connection_name=a"),
        url("connection_name=b&heartbeat=7&frame_max=16384&channel_max=9&auth_mechanism=plain"),
        built.name("c"),
        url("connection_name=d&frame_max=0&channel_max=0"),
        url("connection_name=e&frame_max=999999&channel_max=65535&heartbeat=600"),
    ] {
        clients.push(builder.connect().await.unwrap());
    }
    let seen = vhost.eval(
        r#"lists:sort([{binary_to_atom(Name), Heartbeat, Frame, Channels} ||
            Pid <- rabbit_networking:connections(),
            [{_, Host}, {_, Heartbeat}, {_, Frame}, {_, Channels}, {_, About}] <- [catch
                rabbit_reader:info(Pid, [vhost, timeout, frame_max, channel_max, client_properties])],
            Host == Vhost, {<<"connection_name">>, _, Name} <- About])"#,
    );
    let expected =
        "[{a,10,131072,2047},{b,7,16384,9},{c,0,8192,3},{d,10,131072,2047},{e,60,131072,2047}]";
    assert_eq!(seen.await, expected);

    let (info, (major, minor, patch)) = (clients[1].broker(), vhost.broker().version().await);
    assert_eq!((info.heartbeat, info.frame_max, info.channel_max), (millis(7000), 16384, 9));
    assert_eq!(info.version().unwrap(), format!("{major}.{minor}.{patch}"));
}

#[tokio::test]
async fn a_frame_max_that_is_too_low_for_the_broker_is_explained() {
    let vhost = Vhost::new().await;
    let connect = |size: u32| leveret::connect(format!("{}?frame_max={size}", vhost.url()));
    fails(connect(4095).await, ErrorKind::Invalid, "frame_max 4095 is too low");
    if vhost.broker().version().await >= (4, 1, 0) {
        fails(connect(4096).await, ErrorKind::Invalid, "needs at least 8192");
    } else {
        assert_eq!(connect(4096).await.unwrap().broker().frame_max, 4096);
    }
}

#[tokio::test]
async fn an_offer_of_zero_means_no_limit() {
    let peer = Peer::listen().await;
    let script = async {
        let mut session = peer.accept_silently().await;
        let unlimited = Tune { channel_max: 0, frame_max: 0, heartbeat: 0 };
        assert_eq!(session.handshake(unlimited).await, Tune { heartbeat: 10, ..unlimited });
        let publish = session.next_publish().await;
        session.ack(publish.channel, 1, false).await;
        session.serve_until_closed().await;
        publish.content
    };
    let (content, ()) = tokio::join!(script, async {
        let client = leveret::connect(peer.url()).await.unwrap();
        let message = Message::bytes(vec![1; 300_000]).header("wide", vec![2; 200_000]);
        client.default_exchange().publish("key", message).await.unwrap();
        client.close().await.unwrap();
    });
    assert!(content.body == [1; 300_000] && content.properties.len() > 200_000);
}

#[tokio::test]
async fn a_channel_beyond_the_limit_is_refused_until_one_is_closed() {
    let (rig, proxy) = Rig::proxied(Client::builder().channel_max(2)).await;
    let (first, _second) = (rig.client.channel().await.unwrap(), rig.client.channel().await);
    assert!(fails(rig.client.channel().await, ErrorKind::Limit, "channel").is_retryable());
    first.close().await.unwrap();
    rig.client.channel().await.unwrap();
    assert_eq!((proxy.sent_methods(method::CHANNEL_OPEN).len(), proxy.accepted()), (3, 1));
}

#[tokio::test]
async fn heartbeats_keep_an_idle_connection_and_their_absence_ends_it() {
    let (rig, proxy) = Rig::proxied(Client::builder().heartbeat(millis(1000))).await;
    let mut events = rig.client.events();
    // Each side gives up after two to three silent intervals.
    tokio::time::sleep(millis(3500)).await;
    eventually("heartbeats", async || proxy.sent().contains(&Frame::heartbeat())).await;
    rig.queue("alive").await;
    rig.assert_never_reconnected();

    proxy.freeze();
    let event = in_time("the loss", events.recv()).await;
    let Some(Event::Disconnected(error)) = event else { panic!("{event:?}") };
    assert!(error.to_string().contains("heartbeat") && error.is_retryable(), "{error}");
}

#[tokio::test]
async fn more_gets_than_channels_take_turns() {
    let (rig, _proxy) = Rig::proxied(Client::builder().channel_max(4)).await;
    let mut handles = Vec::new();
    for _ in 0..200 {
        handles.push(rig.queue("empty").await);
    }
    let fetched = futures_util::future::try_join_all(handles.iter().map(|queue| queue.get())).await;
    assert!(fetched.unwrap().iter().all(Option::is_none));
    rig.assert_never_reconnected();
}
