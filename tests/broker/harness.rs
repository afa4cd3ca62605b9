//! The other tests believe what the support code tells them, so it is proved first.

use std::io::{ErrorKind, Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::{
    Binding, Broker, Content, Fields, Frame, Peer, Proxy, RawClient, Session, Vhost, eventually,
    eventually_eq, method, python_with_pika, script,
};

#[tokio::test]
async fn a_vhost_counts_the_messages_and_consumers_of_both_queue_types() {
    let vhost = Vhost::new().await;
    let mut client = RawClient::connect(&vhost).await;
    client.declare_queue("classic").await;
    client.declare_quorum_queue("quorum").await;

    for queue in ["classic", "quorum"] {
        let counts = async || {
            (vhost.ready(queue).await, vhost.unacked(queue).await, vhost.consumers(queue).await)
        };
        for _ in 0..3 {
            client.publish("", queue, &Content::new("job")).await;
        }
        assert_eq!(counts().await, (3, 0, 0));

        client.consume(queue, 1).await;
        client.link.expect(method::BASIC_DELIVER).await;
        client.link.expect_content().await;
        assert_eq!(counts().await, (2, 1, 1));

        vhost.delete_queue(queue).await;
        client.link.expect(method::BASIC_CANCEL).await;
    }
    assert_eq!(vhost.queues().await, [""; 0]);
}

#[tokio::test]
async fn a_vhost_lists_and_closes_only_what_is_its_own() {
    let (vhost, other) = (Vhost::new().await, Vhost::new().await);
    let _bystander = RawClient::connect(&other).await;
    let mut client = RawClient::connect(&vhost).await;
    let queue = "caf\u{e9} \"; [1]";
    client.declare_queue(queue).await;
    client.declare_exchange("logs", "fanout").await;
    client.bind(queue, "logs", "").await;

    assert_eq!(vhost.queues().await, [queue]);
    assert_eq!(vhost.exchanges().await, ["logs"]);
    assert_eq!(vhost.bindings().await, [Binding::new("logs", queue, "")]);
    assert_eq!((vhost.connections().await, vhost.channels().await), (1, 1));
    assert!(!other.has_queue(queue).await);

    assert_eq!(vhost.force_close().await, 1);
    let close = client.link.expect(method::CONNECTION_CLOSE).await;
    assert_eq!(close.read().u16(), 320);
    drop(client);
    eventually_eq("connections", 0, async || vhost.connections().await).await;
    assert_eq!(other.connections().await, 1);
}

#[tokio::test]
async fn hand_made_headers_reach_a_queue_that_a_policy_limits() {
    let vhost = Vhost::new().await;
    vhost.set_policy("^short$", r#"{"max-length": 1}"#).await;
    let mut client = RawClient::connect(&vhost).await;
    client.declare_queue("short").await;

    let last = Content::with_headers(Fields::new().entry("n", b'u').u16(0xFFFF), [7; 10_000]);
    client.publish("", "short", &Content::new("first")).await;
    client.publish("", "short", &last).await;
    assert_eq!(client.get("short").await, Some(last));
    assert_eq!(client.get("short").await, None);
    client.close().await;
}

#[tokio::test]
async fn an_independent_client_logs_in_by_password_and_by_certificate() {
    const LOG_IN: &str = r#"
import pika, ssl, sys
port, vhost, certs = sys.argv[1:]
def log_in(queue, credentials, certificate):
    tls = ssl.create_default_context(cafile=f"{certs}/ca.pem")
    if certificate:
        tls.load_cert_chain(f"{certs}/client.pem", f"{certs}/client.key")
    options = pika.SSLOptions(tls, "localhost")
    where = pika.ConnectionParameters("127.0.0.1", int(port), vhost, credentials, ssl_options=options)
    with pika.BlockingConnection(where) as connection:
        connection.channel().queue_declare(queue, durable=True)
log_in("password", pika.PlainCredentials("harness", "p#$/"), False)
log_in("certificate", pika.credentials.ExternalCredentials(), True)
"#;
    let vhost = Vhost::new().await;
    vhost.add_user("harness", "old").await;
    vhost.change_password("harness", "p#$/").await;
    let proxy = vhost.tls_proxy();
    let (port, certs) = (proxy.address().port().to_string(), vhost.broker().certs());

    python_with_pika(LOG_IN, &[&port, vhost.name(), certs.to_str().unwrap()]).await;
    assert_eq!(vhost.queues().await, ["certificate", "password"]);
    let start = format!("amqps://guest:guest@localhost:{port}/{}?cacertfile=", vhost.name());
    assert!(vhost.tls_url_via(&proxy).starts_with(&start));
}

#[tokio::test]
async fn the_exclusive_broker_blocks_dies_and_is_sound_for_the_next_turn() {
    let broker = Broker::exclusive().await;
    assert!(broker.version().await >= (3, 10, 0));
    let vhost = broker.vhost().await;
    let mut client = RawClient::connect(&vhost).await;
    client.declare_quorum_queue("kept").await;
    client.publish("", "kept", &Content::new("job")).await;

    broker.kill().await;
    assert_eq!(client.link.frames_until_closed().await, []);
    broker.start().await;
    let mut client = RawClient::connect(&vhost).await;
    eventually_eq("the queue to recover", 1, async || vhost.ready("kept").await).await;

    broker.set_memory_alarm(true).await;
    client.submit("", "kept", &Content::new("blocked")).await;
    while client.link.next_method().await.id != method::CONNECTION_BLOCKED {}
    drop((client, broker));

    let broker = Broker::exclusive().await;
    assert_eq!(
        broker.eval("{rabbit_alarm:get_alarms(), rabbit_vhost:list_names()}").await,
        r#"{[],[<<"/">>]}"#
    );
}

#[test]
fn with_broker_passes_on_input_and_status_and_leaves_nothing() {
    let mut run = script("with-broker")
        .args(["sh", "-c", r#"cat; echo "$RABBITMQ_FOLDER"; exit 7"#])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    run.stdin.take().unwrap().write_all(b"input\n").unwrap();
    let mut printed = String::new();
    run.stdout.take().unwrap().read_to_string(&mut printed).unwrap();

    assert_eq!(run.wait().unwrap().code(), Some(7));
    let folder = printed.strip_prefix("input\n").unwrap().trim_end();
    assert!(folder.contains("leveret-broker") && !std::fs::exists(folder).unwrap());
}

async fn connect_through(proxy: &Proxy, peer: &Peer) -> (RawClient, Session) {
    tokio::join!(RawClient::connect_to(proxy.address(), "/"), async {
        let mut session = peer.accept().await;
        session.serve(method::CHANNEL_OPEN).await;
        session.serve(method::CONFIRM_SELECT).await;
        session
    })
}

/// A short wait can only miss a fault; it cannot fail a sound proxy.
async fn hears_nothing(session: &mut Session) -> bool {
    timeout(Duration::from_millis(100), session.next_frame()).await.is_err()
}

#[tokio::test]
async fn a_peer_answers_as_scripted_and_the_proxy_records_the_client() {
    let peer = Peer::listen().await;
    let proxy = Proxy::to(peer.address());
    let (mut client, mut session) = connect_through(&proxy, &peer).await;
    let content = Content::new([1; 9000]);

    client.submit("logs", "key", &content).await;
    let publish = session.next_publish().await;
    assert_eq!((&*publish.exchange, &*publish.routing_key), ("logs", "key"));
    session.return_unroutable(&publish).await;
    assert_eq!(client.link.expect(method::BASIC_RETURN).await.read().u16(), 312);
    assert_eq!(client.link.expect_content().await, content);

    let (tag, (channel, granted)) =
        tokio::join!(client.consume("jobs", 1), session.serve_until_consuming());
    assert_eq!(tag, granted);
    session.deliver(channel, &tag, 1, &content).await;
    client.link.expect(method::BASIC_DELIVER).await;
    assert_eq!(client.link.expect_content().await, content);

    tokio::join!(client.close(), session.serve_until_closed());
    assert_eq!(proxy.sent_methods(method::BASIC_PUBLISH).len(), 1);
    assert!(proxy.sent_on(0).contains(&Frame::header(1, 9000, &content.properties)));
    drop(session);
    eventually("the relay ends", async || proxy.open() == 0).await;
}

#[tokio::test]
async fn a_proxy_freezes_delays_and_limits() {
    let peer = Peer::listen().await;
    let proxy = Proxy::to(peer.address());
    let (mut client, mut session) = connect_through(&proxy, &peer).await;

    proxy.freeze_existing();
    client.link.send_frame(&Frame::heartbeat()).await;
    connect_through(&proxy, &peer).await;
    assert!(hears_nothing(&mut session).await);
    proxy.thaw();
    assert_eq!(session.next_frame().await, Some(Frame::heartbeat()));

    let pause = Duration::from_millis(100);
    proxy.delay_replies(pause);
    let start = Instant::now();
    session.ack(1, 1, false).await;
    client.link.expect(method::BASIC_ACK).await;
    assert!(start.elapsed() >= pause);

    proxy.limit_bytes_per_second(100_000);
    let start = Instant::now();
    client.submit("", "jobs", &Content::new([0; 10_000])).await;
    session.next_publish().await;
    assert!(start.elapsed() >= pause);
}

#[tokio::test]
async fn a_proxy_cuts_one_side_or_both_or_after_a_frame() {
    let peer = Peer::listen().await;
    let proxy = Proxy::to(peer.address());
    let (mut client, mut session) = connect_through(&proxy, &peer).await;

    proxy.cut_client_side();
    assert_eq!(client.link.next_frame().await, None);
    assert!(hears_nothing(&mut session).await);
    proxy.cut();
    assert_eq!(session.next_frame().await, None);

    // Connecting takes five frames.
    proxy.cut_next_after(6);
    let (mut client, mut session) = connect_through(&proxy, &peer).await;
    let frames = [Frame::body(1, b"sixth"), Frame::body(1, b"seventh")];
    client.link.send_bytes(&frames.each_ref().map(Frame::encode).concat()).await;
    assert_eq!(session.frames_until_closed().await, frames[..1]);
    assert_eq!(client.link.next_frame().await, None);
}

#[tokio::test]
async fn a_proxy_turns_clients_away_and_then_sends_them_elsewhere() {
    let (first, second) = (Peer::listen().await, Peer::listen().await);
    let proxy = Proxy::to(first.address());

    proxy.accept_and_close();
    let mut socket = std::net::TcpStream::connect(proxy.address()).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    assert_eq!(proxy.accepted(), 1);

    proxy.refuse();
    eventually_eq("a refusal", Some(ErrorKind::ConnectionRefused), async || {
        TcpStream::connect(proxy.address()).await.err().map(|error| error.kind())
    })
    .await;

    proxy.switch_to(second.address());
    proxy.admit();
    connect_through(&proxy, &second).await;
    assert_eq!(proxy.accepted(), 2);
}
