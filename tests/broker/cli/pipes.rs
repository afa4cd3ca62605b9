//! `leveret consume` into a pipe.

use super::rig::{Rig, lines};
use crate::support::eventually_eq;

#[tokio::test]
async fn only_what_the_reader_took_is_removed() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=900).await;
    for (reader, expected) in
        [("head -n 37", lines(1..=37)), ("sleep 0.3", "".into()), ("head -n 1", lines(38..=38))]
    {
        let ended = rig.shell(&format!("leveret consume -q q --drain | {reader}")).end().await;
        let written = format!("; {} written", expected.lines().count());
        assert_eq!(ended.failure(0, &["Broken pipe", &written]).out, expected);
    }
    assert_eq!(rig.run("consume -q q --drain --bulk").await.success(), lines(39..=900));
}

#[tokio::test]
async fn a_closed_output_removes_nothing() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=5).await;
    rig.run("consume -q q --drain >&-").await.failure(2, &["standard output is closed"]);
    rig.run("consume -q q -n 1 > /dev/null").await.success();
    assert_eq!(rig.bodies("q").await, ["2", "3", "4", "5"]);
}

#[tokio::test]
async fn after_a_signal_the_count_is_what_the_reader_has() {
    let rig = Rig::new().await;
    for signal in ["HUP", "TERM"] {
        rig.fill(signal, 1..=500).await;
        let reader = r#"while read -r line; do echo "$line"; sleep 0.02; done"#;
        let line = format!(
            "mkfifo {signal}; {reader} < {signal} & exec leveret consume -q {signal} --drain > {signal}"
        );
        let consume = rig.shell(&line);
        consume.prints("5\n").await;
        consume.signal(signal).await;
        let ended = consume.end().await;
        let taken = ended.out.lines().count();
        assert_eq!(ended.failure(1, &[&format!("; {taken} written")]).out, lines(1..=taken));
        let rest = rig.run(&format!("consume -q {signal} --drain")).await.success();
        assert_eq!(rest, lines(taken + 1..=500));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn nohup_keeps_its_meaning() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=1).await;
    let consume = rig.shell("exec nohup leveret consume -q q -n 2");
    consume.prints("1\n").await;
    consume.signal("HUP").await;
    rig.fill("q", 2..=2).await;
    assert_eq!(consume.end().await.success(), lines(1..=2));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_stays_near_the_prefetch_while_the_reader_pauses() {
    let rig = Rig::new().await;
    let queue = rig.client().await.queue("q").await.unwrap();
    // As an envelope, each of these bytes takes six.
    queue.publish_batch(vec![vec![1_u8; 1 << 20]; 40]).await.into_result().unwrap();
    for flags in ["", "--bulk"] {
        eventually_eq("the messages", 40, async || rig.vhost.ready("q").await).await;
        let line = format!(
            "rm -f pipe; mkfifo pipe; exec leveret consume -q q -f envelope {flags} 1<>pipe"
        );
        let consume = rig.shell(&line);
        eventually_eq("the deliveries", 40, async || rig.vhost.unacked("q").await).await;
        consume.signal("TERM").await;
        let status = format!("/proc/{}/status", consume.child.id().unwrap());
        let peak =
            format!("while k=$(grep VmHWM {status}); do peak=$k; sleep 0.05; done; echo $peak");
        let peak = rig.shell(&peak).end().await.success();
        let mebibytes = peak.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap() >> 10;
        assert!(mebibytes < 40 + 60, "{mebibytes} MiB");
        consume.end().await.failure(1, &["0 written"]);
    }
}
