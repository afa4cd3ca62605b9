//! Endpoints and settings in YAML, TOML and JSON.

use std::time::Duration;

use leveret::endpoint::{ConnectionSettings, ExchangeSettings, QueueSettings};
use leveret::{Builder, Endpoint, ExchangeSpec, QueueSpec};
use serde::de::DeserializeOwned;

use crate::support::{Binding, Vhost};

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_norway::from_str(text).unwrap()
}

fn refusal<T: DeserializeOwned + std::fmt::Debug>(json: &str) -> String {
    serde_json::from_str::<T>(json).unwrap_err().to_string()
}

#[test]
fn fields_mean_what_the_query_keys_do_and_win_over_them() {
    let url = r#"amqp://host?exchange=x&routing_key=1.10&prefetch_count=5&delayed_ack=true&heartbeat=3&tls={"required":true}"#;
    let from_yaml = "routing_key: 1.10\nprefetch_count: 5\ndelayed_ack: true\nheartbeat: 3\nqueue:\n\
                     tls: {required: true}\nurl: amqp://host?exchange=x&prefetch_count=9&heartbeat=9";
    let from_toml = "url = 'amqp://host'\nexchange = 'x'\nrouting_key = '1.10'\nprefetch_count = 5\n\
                     delayed_ack = true\nheartbeat = 3\n[tls]\nrequired = true";
    let expected: Endpoint = url.parse().unwrap();
    assert_eq!(yaml::<Endpoint>(from_yaml), expected);
    assert_eq!(toml::from_str::<Endpoint>(from_toml).unwrap(), expected);
    assert_eq!(serde_json::from_value::<Endpoint>(url.into()).unwrap(), expected);
}

#[test]
fn a_wrong_field_is_named_and_a_password_is_not() {
    assert!(refusal::<Endpoint>(r#"{"url":"amqp://h","qeue":null}"#).contains("keys are queue,"));
    assert!(refusal::<Endpoint>(r#"{"queue":"q"}"#).contains("missing field `url`"));
    assert!(refusal::<Endpoint>(r#"{"url":"amqp://h","tls":{"ca":"x"}}"#).contains("ca_file"));
    assert!(refusal::<QueueSettings>(r#"{"name":"q","ttl":"1s"}"#).contains("message_ttl"));
    assert!(!refusal::<ConnectionSettings>(r#"{"password":987654}"#).contains("987654"));
    let settings: ConnectionSettings = yaml("url: amqp://ann:s3cret@h\npassword: s3cret");
    assert!(!format!("{settings:?}").contains("s3cret"));
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn required_tls_turns_amqp_into_amqps() {
    let vhost = Vhost::new().await;
    let (port, ca) = (vhost.broker().tls_address().port(), vhost.broker().certs().join("ca.pem"));
    let publisher = async |required: bool| {
        let tls = serde_json::json!({ "required": required, "ca_file": ca });
        let url = format!("amqp://localhost:{port}/{}?queue=q&tls={tls}", vhost.name());
        url.parse::<Endpoint>().unwrap().publisher().await
    };
    assert!(publisher(true).await.unwrap().client().broker().tls);
    assert!(publisher(false).await.unwrap_err().to_string().contains("use amqps://"));
}

#[tokio::test]
async fn settings_declare_what_the_builders_would() {
    let vhost = Vhost::new().await;
    vhost.add_user("configured", "p@ss").await;
    let connection: ConnectionSettings = yaml(&format!(
        "url: amqp://configured@{}/{}\npassword: p@ss\nheartbeat: 3s\nretry: {{first_delay: 1s, max_tries: 4}}",
        vhost.broker().address(),
        vhost.name()
    ));
    let builder = Builder::from(connection);
    let shown = format!("{builder:?}");
    assert!(
        shown.contains("first: 1s, longest: 5s") && shown.contains("tries: Some(4)"),
        "{shown}"
    );
    let client = builder.connect().await.unwrap();
    assert_eq!(client.broker().heartbeat, Duration::from_secs(3));

    let exchange: ExchangeSettings = yaml("{name: logs, type: topic, alternate: amq.fanout}");
    let queue: QueueSettings = yaml(
        "{name: errors, type: quorum, message_ttl: 1m, max_length: 9, arguments: {x-delivery-limit: 3},
          bindings: [{exchange: logs, routing_key: '*.error'}]}",
    );
    client.exchange(exchange).await.unwrap();
    client.queue(queue).await.unwrap();

    // The broker would refuse these if any setting differed.
    client.exchange(ExchangeSpec::topic("logs").alternate("amq.fanout")).await.unwrap();
    let same = QueueSpec::quorum("errors").message_ttl(Duration::from_secs(60)).max_length(9);
    client.queue(same.argument("x-delivery-limit", 3)).await.unwrap();
    assert_eq!(vhost.bindings().await, [Binding::new("logs", "errors", "*.error")]);
}

#[test]
fn queue_arguments_are_a_map() {
    let url = "amqp://host?queue=q&queue_type=stream&queue_argument=a=1&queue_argument=b=x";
    let fields = "url: amqp://host?queue_argument=a=2\nqueue: q\nqueue_type: stream\n\
                  queue_argument: {a: 1, b: x}";
    assert_eq!(yaml::<Endpoint>(fields), url.parse().unwrap());
}
