//! `demo` and `perf`.

use leveret::QueueSpec;

use super::{example, run};
use crate::basics::rig::Rig;
use crate::support::Vhost;

#[tokio::test]
async fn the_demo_gets_the_unacknowledged_jobs_again() {
    let vhost = Vhost::new().await;
    let expected = r#"published job 5
published job 7
published job 10
first consumer holds {"job":5}
first consumer acks {"job":7}
first consumer holds {"job":10}
second consumer gets {"job":5}, redelivered: true
second consumer gets {"job":10}, redelivered: true
"#;
    assert_eq!(run(example("demo").env("RABBITMQ_URL", vhost.url())).await.unwrap(), expected);
    assert_eq!(vhost.queues().await, [""; 0]);
}

async fn perf(mode: &str, url: &str, rest: &str) -> Result<String, String> {
    run(example("perf").args([mode, url]).args(rest.split(' '))).await
}

#[tokio::test]
async fn perf_moves_exactly_the_count_it_is_given() {
    let rig = Rig::new().await;
    let printed = perf("publish", &rig.vhost.url(), "q 1003 17 50").await.unwrap();
    assert!(printed.starts_with("publish: 1003 messages of 17 bytes"), "{printed}");
    assert_eq!(rig.vhost.ready("q").await, 1003);

    let printed = perf("consume", &rig.vhost.url(), "q 1000 17 64").await.unwrap();
    assert!(printed.ends_with(" a second\n"), "{printed}");
    rig.expect_counts("q", 3, 0).await;
    assert_eq!(rig.drain("q").await, vec!["x".repeat(17); 3]);
}

#[tokio::test]
async fn perf_fails_with_the_cause() {
    let rig = Rig::new().await;
    rig.queue(QueueSpec::classic("full").max_length(5)).await;
    let url = rig.vhost.url();
    for (mode, url, rest, phrase) in [
        ("publish", &url, "full 10 8 1", "full"),
        ("consume", &url, "full 5 9 1", "8 bytes, not 9"),
        ("publish", &format!("{url}-nope"), "q 1 1 1", "virtual host"),
        ("publish", &url, "q 1 1 0", "usage"),
    ] {
        let complaint = perf(mode, url, rest).await.unwrap_err();
        assert!(complaint.contains(phrase), "{complaint}");
    }
    rig.expect_counts("full", 5, 0).await;
}
