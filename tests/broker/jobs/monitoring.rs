//! What a worker says of itself.

use leveret::jobs::{DONE, OutcomeKind};
use leveret::{ErrorKind, Message};
use tracing::{Dispatch, Instrument};
use tracing_subscriber::util::SubscriberInitExt;

use super::*;

#[tokio::test]
async fn readiness_follows_the_start_an_outage_and_the_shutdown() {
    let (_vhost, proxy, client) = connect_via_proxy().await;
    let worker = client.queue("jobs").await.unwrap().worker();
    let monitor = worker.monitor();
    let reason = async || monitor.ready().err().map(|error| error.kind());
    assert_eq!(reason().await, Some(ErrorKind::Closed));

    let worker = Running::failing(worker);
    eventually_eq("the start", None, reason).await;
    proxy.refuse();
    proxy.cut();
    eventually_eq("the outage", Some(ErrorKind::Connection), reason).await;
    proxy.admit();
    eventually_eq("the recovery", None, reason).await;
    worker.stop().await;
    assert_eq!(reason().await, Some(ErrorKind::Closed));
}

#[tokio::test]
async fn a_full_dead_letter_queue_shows_in_the_outcomes_and_stalls_no_good_job() {
    use OutcomeKind::*;
    let (_vhost, client) = connect().await;
    let full = client.queue(QueueSpec::classic("jobs.dead").max_length(12)).await.unwrap();
    fill(&full, 12).await;
    let queue = client.queue("jobs").await.unwrap();
    let jobs = (0..13).map(|job| Message::text(job.to_string()).message_id(format!("m{job}")));
    queue.publish_batch(jobs).await.into_result().unwrap();
    let (took, seen) = (Duration::from_millis(10), Arc::new(Mutex::new(Vec::new())));
    let record = seen.clone();
    let worker = queue.worker().max_attempts(2).backoff(NO_BACKOFF).on_outcome(move |outcome| {
        let (error, is_timed) = (outcome.error.map(String::from), outcome.duration >= took);
        let entry = (outcome.kind, outcome.attempt, error, is_timed);
        record.lock().unwrap().push((number(outcome.job), entry));
        assert!(number(outcome.job) != 12, "a listener's panic changes nothing");
    });
    let worker = Running::start(worker, move |job| async move {
        tokio::time::sleep(took).await;
        if number(&job) < 12 { Err("no luck".into()) } else { DONE }
    });
    worker.has_counts(0, 12, 1).await;
    assert_eq!(worker.monitor.ready().unwrap_err().kind(), ErrorKind::Nacked);

    full.purge().await.unwrap();
    eventually("readiness", async || worker.monitor.ready().is_ok()).await;
    let counts = worker.monitor.counts();
    assert_eq!((counts.running, counts.retried, counts.dead_lettered), (0, 12, 12));
    let of = |job| {
        let seen = seen.lock().unwrap();
        Vec::from_iter(seen.iter().filter(|it| it.0 == job).map(|it| it.1.clone()))
    };
    let failed = |kind, attempt| (kind, attempt, Some("no luck".into()), true);
    assert_eq!(of(0), [failed(Retried, 1), failed(Stuck, 2), failed(DeadLettered, 2)]);
    assert_eq!(of(12), [(Succeeded, 1, None, true)]);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(text)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_attempt_has_a_span_that_reaches_the_handlers_logs_and_the_failures() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().without_time().with_target(false);
    // With only one subscriber, `tracing` asks whichever thread logs first whether anyone listens.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _default = subscriber.with_writer(move || writer.clone()).finish().set_default();
    let (_vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish(Message::text("job").message_id("m7")).await.unwrap();
    let worker = queue.worker().max_attempts(2).backoff(NO_BACKOFF);
    let mut dead_letters = client.queue("jobs.dead").await.unwrap().consume().await.unwrap();
    let worker = worker.shutdown_on(async move { dead_letters.recv().await });
    let run = worker.run(|_| async {
        tokio::task::yield_now().await;
        tracing::info!("trying");
        Err::<(), _>("no luck")
    });
    run.instrument(tracing::info_span!("service")).await.unwrap();

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let lines = Vec::from_iter(log.lines().map(str::trim).filter(|line| line.contains("job{")));
    let expected = [
        ("INFO", 1, "trying"),
        ("WARN", 1, "a job failed, and will be retried"),
        ("INFO", 2, "trying"),
        ("ERROR", 2, "a job failed for good, and is dead-lettered"),
    ];
    assert_eq!(lines.len(), expected.len(), "{log}");
    for (line, (level, attempt, text)) in lines.into_iter().zip(expected) {
        let span = format!(r#"service:job{{queue="jobs" message_id="m7" attempt={attempt}}}"#);
        assert!(line.starts_with(&format!("{level} {span}: {text}")), "{log}");
    }
}
