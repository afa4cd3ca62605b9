//! `sink`.

use leveret::{ExchangeSpec, QueueSpec, Table};

use super::Program;
use crate::basics::rig::{Rig, take};
use crate::support::Proxy;

const CONFIG: &str = include_str!("../../../examples/sink.toml");
const RECORDS: &str = include_str!("../../../examples/sink.jsonl");

/// A broker on which only the stream `orders` has a queue.
async fn rig() -> Rig {
    let rig = Rig::new().await;
    rig.client.exchange(ExchangeSpec::topic("records")).await.unwrap();
    rig.queue(QueueSpec::named("orders").bind("records", "orders")).await;
    rig
}

fn order(offset: usize) -> String {
    format!(r#"{{"stream":"orders","partition":0,"offset":{offset},"payload":"{offset}"}}"#) + "\n"
}

/// A sink that has sent the order 0 through the proxy, and sends each further record at once.
async fn running(rig: &Rig, connection: &str) -> (Program, Proxy) {
    let proxy = rig.vhost.proxy();
    let config = format!("batch_size = 1\nexchange.name = 'records'\n[connection]\n{connection}");
    let mut sink = Program::configured("sink", &rig.vhost, &rig.vhost.url_via(&proxy), &config);
    sink.feed(&order(0)).await;
    sink.expect("orders/0/0 arrived").await;
    (sink, proxy)
}

#[tokio::test]
async fn records_keep_their_headers_and_an_unroutable_one_is_named() {
    let rig = rig().await;
    let mut sink = Program::configured("sink", &rig.vhost, &rig.vhost.url(), CONFIG);
    sink.feed(RECORDS).await;
    let printed = sink.end_with(1).await.printed;
    let verdicts: Vec<_> = printed.iter().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(verdicts, ["orders/2/40 arrived", "clicks/0/9000 failed", "orders/2/41 arrived"]);

    rig.expect_counts("orders", 2, 0).await;
    let got = take(&mut rig.queue("orders").await.consume().await.unwrap(), 2).await;
    let origin = Table::new().with("source-stream", "orders").with("source-partition", 2u32);
    let first = origin.clone().with("source-offset", 40i64).with("tenant", "acme");
    assert_eq!((got[0].text().unwrap(), got[0].headers().unwrap()), ("paid", first));
    let second = origin.with("source-offset", 41i64);
    assert_eq!((got[1].text().unwrap(), got[1].headers().unwrap()), ("shipped", second));
}

#[tokio::test]
async fn a_lost_connection_within_the_budget_fails_no_record() {
    let rig = rig().await;
    let (mut sink, proxy) = running(&rig, "retry.max_tries = 5").await;
    proxy.cut();
    sink.feed(&order(1)).await;
    assert_eq!(sink.end_with(0).await.printed, ["orders/0/0 arrived", "orders/0/1 arrived"]);
    assert_eq!(rig.drain("orders").await, ["0", "1"]);
}

#[tokio::test]
async fn past_the_retry_budget_records_fail() {
    let rig = rig().await;
    let (mut sink, proxy) = running(&rig, "retry = { max_tries = 3, first_delay = '10ms' }").await;
    proxy.accept_and_close();
    proxy.cut();
    // The first may be written before the loss is noticed.
    sink.feed(&(order(1) + &order(2))).await;
    let printed = sink.end_with(1).await.printed;
    assert!(!printed[1].ends_with(" arrived"), "{printed:?}");
    assert!(printed[2].starts_with("orders/0/2 failed"), "{printed:?}");
    assert_eq!(proxy.accepted(), 1 + 3);
    assert_eq!(rig.drain("orders").await, ["0"]);
}

#[tokio::test]
async fn a_record_without_a_confirm_is_in_doubt_at_the_time_out() {
    let rig = rig().await;
    let (mut sink, proxy) = running(&rig, "publish_timeout = '2s'").await;
    proxy.freeze();
    sink.feed(&order(1)).await;
    sink.expect("orders/0/1 in doubt").await;
    proxy.thaw();
    sink.feed(&order(2)).await;
    assert_eq!(sink.end_with(1).await.printed[2], "orders/0/2 arrived");
    assert_eq!(rig.drain("orders").await, ["0", "1", "2"]);
}
