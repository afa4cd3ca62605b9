//! The lines of `docs/production.md`, each with the program that it is for.

use leveret::{Client, ExchangeSpec, QueueSpec};

use super::rig::{Rig, next, receive};

/// A client with the permissions that the page gives `role`.
async fn login(rig: &Rig, role: &str) -> Client {
    let start = format!("rabbitmqctl set_permissions -p shop {role} ");
    let mut page = include_str!("../../../docs/production.md").lines();
    let patterns = page.find_map(|line| line.strip_prefix(&start)).expect("a line for the role");
    let patterns = Vec::from_iter(patterns.split(' ').map(|pattern| pattern.trim_matches('\'')));
    let user = format!("{}-{role}", rig.vhost.name());
    rig.vhost.add_user(&user, "secret").await;
    rig.vhost.set_permissions(&user, patterns.try_into().unwrap()).await;
    let url = rig.vhost.url_via(&rig.proxy);
    Client::builder().url(url).credentials(user, "secret").connect().await.unwrap()
}

#[tokio::test]
async fn a_producer_an_announcer_and_a_consumer_work_before_and_after_a_cut() {
    let rig = Rig::new().await;
    rig.client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    rig.client.queue(QueueSpec::quorum("orders").bind("events", "#")).await.unwrap();
    let orders = login(&rig, "producer").await.queue("orders").await.unwrap();
    let events = login(&rig, "announcer").await.exchange("events").await.unwrap();
    orders.publish("backlog").await.unwrap();
    let theirs = login(&rig, "consumer").await.queue("orders").await.unwrap();
    let mut consumer = theirs.consume().await.unwrap();
    for round in ["before", "after"] {
        orders.publish(format!("order {round}")).await.unwrap();
        events.publish("key", format!("event {round}")).await.unwrap();
        receive(&mut consumer, &format!("order {round}")).await;
        receive(&mut consumer, &format!("event {round}")).await;
        rig.proxy.cut();
    }
}

#[tokio::test]
async fn an_owner_and_a_subscriber_make_their_queues() {
    let rig = Rig::new().await;
    let events = rig.client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    let spec = QueueSpec::quorum("orders").bind("events", "#");
    let orders = login(&rig, "owner").await.queue(spec).await.unwrap();
    let theirs = login(&rig, "subscriber").await.exchange("events").await.unwrap();
    let consumers = [orders.consume().await.unwrap(), theirs.subscribe(["#"]).await.unwrap()];
    events.publish("key", "news").await.unwrap();
    for mut consumer in consumers {
        assert_eq!(next(&mut consumer).await.text().unwrap(), "news");
    }
}
