//! `leveret declare`.

use leveret::{ExchangeSpec, QueueSpec};
use serde_json::json;

use super::rig::Rig;
use crate::support::Binding;

#[tokio::test]
async fn a_brokers_own_export_is_applied_and_can_be_repeated() {
    let (old, new) = (Rig::new().await, Rig::new().await);
    let exchange = ExchangeSpec::topic("x").auto_delete().alternate("amq.fanout");
    let queues =
        [QueueSpec::quorum("a").max_length(9), QueueSpec::stream("b"), QueueSpec::classic("c")];
    let client = old.client().await;
    client.exchange(exchange.clone()).await.unwrap().bind("amq.direct", "in").await.unwrap();
    for spec in &queues {
        client.queue(spec.clone().bind("x", "k.*")).await.unwrap();
    }
    old.vhost.set_policy("none", r#"{"max-length":1}"#).await;
    let path = old.folder.join("all.json");
    let export = format!(
        r#"Ours = fun(List) -> [It || It <- List, maps:get(<<"vhost">>, It, none) == Vhost] end,
           Lists = [{{queues, rabbit_definitions:list_queues()}}, {{exchanges, rabbit_definitions:list_exchanges()}},
               {{bindings, rabbit_definitions:list_bindings()}}],
           All = maps:from_list([{{Name, Ours(List)}} || {{Name, List}} <- Lists]),
           ok = file:write_file("{}", rabbit_json:encode(All#{{users => [#{{name => a}}]}}))"#,
        path.display()
    );
    old.vhost.eval(&export).await;
    new.write("old.json", old.read("all.json"));
    new.run("declare old.json").await.failure(2, &["nothing for the virtual host"]);

    let [before, after] = [&old, &new].map(|rig| format!("\"{}\"", rig.vhost.name()));
    new.write("new.json", format!("\u{feff}{}", old.read("all.json").replace(&before, &after)));
    for said in ["4 created, 0 already there", "0 created, 4 already there"] {
        let out = new.run("declare new.json").await.success();
        assert_eq!(out, format!("skipped users: 1\n{said}, 4 bound\n"));
    }
    assert_eq!(new.vhost.bindings().await, old.vhost.bindings().await);
    // The broker would refuse these if any setting differed.
    let client = new.client().await;
    client.exchange(exchange).await.unwrap();
    for spec in queues {
        client.queue(spec).await.unwrap();
    }
}

#[tokio::test]
async fn a_mistake_anywhere_changes_nothing() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("old").await;
    let binding = |source, kind| json!([{ "source": source, "destination": "new", "destination_type": kind }]);
    for (queue, bindings, status, cause) in [
        (json!({ "nmae": "a" }), json!([]), 2, "missing field `name`"),
        (json!({ "name": "a", "type": "lazy" }), json!([]), 2, "unknown type \"lazy\""),
        (json!({ "name": "a".repeat(256) }), json!([]), 2, "over 255 bytes"),
        (json!({ "name": "new", "durable": false }), json!([]), 2, "listed twice"),
        (json!({ "name": "a" }), binding("amq.direct", "qeue"), 2, "unknown variant `qeue`"),
        (json!({ "name": "a" }), binding("typo", "queue"), 1, "no exchange 'typo'"),
        (json!({ "name": "old", "type": "quorum" }), json!([]), 1, "nothing was changed"),
    ] {
        let file = json!({ "queues": [{ "name": "new" }, queue], "bindings": bindings });
        rig.feed("declare -", file.to_string()).await.failure(status, &[cause]);
    }
    rig.feed("declare -", "{}").await.failure(2, &["lists no queues"]);
    assert_eq!(rig.vhost.queues().await, ["old"]);
}

#[tokio::test]
async fn flags_make_one_queue() {
    let rig = Rig::new().await;
    let declare =
        "declare -q q --queue-type quorum --queue-argument x-delivery-limit=5 -e amq.topic";
    assert_eq!(rig.run(declare).await.success(), "1 created, 0 already there, 1 bound\n");
    rig.quorum("q", 5).await;
    assert_eq!(rig.vhost.bindings().await, [Binding::new("amq.topic", "q", "q")]);
    rig.run("declare -q q --queue-type classic").await.failure(1, &["inequivalent"]);
}

#[tokio::test]
async fn what_is_skipped_is_named() {
    let rig = Rig::new().await;
    let queues = json!([{ "name": "a", "argumnets": {} }, { "name": "b", "vhost": "other" }]);
    let file = json!({ "queues": queues, "exchanges": [{ "name": "amq.topic", "type": "topic" }] });
    let out = rig.feed("declare -", file.to_string()).await.success();
    for skipped in ["virtual host other: 1", "only the broker may make: 1", "named argumnets: 1"] {
        assert!(out.contains(skipped), "{out}");
    }
    assert_eq!(rig.vhost.queues().await, ["a"]);
}
