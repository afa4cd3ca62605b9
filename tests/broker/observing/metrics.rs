//! Metrics say what the counters and the monitor do.

use std::time::Duration;

use leveret::jobs::Failure;
use leveret::{Backoff, QueueSpec, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::support::{Vhost, eventually_eq};

fn value(handle: &PrometheusHandle, series: &str) -> Option<f64> {
    let page = handle.render();
    page.lines()
        .find_map(|line| line.strip_prefix("leveret_")?.strip_prefix(series)?.trim().parse().ok())
}

async fn expect(handle: &PrometheusHandle, expected: &[(&str, f64)]) {
    for (series, count) in expected {
        eventually_eq(series, Some(*count), async || value(handle, series)).await;
    }
}

#[tokio::test]
async fn a_clients_counts_and_status_are_exported() -> Result<()> {
    let (vhost, recorder) = (Vhost::new().await, PrometheusBuilder::new().build_recorder());
    let (_listening, handle) = (metrics::set_default_local_recorder(&recorder), recorder.handle());
    let client = leveret::connect(vhost.url()).await?;
    let queue = client.queue(QueueSpec::classic("small").max_length(2)).await?;
    queue.publish("1").await?;
    client.channel().await?.publish("", "small", "2").await?;
    queue.publish("3").await.unwrap_err();
    client.default_exchange().publish("secret-key", "4").await.unwrap_err();
    let mut consumer = queue.consume().await?;
    consumer.recv().await?.unwrap().ack()?;
    consumer.recv().await?.unwrap().reject()?;
    consumer.flush().await?;
    vhost.force_close().await;

    expect(
        &handle,
        &[
            ("messages_sent_total", 4.0),
            (r#"publishes_total{outcome="confirmed"}"#, 2.0),
            (r#"publishes_total{outcome="nacked"}"#, 1.0),
            (r#"publishes_total{outcome="returned"}"#, 1.0),
            ("confirm_seconds_count", 4.0),
            ("unconfirmed_bytes", 0.0),
            ("deliveries_total", 2.0),
            (r#"settlements_total{outcome="acked"}"#, 1.0),
            (r#"settlements_total{outcome="rejected"}"#, 1.0),
            ("reconnects_total", 2.0),
            (r#"connections{status="connected"}"#, 2.0),
        ],
    )
    .await;
    assert!(value(&handle, "confirm_seconds_sum") > Some(0.0));
    assert!(!handle.render().contains("secret-key"));
    client.close().await?;
    expect(&handle, &[(r#"connections{status="connected"}"#, 0.0)]).await;
    Ok(())
}

#[cfg(feature = "testing")]
#[tokio::test(start_paused = true)]
async fn a_blocked_publish_and_a_workers_jobs_are_counted_and_timed() -> Result<()> {
    let (broker, recorder) =
        (leveret::testing::Broker::new(), PrometheusBuilder::new().build_recorder());
    let (_listening, handle) = (metrics::set_default_local_recorder(&recorder), recorder.handle());
    let client = broker.connect().await?;
    let queue = client.queue("work").await?;
    broker.block_publishers();
    let confirm = queue.submit("doomed").await?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    expect(&handle, &[(r#"connections{status="blocked"}"#, 1.0), ("unconfirmed_messages", 1.0)])
        .await;
    broker.unblock_publishers();
    confirm.await?;
    assert_eq!(value(&handle, "confirm_seconds_sum").map(f64::round), Some(5.0));

    let second = Duration::from_secs(1);
    let private = client.queue(QueueSpec::private()).await?;
    private.publish("fine").await?;
    for queue in [queue, private] {
        tokio::spawn(queue.worker().backoff(Backoff::new(second, second)).run(
            move |job| async move {
                tokio::time::sleep(second * 2).await;
                if job.body() == b"fine" { Ok(()) } else { Err(Failure::from("no")) }
            },
        ));
    }
    expect(
        &handle,
        &[
            (r#"jobs{queue="work",state="running"}"#, 1.0),
            (r#"jobs{queue="work",state="waiting"}"#, 1.0),
            (r#"jobs_total{queue="work",outcome="dead_lettered"}"#, 1.0),
            (r#"jobs_total{queue="work",outcome="failed"}"#, 3.0),
            (r#"jobs_total{queue="work",outcome="retried"}"#, 2.0),
            (r#"jobs{queue="work",state="running"}"#, 0.0),
            (r#"jobs_total{queue="(private)",outcome="succeeded"}"#, 1.0),
            (r#"publishes_total{outcome="returned"}"#, 0.0),
        ],
    )
    .await;
    assert_eq!(value(&handle, r#"job_seconds_sum{queue="work"}"#).map(f64::round), Some(6.0));
    Ok(())
}
