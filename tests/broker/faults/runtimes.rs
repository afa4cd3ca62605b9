//! A handler that blocks its thread for longer than the heartbeat allows.

use std::thread;

use leveret::{Builder, ErrorKind};
use tokio::runtime::{self, Runtime};

use super::rig::{Rig, SECOND, next, receive};
use crate::support::in_time;

fn own_runtime() -> Runtime {
    runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// Blocks a task for four heartbeats with a delivery in hand. Returns whether the connection lasted.
async fn block_a_handler(settings: impl FnOnce(Builder) -> Builder) -> bool {
    let rig = Rig::with(|it| settings(it.heartbeat(2 * SECOND))).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    queue.publish("slow").await.unwrap();
    let handler = tokio::spawn(async move {
        let delivery = next(&mut consumer).await;
        thread::sleep(8 * SECOND);
        delivery.ack().ok();
        consumer
    });
    let mut consumer = handler.await.unwrap();

    queue.publish("next").await.unwrap();
    receive(&mut consumer, "next").await;
    rig.client.counters().reconnects == 0
}

#[tokio::test]
async fn a_blocked_single_thread_loses_the_connection_and_recovers() {
    assert!(!block_a_handler(|defaults| defaults).await);
}

/// Whether tokio's other worker takes over the sockets is up to tokio.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn traffic_goes_on_after_one_of_two_workers_was_blocked() {
    block_a_handler(|defaults| defaults).await;
}

#[tokio::test]
async fn a_connection_on_its_own_runtime_outlasts_a_blocked_handler() {
    let own = own_runtime();
    let lasted = block_a_handler(|it| it.runtime(own.handle().clone())).await;
    own.shutdown_background();
    assert!(lasted);
}

#[tokio::test]
async fn calls_end_when_the_connections_runtime_shuts_down() {
    let own = own_runtime();
    let rig = Rig::with(|it| it.runtime(own.handle().clone())).await;
    let mut consumer = rig.client.queue("jobs").await.unwrap().consume().await.unwrap();

    own.shutdown_background();

    assert_eq!(in_time("the end", consumer.recv()).await.unwrap_err().kind(), ErrorKind::Closed);
}
