//! Logins after the first, and secrets that change.

use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering};

use leveret::{Builder, Client, Credentials, Error, ErrorKind, Event, Events, ReplyCode, Status};
use tokio::sync::watch;

use super::rig::{Rig, SECOND, event, receive};
use crate::support::{Fields, PATIENCE, Peer, Vhost, eventually, method};

/// A rig with a user who is named as the vhost is, and whose password is `old`.
async fn rig_with_user(settings: impl FnOnce(Builder, String) -> Builder) -> Rig {
    let vhost = Vhost::new().await;
    let user = vhost.name().to_owned();
    vhost.add_user(&user, "old").await;
    Rig::on(vhost, |builder| settings(builder, user)).await
}

async fn change_password(rig: &Rig) {
    rig.vhost.change_password(rig.vhost.name(), "new").await;
}

async fn failed_connect(events: &mut Events) -> Error {
    event(events, |event| match event {
        Event::ConnectFailed(error) => Some(error),
        _ => None,
    })
    .await
}

fn secrets_sent(rig: &Rig) -> Vec<String> {
    let updates = rig.proxy.sent_methods(method::CONNECTION_UPDATE_SECRET);
    updates.iter().map(|it| str::from_utf8(it.read().long_string()).unwrap().into()).collect()
}

#[tokio::test]
async fn a_login_refused_on_reconnect_is_reported_and_retried() {
    let rig = rig_with_user(|it, user| it.credentials(user, "old")).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    let mut events = rig.client.events();

    change_password(&rig).await;
    rig.proxy.cut();

    for _ in 0..4 {
        let error = failed_connect(&mut events).await;
        assert_eq!(error.kind(), ErrorKind::Authentication);
        assert_eq!(error.code(), Some(ReplyCode::ACCESS_REFUSED));
    }
    rig.reaches(Status::LoginRefused).await;
    let waiting = queue.submit("meanwhile").await.unwrap();
    rig.vhost.change_password(rig.vhost.name(), "old").await;
    waiting.await.unwrap();
    receive(&mut consumer, "meanwhile").await;
    rig.reaches(Status::Connected).await;
}

#[tokio::test]
async fn a_virtual_host_refused_on_reconnect_is_reported_and_retried() {
    let rig = rig_with_user(|it, user| it.credentials(user, "old")).await;
    let mut events = rig.client.events();

    rig.vhost.eval("rabbit_auth_backend_internal:clear_permissions(Vhost, Vhost, Actor)").await;
    rig.proxy.cut();

    assert_eq!(failed_connect(&mut events).await.code(), Some(ReplyCode::NOT_ALLOWED));
    rig.reaches(Status::LoginRefused).await;
    rig.vhost.set_permissions(rig.vhost.name(), [".*"; 3]).await;
    rig.recovers(1).await;
}

#[tokio::test]
async fn a_login_that_one_broker_refuses_is_tried_on_the_next() {
    let (vhost, other) = (Vhost::new().await, Vhost::new().await);
    let user = vhost.name();
    vhost.add_user(user, "old").await;
    let proxy = vhost.proxy();
    let urls = format!("{},{}", vhost.url_via(&proxy), other.url());
    let client = Client::builder().url(urls).credentials(user, "old").connect().await.unwrap();

    other.set_permissions(user, [".*"; 3]).await;
    vhost.eval("rabbit_auth_backend_internal:clear_permissions(Vhost, Vhost, Actor)").await;
    proxy.cut();

    client.queue("jobs").await.unwrap();
    assert!(other.has_queue("jobs").await);
}

#[tokio::test]
async fn waiting_for_the_broker_does_not_retry_a_refused_login() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    let builder = Client::builder().url(vhost.url_via(&proxy)).credentials("guest", "wrong");
    let error = builder.wait_for_broker(PATIENCE).connect().await.unwrap_err();
    assert_eq!((error.kind(), proxy.accepted()), (ErrorKind::Authentication, 1));
}

#[tokio::test]
async fn the_provider_is_asked_for_each_login_and_its_failure_is_retried() {
    let (password, current) = watch::channel(Ok("old"));
    let rig = rig_with_user(|it, user| {
        it.credentials_from(move || ready(current.borrow().map(|it| Credentials::new(&user, it))))
    })
    .await;
    let mut events = rig.client.events();

    change_password(&rig).await;
    password.send(Err("the vault is sealed")).unwrap();
    rig.proxy.cut();

    assert!(failed_connect(&mut events).await.to_string().contains("the vault is sealed"));
    password.send(Ok("new")).unwrap();
    rig.recovers(1).await;
}

#[tokio::test]
async fn the_tries_of_a_refused_login_can_be_bounded() {
    let rig = rig_with_user(|it, user| it.credentials(user, "old").reconnect_tries(3)).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    change_password(&rig).await;
    rig.proxy.cut();
    rig.reaches(Status::Closed).await;
    assert_eq!(rig.proxy.accepted(), 1 + 3);
    assert_eq!(queue.publish("late").await.unwrap_err().code(), Some(ReplyCode::ACCESS_REFUSED));
}

#[tokio::test]
async fn expiring_secrets_are_renewed_without_reconnecting() {
    let calls = AtomicUsize::new(0);
    let provider = move || {
        let secret = match calls.fetch_add(1, Ordering::Relaxed) {
            0 => Ok("guest".into()),
            2 => Err("the vault is sealed"),
            call => Ok(format!("token-{call}")),
        };
        ready(secret.map(|secret: String| Credentials::new("guest", secret).refresh_after(SECOND)))
    };
    let rig = Rig::with(|it| it.credentials_from(provider)).await;

    eventually("two renewals", async || secrets_sent(&rig).len() >= 2).await;

    assert_eq!(secrets_sent(&rig)[..2], ["token-1", "token-3"]);
    rig.client.queue("jobs").await.unwrap();
    assert_eq!(rig.proxy.accepted(), 1);
}

#[tokio::test]
async fn an_updated_secret_goes_to_both_connections_and_serves_later_logins() {
    let rig = rig_with_user(|it, user| it.credentials(user, "old")).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let _consumer = queue.consume().await.unwrap();
    queue.publish("before").await.unwrap();

    change_password(&rig).await;
    rig.client.update_secret("new").await.unwrap();

    assert_eq!(secrets_sent(&rig), ["new", "new"]);
    rig.proxy.cut();
    rig.recovers(2).await;
}

#[tokio::test]
async fn after_a_refused_secret_the_client_returns_with_the_old_one() {
    let peer = Peer::listen().await;
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let client = client.unwrap();
    let refuse = async {
        session.serve_until(method::CONNECTION_UPDATE_SECRET).await;
        let close = Fields::new().u16(530).short_string("NOT_ALLOWED - expired").u16(10).u16(70);
        session.send(0, method::CONNECTION_CLOSE, close).await;
    };

    let (updated, ()) = tokio::join!(client.update_secret("stale-token"), refuse);

    let error = updated.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Refused, Some(ReplyCode::NOT_ALLOWED)));
    let login = peer.accept_silently().await.start().await;
    let mut fields = login.read();
    let (_properties, _mechanism) = (fields.long_string(), fields.short_string());
    assert_eq!(fields.long_string(), b"\0guest\0guest");
}
