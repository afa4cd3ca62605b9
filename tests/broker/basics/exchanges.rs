//! Each exchange type and setting, and subscribing.

use leveret::{Client, ErrorKind, Exchange, ExchangeSpec, Message, QueueSpec, Table};

use super::rig::{Rig, ack_next, fails, next, refused};
use crate::support::{Binding, eventually_eq, method};

async fn declare(rig: &Rig, spec: impl Into<ExchangeSpec>) -> Exchange {
    rig.client.exchange(spec).await.unwrap()
}

#[tokio::test]
async fn each_type_routes_in_its_own_way() {
    let rig = Rig::new().await;
    let keys = ["a.*", "a.b", "c"];
    for (spec, routed) in [
        (ExchangeSpec::direct("direct"), &keys[..1]),
        (ExchangeSpec::topic("topic"), &keys[..2]),
        (ExchangeSpec::fanout("fanout"), &keys[..]),
        (ExchangeSpec::headers("headers"), &keys[2..]),
        (ExchangeSpec::of_type("by-name", "topic"), &keys[..2]),
    ] {
        let exchange = declare(&rig, spec).await;
        let queue = rig.queue(exchange.name()).await;
        queue.bind_with(exchange.name(), "a.*", &Table::new().with("key", "c")).await.unwrap();
        let messages = keys.map(|key| (key, Message::text(key).header("key", key)));
        let results = exchange.publish_batch(messages).await;
        assert!(results.iter().map(Result::is_ok).eq(keys.map(|key| routed.contains(&key))));
        assert_eq!(rig.drain(exchange.name()).await, routed);
    }
}

#[tokio::test]
async fn each_setting_reaches_the_broker_and_must_match() {
    let rig = Rig::new().await;
    declare(&rig, ExchangeSpec::topic("a")).await;
    declare(&rig, ExchangeSpec::direct("b").durable(false).auto_delete().argument("n", 1)).await;
    let internal = declare(&rig, ExchangeSpec::fanout("c").internal()).await;
    let seen = rig.vhost.eval(
        "lists:sort([{[Name], element(3, X), element(4, X), element(5, X), element(6, X),
            element(7, X)} || X <- rabbit_exchange:list(Vhost), {_, _, _, <<Name>>} <- [element(2, X)]])",
    );
    let expected = "[{a,topic,true,false,false,[]},{b,direct,false,true,false,[{n,signedint,1}]},\
                    {c,fanout,true,false,true,[]}]";
    assert_eq!(seen.await.replace(['<', '>', '"'], ""), expected);

    refused(rig.client.exchange(ExchangeSpec::direct("a")).await, 406, "inequivalent arg 'type'");
    refused(internal.publish("", "").await, 403, "internal exchange");
}

#[tokio::test]
async fn an_unknown_type_fails_that_declaration_alone() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    let unknown = rig.client.exchange(ExchangeSpec::of_type("x", "x-absent")).await;
    assert!(!fails(unknown, ErrorKind::Refused, "x-absent").is_retryable());
    queue.publish("after").await.unwrap();
    assert_eq!(rig.drain("q").await, ["after"]);
}

#[tokio::test]
async fn checking_never_creates_and_skipping_sends_nothing() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let unchecked = declare(&rig, ExchangeSpec::topic("x").unchecked()).await.allow_unroutable();
    refused(unchecked.publish("key", "early").await, 404, "no exchange 'x'");
    assert_eq!(proxy.sent_methods(method::EXCHANGE_DECLARE), []);
    for spec in ["x".into(), ExchangeSpec::topic("x").existing()] {
        refused(rig.client.exchange(spec).await, 404, "no exchange 'x'");
    }
    assert_eq!(rig.vhost.exchanges().await, [""; 0]);

    rig.raw().await.declare_exchange("x", "fanout").await;
    unchecked.publish("key", "late").await.unwrap();
    declare(&rig, "x").await.delete().await.unwrap();
    assert_eq!(rig.vhost.exchanges().await, [""; 0]);
}

#[tokio::test]
async fn an_unroutable_message_fails_unless_allowed_or_taken_by_an_alternate() {
    let rig = Rig::new().await;
    let spare = declare(&rig, ExchangeSpec::fanout("spare")).await;
    let main = declare(&rig, ExchangeSpec::topic("main").alternate("spare")).await;
    fails(main.publish("key", "returned").await, ErrorKind::Unroutable, "main");
    main.clone().allow_unroutable().publish("key", "dropped").await.unwrap();
    rig.queue(QueueSpec::named("unrouted").bind(spare.name(), "")).await;
    main.publish("key", "caught").await.unwrap();
    assert_eq!(rig.drain("unrouted").await, ["caught"]);
}

#[tokio::test]
async fn one_exchange_feeds_another_while_bound() {
    let rig = Rig::new().await;
    let source = declare(&rig, ExchangeSpec::topic("source")).await;
    let sink = declare(&rig, ExchangeSpec::fanout("sink")).await;
    rig.queue(QueueSpec::named("q").bind("sink", "")).await;
    sink.bind("source", "a.#").await.unwrap();
    assert!(rig.vhost.bindings().await.contains(&Binding::new("source", "sink", "a.#")));
    source.publish("a.b.c", "passed").await.unwrap();
    sink.unbind("source", "a.#").await.unwrap();
    fails(source.publish("a.b.c", "stopped").await, ErrorKind::Unroutable, "");
    assert_eq!(rig.drain("q").await, ["passed"]);
}

#[tokio::test]
async fn each_subscriber_gets_its_own_copy_through_a_queue_that_goes_with_it() {
    let rig = Rig::new().await;
    let logs = declare(&rig, ExchangeSpec::topic("logs")).await;
    let mut some = logs.subscribe(["app.*", "*.error"]).await.unwrap();
    let mut all = logs.subscribe(["#"]).await.unwrap();
    let keys = ["app.info", "db.info", "db.error", "app.error"];
    for key in keys {
        logs.publish(key, key).await.unwrap();
    }
    let first = next(&mut some).await;
    assert!(first.exchange() == "logs" && first.routing_key() == "app.info");
    first.ack().unwrap();
    assert_eq!(ack_next(&mut some, 2).await, keys[2..]);
    assert_eq!(ack_next(&mut all, 4).await, keys);

    fails(logs.subscribe([""; 0]).await, ErrorKind::Invalid, "key");
    let missing = declare(&rig, ExchangeSpec::named("missing").unchecked()).await;
    refused(missing.subscribe(["#"]).await, 404, "no exchange");
    drop((some, all));
    eventually_eq("queues", [""; 0], async || rig.vhost.queues().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handles_and_their_futures_move_between_threads() {
    fn shared<T: Send + Sync + 'static>(value: T) -> T {
        value
    }
    let rig = Rig::new().await;
    let client = shared(rig.client.clone());
    let task = tokio::spawn(async move {
        let exchange = shared(client.exchange("amq.fanout").await?);
        let queue = shared(client.queue(QueueSpec::named("q").bind("amq.fanout", "")).await?);
        let mut consumer = shared(exchange.subscribe(["#"]).await?);
        queue.publish_batch(["0"]).await.into_result()?;
        exchange.publish_batch([("", "1")]).await.into_result()?;
        shared(shared(client.channel().await?).submit("", "q", "2").await?).await?;
        shared(next(&mut consumer).await).ack()?;
        client.close().await
    });
    shared(task.await.unwrap()).unwrap();
    assert_eq!(rig.drain("q").await, ["0", "1", "2"]);
}
