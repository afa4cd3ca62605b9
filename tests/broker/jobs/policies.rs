//! Retries and delays under a site's policies.

use leveret::jobs::DONE;
use leveret::{ErrorKind, ExchangeSpec};
use tokio::time::Instant;

use super::*;

const DELAY: Duration = Duration::from_millis(600);
const REROUTING: &str = r#"{"dead-letter-exchange": "", "dead-letter-routing-key": "parked"}"#;

/// The command in the docs that exempts the delay's queues.
fn exemption() -> &'static str {
    let mut lines = include_str!("../../../docs/delays.md").lines();
    lines.find(|line| line.starts_with("rabbitmqctl set_policy")).unwrap()
}

async fn exempt(vhost: &Vhost) {
    let quoted = Vec::from_iter(exemption().split('\'').skip(1).step_by(2));
    let [pattern, definition] =
        [quoted[0], quoted[1]].map(|text| format!("list_to_binary({:?})", text.as_bytes()));
    assert!(exemption().contains("--apply-to queues --priority 1000"));
    let arguments = format!(r#"<<"ours">>, {pattern}, {definition}, 1000, <<"queues">>"#);
    vhost.eval(&format!("ok = rabbit_policy:parse_set(Vhost, {arguments}, Actor)")).await;
}

#[tokio::test]
async fn under_a_dead_letter_routing_key_a_retry_and_a_delay_to_a_queue_arrive() {
    let (vhost, client) = connect().await;
    vhost.set_policy(".*", REROUTING).await;
    client.queue("parked").await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    queue.publish_after(DELAY, "job").await.unwrap();
    let worker = Running::start(queue.worker().backoff(SHORT_BACKOFF), |job| async move {
        if job.attempt() == 1 { Err("no luck".into()) } else { DONE }
    });

    worker.has_counts(0, 0, 1).await;
    assert!(worker.jobs()[1].routing_key() == "jobs");
    assert_eq!(vhost.ready("parked").await, 0);
}

#[tokio::test]
async fn a_delay_to_an_exchange_is_refused_with_the_line_that_mends_it() {
    let (vhost, client) = connect().await;
    vhost.set_policy(".*", REROUTING).await;
    let events = client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    client.queue(QueueSpec::named("heard").bind("events", "trial.*")).await.unwrap();
    let error = events.publish_after(DELAY, "trial.ended", "event").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Refused && error.to_string().ends_with(exemption()),
        "{error}"
    );

    exempt(&vhost).await;
    let delay = async || events.publish_after(DELAY, "trial.ended", "event").await.is_ok();
    eventually("the policy to apply", delay).await;
    assert!(next_in(&vhost, &client, "heard").await.routing_key() == "trial.ended");
}

#[tokio::test]
async fn the_exemption_keeps_delays_from_every_other_key_of_a_policy() {
    let (vhost, client) = connect().await;
    let hostile = r#"{"message-ttl": 1, "expires": 50, "max-length": 1, "max-length-bytes": 1,
        "overflow": "drop-head", "delivery-limit": 1, "dead-letter-strategy": "at-most-once"}"#;
    vhost.set_policy("leveret", hostile).await;
    exempt(&vhost).await;
    let queue = client.queue("jobs").await.unwrap();
    let (mut consumer, began) = (queue.consume().await.unwrap(), Instant::now());
    for _ in 0..5 {
        queue.publish_after(DELAY, "job").await.unwrap();
    }
    for _ in 0..5 {
        in_time("a message", consumer.recv()).await.unwrap().unwrap().ack().unwrap();
        assert!(began.elapsed() >= DELAY);
    }
}

#[tokio::test]
async fn no_policy_hurries_or_loses_a_short_retry() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let began = Instant::now();
    let worker = Running::start(queue.worker(), |job| async move {
        if job.attempt() == 1 { Err("no luck".into()) } else { DONE }
    });
    worker.has_started(1).await;
    vhost.set_policy(".*", r#"{"message-ttl": 1, "max-length": 0}"#).await;

    worker.has_counts(0, 0, 1).await;
    assert!(began.elapsed() >= Duration::from_secs(1));
}
