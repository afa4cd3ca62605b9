//! `leveret check`, help and mistakes.

use super::rig::Rig;

#[tokio::test]
async fn check_shows_the_broker_and_creates_nothing() {
    let rig = Rig::new().await;
    rig.fill("q", 1..=3).await;
    let (major, minor, patch) = rig.vhost.broker().version().await;
    let out =
        rig.run(&format!("check --url '{}?queue=q&heartbeat=7'", rig.vhost.url())).await.success();
    let version = format!("broker: RabbitMQ {major}.{minor}.{patch}");
    for line in
        [&version, "tls: no", "heartbeat: 7s", "frame_max: 131072", "messages: 3", "consumers: 0"]
    {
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
    ] {
        let arguments = format!("{arguments} --url {}", rig.vhost.url_via(&proxy));
        rig.run(&arguments).await.failure(2, &[cause]);
    }
    assert_eq!(proxy.accepted(), 0);
}

#[tokio::test]
async fn help_has_examples_and_completions_know_the_flags() {
    let rig = Rig::new().await;
    for command in ["publish", "consume", "move", "work", "check"] {
        let help = rig.run(&format!("{command} --help")).await.success();
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("leveret {command}")));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(rig.run(&format!("completions {shell}")).await.success().contains("dead-letter"));
    }
}
