//! URLs, the builder, logins, and each way in which connecting fails.

use std::net::Ipv6Addr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use leveret::{Client, Credentials, ErrorKind, ReplyCode};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use super::rig::{fails, millis};
use crate::support::{Broker, Peer, Vhost, eventually, eventually_eq, in_time, method};

#[tokio::test]
async fn urls_as_people_write_them_and_the_builder_reach_the_same_vhost() {
    let vhost = Vhost::new().await;
    let (url, address, name) = (vhost.url(), vhost.broker().address(), vhost.name());
    let by_url = |url: String| Client::builder().url(url);
    let ways = [
        ("alias", by_url(url.replace("amqp:", "rabbitmq:"))),
        ("builder", Client::builder().host("127.0.0.1").port(address.port()).vhost(name)),
        ("escaped", by_url(url.replace("/test-", "/%74est%2D"))),
        ("guest", by_url(format!("amqp://{address}/{name}"))),
        ("overridden", by_url(format!("amqp://{address}/other")).vhost(name)),
        ("padded", by_url(format!(" {url}\r\n"))),
    ];
    for (queue, builder) in &ways {
        builder.clone().connect().await.unwrap().queue(queue).await.unwrap();
    }
    assert_eq!(vhost.queues().await, ways.map(|(queue, _)| queue));
}

#[tokio::test]
async fn no_path_a_bare_slash_and_an_escaped_slash_all_mean_the_default_vhost() {
    let url = Broker::shared().await.url();
    for path in ["", "/", "/%2f", "/%2F"] {
        assert_eq!(leveret::connect(format!("{url}{path}")).await.unwrap().broker().vhost, "/");
    }
}

#[tokio::test]
async fn an_escaped_password_logs_in_and_no_password_is_ever_shown() {
    let vhost = Vhost::new().await;
    vhost.add_user("u@shop", "p#$/hush").await;
    let url = |password: &str| vhost.url().replace("guest:guest", &format!("u%40shop:{password}"));
    let builder = Client::builder().url(url("p%23%24%2Fhush"));
    let client = builder.clone().connect().await.unwrap();
    let direct = Client::builder().url(vhost.url()).credentials("u@shop", "p#$/hush");
    direct.clone().connect().await.unwrap();

    let unescaped = fails(leveret::connect(url("p#$/hush")).await, ErrorKind::Invalid, "%2F");
    let wrong = fails(leveret::connect(url("hush")).await, ErrorKind::Authentication, "u@shop");
    let misspelt = leveret::connect(url("hush") + "?heartbeet=5").await;
    let misspelt = fails(misspelt, ErrorKind::Invalid, "heartbeet");

    let unparsed = Client::builder().url(url("p#$/hush"));
    let credentials = Credentials::new("u", "hush");
    let shown = format!(
        "{:?}",
        (
            builder,
            direct,
            unparsed,
            credentials,
            client.broker(),
            client,
            unescaped,
            wrong,
            misspelt
        )
    );
    assert!(!shown.contains("hush") && !shown.contains("104, 117, 115, 104"), "{shown}");
}

#[tokio::test]
async fn an_ipv6_address_is_dialled() {
    let broker = Broker::shared().await;
    // Containers often have no IPv6 loopback, but can still reach IPv4 by a mapped address.
    let address = match TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).await {
        Err(_) => format!("[::ffff:127.0.0.1]:{}", broker.address().port()),
        Ok(relay) => {
            let address = relay.local_addr().unwrap().to_string();
            tokio::spawn(async move {
                let mut near = relay.accept().await?.0;
                copy_bidirectional(&mut near, &mut TcpStream::connect(broker.address()).await?)
                    .await
            });
            address
        }
    };
    let client = leveret::connect(format!("amqp://{address}")).await.unwrap();
    assert_eq!(client.broker().address, address);
    client.close().await.unwrap();
}

/// Reads the settings and dials nothing, since the default port may be someone's own broker.
#[test]
fn the_environment_names_the_broker_only_when_nothing_else_does() {
    const EXPECTED: &str = "LEVERET_EXPECTED_HOST";
    let names = |builder: leveret::Builder, host: &str| {
        assert!(format!("{builder:?}").contains(&format!("host: {host:?}, port: None")));
        assert_eq!(format!("{builder:?}").matches("Address").count(), 1);
    };
    if let Ok(host) = std::env::var(EXPECTED) {
        names(Client::builder(), &host);
        names(Client::builder().host("given"), "given");
        return names(Client::builder().url("amqp://given"), "given");
    }
    let test = std::thread::current().name().unwrap().to_owned();
    for (url, host) in [(Some("amqp://set"), "set"), (Some(""), "localhost"), (None, "localhost")] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", &test]).env(EXPECTED, host).env_remove("RABBITMQ_URL");
        let output = child.envs(url.map(|url| ("RABBITMQ_URL", url))).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
}

#[tokio::test]
async fn a_refused_login_keeps_the_brokers_words_and_leaves_no_task() {
    let url = Broker::shared().await.url();
    for _ in 0..100 {
        let error =
            fails(leveret::connect(format!("{url}/nope")).await, ErrorKind::VirtualHost, "");
        assert_eq!((error.code(), error.is_retryable()), (Some(ReplyCode::NOT_ALLOWED), false));
        assert!(error.broker_text().unwrap().contains("vhost nope not found"), "{error}");
    }
    let patient = Client::builder().url(url).wait_for_broker(millis(600_000));
    let result = in_time("the refusal", patient.credentials("guest", "wrong").connect()).await;
    let error = fails(result, ErrorKind::Authentication, "ACCESS_REFUSED");
    assert_eq!((error.code(), error.is_retryable()), (Some(ReplyCode::ACCESS_REFUSED), false));
    expect_no_tasks().await;
}

#[tokio::test]
async fn a_closed_port_and_a_silent_server_each_get_their_own_error() {
    let vhost = Vhost::new().await;
    let closed = vhost.proxy();
    closed.refuse();
    let error = fails(leveret::connect(vhost.url_via(&closed)).await, ErrorKind::Connection, "");
    assert!(error.is_retryable() && error.to_string().contains(&closed.address().to_string()));

    let silent = Peer::listen().await;
    let connecting = leveret::connect(silent.url() + "?connection_timeout=500");
    let (result, mut session) = tokio::join!(connecting, silent.accept_silently());
    let error = fails(result, ErrorKind::Timeout, "greet us as an AMQP broker");
    assert!(error.is_retryable() && error.is_timeout());
    assert_eq!(session.frames_until_closed().await, []);
    drop(session);
    expect_no_tasks().await;
}

#[tokio::test]
async fn a_list_of_urls_is_tried_in_turn_and_a_late_broker_can_be_awaited() {
    let vhost = Vhost::new().await;
    let late = vhost.proxy();
    late.accept_and_close();
    let client = leveret::connect(format!("{}, {}", vhost.url_via(&late), vhost.url())).await;
    assert_eq!(client.unwrap().broker().address, vhost.broker().address().to_string());

    let patient = Client::builder().url(vhost.url_via(&late)).wait_for_broker(millis(60_000));
    let (client, ()) = tokio::join!(patient.connect(), async {
        eventually("a few tries", async || late.accepted() >= 3).await;
        late.admit();
    });
    assert_eq!(client.unwrap().broker().address, late.address().to_string());
}

#[tokio::test]
async fn a_provider_gives_the_login_and_then_renews_it_on_the_same_connection() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    let builder = Client::builder().url(vhost.url_via(&proxy).replace("guest:guest", "no:body"));
    let sealed = builder.clone().credentials_from(|| async { Err::<Credentials, _>("sealed") });
    fails(sealed.connect().await, ErrorKind::Connection, "sealed");

    let asked = Arc::new(AtomicUsize::new(0));
    let provider = move || {
        let guest = Credentials::default();
        let is_first = asked.fetch_add(1, Ordering::Relaxed) == 0;
        async move { Ok::<_, String>(if is_first { guest.refresh_after(millis(1)) } else { guest }) }
    };
    let client = builder.credentials_from(provider).connect().await.unwrap();
    let renewals = async || proxy.sent_methods(method::CONNECTION_UPDATE_SECRET).len();
    eventually_eq("the provider's renewal", 1, renewals).await;
    client.update_secret("guest").await.unwrap();
    assert_eq!((renewals().await, proxy.accepted()), (2, 1));
}

pub async fn expect_no_tasks() {
    eventually_eq("tasks", 0, async || Handle::current().metrics().num_alive_tasks()).await;
}

#[tokio::test]
async fn a_url_given_as_the_host_is_refused_and_never_printed() {
    let builder = Client::builder().host("amqp://user:s3cret@localhost");
    let printed = format!("{builder:?}");
    assert!(!printed.contains("s3cret"), "{printed}");
    let error = fails(builder.connect().await, ErrorKind::Invalid, "host");
    assert!(!error.to_string().contains("s3cret"), "{error}");
}

#[tokio::test]
async fn a_refusal_in_the_handshake_is_answered() {
    let peer = Peer::listen().await;
    let broker = async {
        let mut session = peer.accept_silently().await;
        session.start().await;
        session.close_connection(403, "ACCESS_REFUSED").await;
        session.expect(method::CONNECTION_CLOSE_OK).await;
    };
    let (result, ()) = tokio::join!(leveret::connect(peer.url()), broker);
    fails(result, ErrorKind::Authentication, "ACCESS_REFUSED");
}

#[tokio::test]
async fn the_last_preset_of_an_extension_is_what_the_client_has() {
    let vhost = Vhost::new().await;
    let builder = Client::builder().url(vhost.url()).extension(1_u8).extension(2_u8);
    let client = builder.connect().await.unwrap();
    assert_eq!((*client.extension::<u8>(), *client.extension::<u16>()), (2, 0));
}
