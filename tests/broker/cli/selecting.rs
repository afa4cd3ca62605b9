//! `--where` and `--dry-run`.

use super::rig::{Rig, lines};
use crate::support::eventually_eq;

/// Each third number has the key `third`, and each has itself as an id and a typed header.
async fn fill(rig: &Rig, count: usize) {
    let item = |n: usize| {
        format!(
            "{{\"n\":{n},\"key\":\"{}\"}}\n",
            if n.is_multiple_of(3) { "third" } else { "other" }
        )
    };
    rig.run("bind -e amq.fanout -q q").await.success();
    let flags = "-k '{{ $json.key }}' -H 'n:={{ $json.n }}' -P 'message_id={{ $json.n }}'";
    let items = String::from_iter((1..=count).map(item));
    rig.feed(&format!("publish -e amq.fanout -f json {flags}"), items).await.success();
}

fn numbers(items: &str) -> Vec<u64> {
    let number = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["n"].as_u64();
    items.lines().map(|line| number(line).unwrap()).collect()
}

#[tokio::test]
async fn a_peek_selects_by_header_property_and_route() {
    let rig = Rig::new().await;
    rig.run("publish -q q --auto-delete").await.success();
    fill(&rig, 250).await;
    for (flags, expected) in [
        ("-w n=249", &[249][..]),
        ("-w header.n=7 -w exchange=amq.fanout", &[7]),
        ("-w message-id=8", &[8]),
        ("-w routing_key=third -n 2", &[3, 6]),
        ("-w routing_key=third -w n=4", &[]),
    ] {
        let out = rig.run(&format!("consume -q q --peek {flags}")).await.success();
        assert_eq!(numbers(&out), expected, "{flags}");
    }
    let all = rig.run("consume -q q --drain").await.success();
    assert_eq!(numbers(&all), Vec::from_iter(1..=250));
}

/// With a limit of 0, putting a message back would discard it.
#[tokio::test]
async fn what_is_not_selected_keeps_its_order_and_all_its_deliveries() {
    for is_quorum in [false, true] {
        let rig = Rig::new().await;
        match is_quorum {
            true => drop(rig.quorum("q", 0).await),
            false => rig.raw().await.declare_queue("q").await,
        }
        fill(&rig, 210).await;
        let relay = format!("move {} --where routing_key=third", rig.route("queue=q", "queue=r"));
        let said = rig.run(&format!("{relay} --dry-run")).await.success();
        assert_eq!(said, "70 would be moved, 140 not selected\n");
        assert_eq!(rig.vhost.queues().await, ["q"]);
        assert!(rig.run(&relay).await.success().ends_with("70 moved, 140 not selected\n"));

        let (thirds, others): (Vec<_>, Vec<_>) = (1..=210_u64).partition(|n| n.is_multiple_of(3));
        assert_eq!(numbers(&rig.run("consume -q r --drain").await.success()), thirds);
        assert_eq!(numbers(&rig.run("consume -q q --drain").await.success()), others);
    }
}

#[tokio::test]
async fn a_cut_loses_neither_the_selected_nor_the_others() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=100).await;
    rig.feed("publish -q q -H take=yes", lines(101..=200)).await.success();
    let proxy = rig.vhost.proxy();
    proxy.cut_next_after(150);
    let consume = format!("consume -q q -w take=yes --url {}", rig.vhost.url_via(&proxy));
    let ended = rig.run(&consume).await.failure(0, &["starts again"]);
    assert_eq!(super::rig::distinct(&ended.out), lines(101..=200));
    eventually_eq("the others", 100, async || rig.vhost.ready("q").await).await;
}
