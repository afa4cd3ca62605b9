//! Reading a stream's history.

use leveret::QueueSpec;

use super::rig::{Rig, lines};

#[tokio::test]
async fn a_drain_reads_from_the_offset_to_the_end() {
    let rig = Rig::new().await;
    rig.run("declare -q log --queue-type stream").await.success();
    assert_eq!(rig.run("consume -q log --drain").await.success(), "");
    rig.fill("log", 1..=999).await;
    rig.feed("publish -q log -H last=yes", "1000").await.success();
    let cases = [
        ("--drain", lines(1..=1000)),
        ("--offset first -n 2", lines(1..=2)),
        ("--offset 990 --drain", lines(991..=1000)),
        ("--offset last --drain", lines(1000..=1000)),
        ("--offset 1h --drain", lines(1..=1000)),
        ("--offset 2001-01-01 --drain --where last=yes", lines(1000..=1000)),
        ("--offset 2999-01-01T00:00:00Z --drain", "".into()),
        ("--offset next --drain", "".into()),
    ];
    for (flags, expected, running) in
        cases.map(|(flags, it)| (flags, it, rig.start(&format!("consume -q log {flags}"))))
    {
        assert_eq!(running.end().await.success(), expected, "{flags}");
    }
    rig.fill("q", 1..=1).await;
    rig.run("consume -q q --offset first").await.failure(2, &["q is no stream"]);
}

#[tokio::test]
async fn a_drain_ends_though_the_stream_keeps_growing() {
    let rig = Rig::new().await;
    rig.client().await.queue(QueueSpec::stream("log")).await.unwrap();
    rig.fill("log", 1..=300).await;
    let link = rig.slow_link();
    let (from, to) = (rig.vhost.url_via(&link), rig.vhost.url());
    let to_itself = format!("move --from '{from}?queue=log' --to '{to}?queue=log' --drain");
    assert_eq!(rig.run(&to_itself).await.success(), "300 moved\n");
    assert_eq!(rig.run("consume -q log --drain").await.success(), lines(1..=300).repeat(2));
}
