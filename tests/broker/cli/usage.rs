//! `leveret check`, help and mistakes.

use std::collections::BTreeSet;

use super::rig::Rig;

/// Each command with the flags that it acts on. Whoever adds a flag to a shared group has to say
/// here which commands have it.
const FLAGS: [(&str, &str); 12] = [
    (
        "publish",
        "alternate-exchange auto-delete check-only delay delay-prefix delayed-ack durable exchange \
         exchange-type failed format header in-flight max-size no-declare-queue no-persistence \
         on-error property queue queue-argument queue-type routing-key subscribe-mode timeout tls url",
    ),
    (
        "consume",
        "bulk count count-as-delivery drain dry-run exchange exchange-type format \
         no-declare-queue offset peek prefetch-count queue queue-argument queue-type routing-key \
         subscribe-mode timeout tls url where",
    ),
    ("move", "count drain dry-run from offset queue-argument queue-type timeout to where"),
    (
        "work",
        "concurrency dead-letter exchange exchange-type format in-order max-attempts no-declare-queue \
         permanent-exit prefetch-count queue queue-argument queue-type reject retry-delay routing-key \
         subscribe-mode time-limit timeout tls url",
    ),
    ("revive", "count dry-run queue timeout tls to url where"),
    ("check", "exchange queue timeout tls url"),
    (
        "declare",
        "exchange exchange-type queue queue-argument queue-type routing-key timeout tls url",
    ),
    ("bind", "argument exchange queue routing-key timeout tls to-exchange url"),
    ("unbind", "argument exchange queue routing-key timeout tls to-exchange url"),
    ("purge", "queue timeout tls url yes"),
    ("delete", "exchange if-empty queue timeout tls url yes"),
    ("completions", ""),
];

#[tokio::test]
async fn a_command_lists_the_flags_that_it_acts_on_and_refuses_all_others() {
    let rig = Rig::new().await;
    let all = BTreeSet::from_iter(FLAGS.iter().flat_map(|(_, flags)| flags.split_whitespace()));
    for (command, flags) in FLAGS {
        let own = BTreeSet::from_iter(flags.split_whitespace());
        let help = rig.run(&format!("{command} -h")).await.success();
        let options = help.split_once("Examples:").unwrap().0.lines();
        let options = options.filter(|line| line.get(6..8) == Some("--"));
        let listed = options.filter_map(|line| line[8..].split([' ', '[']).next());
        assert_eq!(BTreeSet::from_iter(listed.filter(|it| *it != "help")), own, "{command}");

        // These two are hidden where they do nothing, and have their own refusal.
        let others = all.difference(&own).filter(|it| !["url", "timeout"].contains(it));
        let tries = others.map(|flag| format!("leveret {command} --{flag} 2>&1 | head -n 1"));
        let said = rig.shell(&Vec::from_iter(tries).join("\n")).end().await.success();
        assert!(said.lines().all(|line| line.contains("unexpected argument")), "{command}: {said}");
    }
}

#[tokio::test]
async fn check_shows_the_broker_and_creates_nothing() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=3).await;
    let (major, minor, patch) = rig.vhost.broker().version().await;
    let out =
        rig.run(&format!("check --url '{}?queue=q&heartbeat=7'", rig.vhost.url())).await.success();
    let version = format!("broker: RabbitMQ {major}.{minor}.{patch}");
    for line in [
        &version,
        "tls: no",
        "heartbeat: 7s",
        "frame_max: 131072",
        "messages: 3",
        "consumers: 0",
        "type: classic",
    ] {
        assert!(out.lines().any(|shown| shown == line), "{line}: {out}");
    }
    let (port, ca) =
        (rig.vhost.broker().tls_address().port(), rig.vhost.broker().certs().join("ca.pem"));
    let tls = serde_json::json!({ "required": true, "ca_file": ca });
    let out =
        rig.run(&format!("--url amqp://localhost:{port} check --tls '{tls}'")).await.success();
    assert!(out.contains("tls: yes"), "{out}");
    rig.run("check -q typo").await.failure(1, &["no queue 'typo'"]);
    assert_eq!(rig.vhost.queues().await, ["q"]);
}

#[tokio::test]
async fn a_password_is_never_shown() {
    let rig = Rig::new().await;
    let proxy = rig.vhost.proxy();
    proxy.refuse();
    let url = format!("amqp://ann:s3cret@{}", rig.vhost.broker().address());
    for (line, status, cause) in [
        (format!("leveret check --url {url}"), 1, "403"),
        (format!("leveret check --url amqp://ann:s3cret@{}", proxy.address()), 1, "refused"),
        (format!("leveret check --url '{url}?qeue=a'"), 2, "the keys are queue,"),
        (format!("leveret check --url {url}/a/b"), 2, "not valid"),
        (format!("leveret check {url}"), 2, "unexpected argument"),
        (format!("leveret publish -q q {url}"), 2, "the arguments are files"),
        (format!("leveret move --from {url} --to {url}"), 2, "--from: neither"),
        (format!("RABBITMQ_URL={url} leveret publish --help"), 0, ""),
    ] {
        let ended = rig.shell(&line).end().await.failure(status, &[cause]);
        assert!(!format!("{ended:?}").contains("s3cret"), "{ended:?}");
    }
}

#[tokio::test]
async fn wrong_usage_is_refused_before_connecting() {
    let rig = Rig::new().await;
    let proxy = rig.vhost.proxy();
    for (arguments, cause) in [
        ("publish", "neither a queue nor an exchange"),
        ("consume -q q -k key", "routing_key needs an exchange"),
        ("consume -q q -n 0", "--count"),
        ("publish -q q -H nothing", "NAME=VALUE"),
        ("publish -q q -P colour=red", "the properties are content_type,"),
        ("publish -q q -P priority=high", "priority must be 0 to 255"),
        ("publish -q q -P expiration=soon", "milliseconds"),
        ("publish -q '{{ $json.a }}'", "needs --format json"),
        ("publish -q '{{ .a }}' -f json", "single quotes"),
        ("publish -q q --delay 31d", "30 days"),
        ("publish -e x --alternate-exchange y", "--type"),
        ("work -q q", "COMMAND"),
        ("work -q q --in-order -c 2", "cannot be used with"),
        ("work -q q --reject --dead-letter d", "cannot be used with"),
        ("publish -q q --delay-prefix a.", "--delay <TIME>"),
        ("revive -q q --routing-key a", "unexpected argument"),
        ("revive -q q --where error", "NAME=VALUE"),
        ("revive -q q --where 'a!=b'", "can only be NAME=VALUE"),
        ("consume -q q --offset yesterday", "an age such as 15m"),
        ("consume -q q --peek --bulk", "cannot be used with"),
        ("consume -e x --queue-type quorum", "need a named queue"),
        ("consume -q q --drain --queue-type quorum", "takes no type"),
        ("consume -e x --dry-run", "need a --queue"),
        ("publish -q q --queue-type quorum --no-declare-queue", "cannot be used with"),
        ("publish -q q --auto-delete --check-only", "cannot be used with"),
        ("publish -e x --auto-delete", "need a queue to create"),
        ("publish -q q --queue-argument x", "NAME=VALUE"),
        ("move --from amqp://?queue=a --to amqp://?queue=b", "no --url"),
        ("declare", "give a file"),
        ("declare missing.json", "missing.json: No such file"),
        ("declare -q q -k key", "needs a --queue and an --exchange"),
        ("delete -q q -e x", "either"),
        ("purge --yes", "--queue"),
        ("bind -q q", "needs an --exchange"),
        ("completions bash", "no --url"),
    ] {
        let arguments = format!("{arguments} --url {}", rig.vhost.url_via(&proxy));
        rig.run(&arguments).await.failure(2, &[cause]);
    }
    assert_eq!(proxy.accepted(), 0);
}

#[tokio::test]
async fn help_has_examples_and_completions_know_the_flags() {
    let rig = Rig::new().await;
    for command in FLAGS.map(|(command, _)| command) {
        let help = rig.run(&format!("{command} --help")).await.success();
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("leveret {command}")));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(rig.run(&format!("completions {shell}")).await.success().contains("dead-letter"));
    }
}

#[tokio::test]
async fn check_says_what_a_user_with_few_rights_cannot_tell() {
    let rig = Rig::new().await;
    rig.quorum("q", 20).await;
    let url = rig.user(["", "^amq.default$", ""]).await;
    let out = rig.run(&format!("check -q q --url {url}")).await.success();
    assert!(out.contains("type: unknown (") && out.contains("messages: unknown ("), "{out}");
}
