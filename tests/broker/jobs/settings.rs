//! Settings for a whole application.

use leveret::jobs::{Policy, Settings};

use super::*;

const WRITTEN: &str = r#"
prefix = "shop."
defaults = { max_attempts = 2, backoff = "0s", timeout = "1m 30s" }

[queues.mail]
max_attempts = 4
dead_letter = "failed"
prefetch = 1

[queues.report]
backoff = { first = "1s", longest = "1h" }
"#;

#[test]
fn a_queue_takes_from_the_defaults_what_its_own_policy_leaves_open() {
    let settings: Settings = toml::from_str(WRITTEN).unwrap();
    let backoff = Some(Backoff::new(Duration::from_secs(1), Duration::from_secs(3600)));
    let timeout = Some(Duration::from_secs(90));
    let expected = Policy { max_attempts: Some(2), backoff, timeout, ..Policy::default() };
    assert_eq!(settings.policy("report"), expected);
    assert_eq!(settings.policy("other"), settings.defaults);
}

#[test]
fn unknown_fields_and_bad_durations_are_refused() {
    for (written, cause) in [
        ("prefx = ''", "prefx"),
        ("queues.mail.attempts = 3", "attempts"),
        ("defaults.timeout = 'soon'", "duration"),
        ("defaults.backoff = { first = '1s', longest = '2s', jitter = 1 }", "a backoff"),
    ] {
        let error = toml::from_str::<Settings>(written).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn the_prefix_and_the_policy_reach_the_worker() {
    let (vhost, client) = connect().await;
    let settings: Settings = toml::from_str(WRITTEN).unwrap();
    settings.queue(&client, "mail").await.unwrap().publish("job").await.unwrap();
    let worker = Running::failing(settings.worker(&client, "mail").await.unwrap());

    let dead = next_in(&vhost, &client, "shop.failed").await;
    assert_eq!(header(&dead, "leveret-v1-queue"), "shop.mail".into());
    assert_eq!(worker.stop().await, (0, 4, 1));
}
