//! Whom the client trusts, and what it shows.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use leveret::{Builder, Client, ErrorKind, Mechanism, Pem};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::{TcpListener, TcpStream};

use super::connecting::expect_no_tasks;
use super::rig::{ack_next, fails, millis, numbers};
use crate::examples::{example, run};
use crate::support::{Broker, Peer, RawClient, Vhost, script};

/// The vhost's `amqps://` URL, with no CA.
fn bare_url(vhost: &Vhost) -> String {
    vhost.tls_url().split_once('?').unwrap().0.into()
}

fn pem(vhost: &Vhost, name: &str) -> Pem {
    Pem::file(vhost.broker().certs().join(name))
}

fn pem_text(vhost: &Vhost, name: &str) -> String {
    fs::read_to_string(vhost.broker().certs().join(name)).unwrap()
}

async fn assert_carries_messages(builder: Builder) {
    let client = builder.connect().await.unwrap();
    assert!(client.broker().tls);
    let queue = client.queue("secure").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    queue.publish_batch(numbers(0..200)).await.into_result().unwrap();
    assert_eq!(ack_next(&mut consumer, 200).await, numbers(0..200));
    client.close().await.unwrap();
}

#[tokio::test]
async fn a_private_ca_is_trusted_however_it_is_given_with_no_process_wide_provider() {
    let vhost = Vhost::new().await;
    let (bare, port) =
        (Client::builder().url(bare_url(&vhost)), vhost.broker().tls_address().port());
    let saved_on_windows = format!("\u{feff}{}", pem_text(&vhost, "ca.pem").replace('\n', "\r\n"));
    let by_address = Client::builder().host("127.0.0.1").port(port).vhost(vhost.name());
    for builder in [
        Client::builder().url(vhost.tls_url()),
        Client::builder().url(vhost.tls_url().replace("amqps:", "rabbitmqs:")),
        bare.clone().ca(pem(&vhost, "ca.pem")),
        bare.ca(Pem::memory(saved_on_windows)),
        by_address.ca(pem(&vhost, "ca.pem")).server_name("localhost"),
    ] {
        assert_carries_messages(builder).await;
    }
    assert!(CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn the_callers_own_rustls_settings_are_used() {
    let vhost = Vhost::new().await;
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(vhost.broker().certs().join("ca.pem")).unwrap())
        .unwrap();
    #[allow(deprecated)]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    assert_carries_messages(Client::builder().url(bare_url(&vhost)).tls_config(config)).await;
}

#[tokio::test]
async fn the_systems_roots_are_trusted_by_default() {
    let vhost = Vhost::new().await;
    let mut demo = example("demo");
    demo.env("RABBITMQ_URL", bare_url(&vhost));
    assert!(run(&mut demo).await.unwrap_err().contains("not trusted"));
    demo.env("SSL_CERT_FILE", vhost.broker().certs().join("ca.pem"));
    assert!(run(&mut demo).await.unwrap().contains("published job 10"));
}

#[tokio::test]
async fn a_client_certificate_logs_in_by_external() {
    let vhost = Vhost::new().await;
    let certs = vhost.broker().certs().display().to_string();
    let keys =
        format!("auth_mechanism=external&certfile={certs}/client.pem&keyfile={certs}/client.key");
    let external = Client::builder().url(vhost.tls_url()).mechanism(Mechanism::External);
    let [chain, key] = ["client.pem", "client.key"].map(|name| pem_text(&vhost, name));
    let in_memory = external.clone().client_certificate(Pem::memory(chain), Pem::memory(&*key));
    assert!(!format!("{in_memory:?}").contains(key.lines().nth(1).unwrap()));

    for builder in [
        Client::builder().url(format!("{}&{keys}", vhost.tls_url())),
        external.clone().client_certificate(pem(&vhost, "client.pem"), pem(&vhost, "client.key")),
        in_memory,
    ] {
        // The broker takes a `user_id` only if it is the login's.
        let signed = leveret::Message::text("").user_id(Broker::CERTIFICATE_USER);
        let queue = builder.connect().await.unwrap().queue("signed").await.unwrap();
        queue.publish(signed).await.unwrap();
    }
    let error = fails(external.connect().await, ErrorKind::Authentication, "certificate");
    assert!(!error.to_string().contains("guest"), "{error}");
}

#[tokio::test]
async fn certificates_that_do_not_verify_are_named_as_the_cause() {
    let vhost = Vhost::new().await;
    let foreign = vhost.broker().folder().join("foreign-certs");
    assert!(script("make-certificates").arg(&foreign).arg("x").output().unwrap().status.success());
    let foreign = |name: &str| Pem::file(foreign.join(name));
    let trusting = Client::builder().url(vhost.tls_url());

    for (builder, phrase) in [
        (Client::builder().url(bare_url(&vhost)), "not trusted"),
        (trusting.clone().ca(foreign("ca.pem")), "certificate"),
        (trusting.clone().host("127.0.0.1"), "not valid for name"),
    ] {
        assert!(!fails(builder.connect().await, ErrorKind::Tls, phrase).is_retryable());
    }
    // The broker's reset may overtake its alert, so the kind varies.
    let stranger = trusting.client_certificate(foreign("client.pem"), foreign("client.key"));
    let error = stranger.connect().await.unwrap_err();
    assert!(error.to_string().contains("client certificate"), "{error}");
    expect_no_tasks().await;
}

#[tokio::test]
async fn unusable_tls_settings_are_refused_before_dialling() {
    let vhost = Vhost::new().await;
    let proxy = vhost.tls_proxy();
    let (url, pem) = (vhost.tls_url_via(&proxy), |name| pem(&vhost, name));
    let tls = || Client::builder().url(&url);
    for (builder, phrase) in [
        (tls().ca(pem("absent.pem")), "absent.pem"),
        (tls().ca(pem("client.key")), "no certificate"),
        (tls().client_certificate(pem("client.pem"), pem("ca.pem")), "private key"),
        (tls().client_certificate(pem("client.pem"), pem("server.key")), "server.key"),
        (Client::builder().url(format!("{url}&verify=verify_none")), "always verifies"),
        (Client::builder().url(url.replace("amqps:", "amqp:")), "amqps://"),
    ] {
        fails(builder.connect().await, ErrorKind::Invalid, phrase);
    }
    assert_eq!(proxy.accepted(), 0);
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_and_a_silent_tls_server_are_explained() {
    let vhost = Vhost::new().await;
    let (plain, secure) = (vhost.broker().address(), vhost.broker().tls_address());
    fails(leveret::connect(format!("amqp://{secure}")).await, ErrorKind::Protocol, "amqps://");
    let tls = Client::builder().url(vhost.tls_url()).host("127.0.0.1");
    let error = tls.clone().port(plain.port()).connect().await.unwrap_err();
    assert!(error.to_string().contains("does this port speak TLS?"), "{error}");

    let silent = Peer::listen().await;
    let hasty = tls.port(silent.address().port()).connect_timeout(millis(300));
    fails(hasty.connect().await, ErrorKind::Timeout, &silent.address().to_string());
}

#[tokio::test]
async fn the_tail_of_a_large_message_is_flushed_without_waiting_for_a_heartbeat() {
    let vhost = Vhost::new().await;
    let proxy = vhost.tls_proxy();
    proxy.limit_bytes_per_second(2 << 20);
    let client = leveret::connect(vhost.tls_url_via(&proxy) + "&heartbeat=60").await.unwrap();
    let (queue, body) = (client.queue("large").await.unwrap(), vec![7; 6 << 20]);

    let start = Instant::now();
    queue.publish(body.clone()).await.unwrap();
    assert!(start.elapsed() < millis(25_000), "the first heartbeat is due after 30 s");
    assert!(RawClient::connect(&vhost).await.drain("large").await == [body]);
}

/// Certificates as people make them, in the folder of a test's own.
struct Workshop<'a>(&'a Vhost, PathBuf);

impl<'a> Workshop<'a> {
    const NEW_KEY: &'static str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

    fn new(vhost: &'a Vhost) -> Self {
        let folder = vhost.broker().folder().join(format!("certs-{}", vhost.name()));
        fs::create_dir_all(&folder).unwrap();
        Self(vhost, folder)
    }

    fn openssl(&self, arguments: &str) {
        let mut openssl = std::process::Command::new("openssl");
        let output =
            openssl.args(arguments.split_whitespace()).current_dir(&self.1).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn make(&self, name: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 {} -keyout {name}.key -out {name}.pem {options}",
            Self::NEW_KEY
        ));
    }

    /// Connects to the broker through a TLS front that shows the first of `chain`. Gives the name
    /// that the client sent.
    async fn connect(
        &self,
        chain: &[&str],
        ca: &str,
        keys: &str,
    ) -> leveret::Result<Option<String>> {
        let file = |name: &str, kind| self.1.join(name).with_extension(kind);
        let key = PrivateKeyDer::from_pem_file(file(chain[0], "key")).unwrap();
        let chain =
            chain.iter().map(|name| CertificateDer::from_pem_file(file(name, "pem")).unwrap());
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let key = provider.key_provider.load_private_key(key).unwrap();
        let identity = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(identity));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, broker) = (listener.local_addr().unwrap().port(), self.0.broker().address());
        let front = tokio::spawn(async move {
            let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
            let mut secure = acceptor.accept(listener.accept().await.unwrap().0).await.ok()?;
            let mut plain = TcpStream::connect(broker).await.unwrap();
            tokio::io::copy_bidirectional(&mut secure, &mut plain).await.ok();
            secure.get_ref().1.server_name().map(str::to_owned)
        });
        let url = format!("amqps://localhost:{port}?{keys}");
        let builder =
            Client::builder().url(url).vhost(self.0.name()).ca(Pem::file(file(ca, "pem")));
        builder.connect().await?.close().await?;
        Ok(front.await.unwrap())
    }
}

#[tokio::test]
async fn a_self_signed_certificate_stands_for_itself_and_its_name_alone() {
    let vhost = Vhost::new().await;
    let shop = Workshop::new(&vhost);
    shop.make("listed", "-subj /CN=other -addext subjectAltName=DNS:localhost");
    shop.make("common", "-subj /O=Shop/CN=localhost");
    shop.make("twin", "-subj /O=Shop/CN=localhost");
    shop.make("child", "-subj /CN=localhost -CA common.pem -CAkey common.key");
    shop.openssl("x509 -in common.pem -signkey common.key -days -1 -out old.pem");
    fs::copy(shop.1.join("common.key"), shop.1.join("old.key")).unwrap();

    for name in ["listed", "common"] {
        assert_eq!(shop.connect(&[name], name, "").await.unwrap().unwrap(), "localhost");
        let unnamed = shop.connect(&[name], name, "server_name_indication=disable").await;
        assert_eq!(unnamed.unwrap(), None);
        let misnamed = shop.connect(&[name], name, "server_name_indication=other").await;
        fails(misnamed, ErrorKind::Tls, "not valid for name");
    }
    for stranger in ["twin", "child"] {
        fails(shop.connect(&[stranger], "common", "").await, ErrorKind::Tls, "not trusted");
    }
    fails(shop.connect(&["old"], "old", "").await, ErrorKind::Tls, "expired");
}

#[tokio::test]
async fn an_outdated_certificate_gets_the_command_that_mends_it_and_depth_is_kept() {
    let vhost = Vhost::new().await;
    let shop = Workshop::new(&vhost);
    let leaf = "-subj /CN=localhost -addext basicConstraints=CA:false";
    let named = format!("{leaf} -addext subjectAltName=DNS:localhost");
    shop.make("ca", "-subj /CN=ca");
    shop.make("middle", "-subj /CN=middle -CA ca.pem -CAkey ca.key");
    shop.make("deep", &format!("{named} -CA middle.pem -CAkey middle.key"));
    shop.make("common", &format!("{leaf} -CA ca.pem -CAkey ca.key"));

    fails(shop.connect(&["common"], "ca", "").await, ErrorKind::Tls, "subjectAltName=DNS:HOST");
    shop.connect(&["deep", "middle", "ca"], "ca", "depth=1").await.unwrap();
    fails(shop.connect(&["deep", "middle"], "ca", "depth=0").await, ErrorKind::Tls, "depth");

    // From OpenSSL 3.2 on, version 1 has to be asked for.
    let help = std::process::Command::new("openssl").args(["req", "-help"]).output().unwrap();
    let version_1 =
        if String::from_utf8_lossy(&help.stderr).contains("-x509v1") { "-x509v1" } else { "" };
    fs::write(shop.1.join("bare.cnf"), "[req]\ndistinguished_name = dn\n[dn]\n").unwrap();
    shop.make(
        "v1",
        &format!("{version_1} -config bare.cnf -subj /CN=localhost -CA ca.pem -CAkey ca.key"),
    );
    fails(shop.connect(&["v1"], "ca", "").await, ErrorKind::Tls, "version 1");
    let as_client = format!("certfile={0}/v1.pem&keyfile={0}/v1.key", shop.1.display());
    shop.connect(&["deep", "middle"], "ca", &as_client).await.unwrap();
}

#[tokio::test]
async fn an_encrypted_key_and_a_system_without_roots_get_the_command_that_mends_them() {
    let vhost = Vhost::new().await;
    let shop = Workshop::new(&vhost);
    shop.make("me", "-subj /CN=me");
    for form in ["", "-traditional"] {
        shop.openssl(&format!("pkey -in me.key {form} -aes256 -passout pass:word -out locked.key"));
        let [chain, key] = ["me.pem", "locked.key"].map(|name| Pem::file(shop.1.join(name)));
        let builder = Client::builder().url(vhost.tls_url()).client_certificate(chain, key);
        fails(builder.connect().await, ErrorKind::Invalid, "openssl pkey");
    }
    let mut demo = example("demo");
    demo.env("RABBITMQ_URL", bare_url(&vhost));
    fs::create_dir_all(shop.1.join("empty")).unwrap();
    demo.env("SSL_CERT_DIR", shop.1.join("empty"));
    demo.env("SSL_CERT_FILE", shop.1.join("me.key"));
    let error = run(&mut demo).await.unwrap_err();
    assert!(error.contains("ca-certificates"), "{error}");
}
