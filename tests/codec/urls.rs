//! URLs as people type them. They are only parsed here, never dialled.

use std::time::Duration;

use leveret::internals::Config;
use leveret::{Client, Credentials, Mechanism, Pem};

use crate::support::assert_invalid;

fn parse(urls: &str) -> leveret::Result<Config> {
    let mut config = Config::default();
    config.add_urls(urls).map(|()| config)
}

/// Each address as `host:port vhost`, with `tls` in front where that is used.
#[track_caller]
fn places(urls: &str) -> Vec<String> {
    let addresses = parse(urls).unwrap().addresses.into_iter();
    addresses.map(|it| format!("{}{it} {}", if it.tls { "tls " } else { "" }, it.vhost)).collect()
}

#[track_caller]
fn login(url: &str) -> Credentials {
    parse(url).unwrap().addresses.remove(0).credentials
}

#[test]
fn the_scheme_picks_tls_and_the_port() {
    for scheme in ["amqp", "rabbitmq", "AMQP"] {
        assert_eq!(places(&format!("{scheme}://broker")), ["broker:5672 /"]);
        assert_eq!(places(&format!("{scheme}s://broker")), ["tls broker:5671 /"]);
        assert_eq!(places(&format!("{scheme}s://broker:5672")), ["tls broker:5672 /"]);
    }
}

#[test]
fn a_missing_or_foreign_scheme_is_refused_with_the_right_ones() {
    for url in ["", "broker:5672", "http://broker", "amqp:broker", "amqp:/broker", "é"] {
        assert_invalid(parse(url), &["amqp://", "amqps://"]);
    }
}

#[test]
fn what_is_left_out_has_a_default() {
    assert_eq!(places("amqp://"), ["localhost:5672 /"]);
    assert_eq!(places("amqp://:5673"), ["localhost:5673 /"]);
    assert_eq!(places("amqp://broker:"), ["broker:5672 /"]);
    assert_eq!(places("amqp:///prod"), ["localhost:5672 prod"]);
    assert_eq!(login("amqp://broker"), Credentials::new("guest", "guest"));
    assert_eq!(login("amqp://user:@broker"), Credentials::new("user", ""));
}

#[test]
fn the_default_vhost_has_many_spellings() {
    for path in ["", "/", "//", "/%2f", "/%2F", "/?heartbeat=5", "?"] {
        assert_eq!(places(&format!("amqp://127.0.0.1{path}")), ["127.0.0.1:5672 /"], "{path}");
    }
}

#[test]
fn a_vhost_is_one_decoded_segment() {
    assert_eq!(places("amqp://broker/%2Fa%20b+%C3%A9"), ["broker:5672 /a b+é"]);
    assert_invalid(parse("amqp://broker/a/b"), &["vhost", "%2f"]);
    assert_invalid(parse("amqp://broker/%ff"), &["vhost", "UTF-8"]);
}

#[test]
fn ipv6_goes_in_brackets() {
    assert_eq!(places("amqp://[::1]:5672"), ["[::1]:5672 /"]);
    assert_eq!(places("amqps://u:p@[2001:db8::7]/prod"), ["tls [2001:db8::7]:5671 prod"]);
    assert_eq!(parse("amqp://[::1]").unwrap().addresses[0].host, "::1");
    for url in ["amqp://::1", "amqp://[::1", "amqp://[broker]", "amqp://[::1]5672"] {
        assert_invalid(parse(url), &["brackets"]);
    }
}

#[test]
fn a_port_is_a_number_from_1_to_65535() {
    assert_eq!(places("amqp://broker:65535"), ["broker:65535 /"]);
    for port in ["0", "65536", "-1", "amqp"] {
        assert_invalid(parse(&format!("amqp://broker:{port}")), &["port"]);
    }
}

#[test]
fn an_escaped_password_is_decoded() {
    let url = "amqp://u:p%23%24%2F@127.0.0.1:5672/%2f";
    assert_eq!(login(url), Credentials::new("u", "p#$/"));
    assert_eq!(places(url), ["127.0.0.1:5672 /"]);
}

#[test]
fn an_unescaped_password_works_where_it_is_unambiguous() {
    for password in ["p@ss", "p:ss", "p,ss", "p+s s", "100%", "pä&$=!"] {
        let url = format!("amqp://me@corp:{password}@broker/prod");
        assert_eq!(login(&url), Credentials::new("me@corp", password));
        assert_eq!(places(&url), ["broker:5672 prod"]);
    }
}

#[test]
fn an_unescaped_password_gets_a_hint_where_it_is_ambiguous() {
    for password in ["p#$/", "p/ss", "p?ss", "p#ss", "12/34", "12?a=b", "p@ss?connection_name=x"] {
        assert_invalid(parse(&format!("amqp://u:{password}@broker:5672/%2f")), &["%2F %3F %23"]);
    }
}

#[test]
fn whitespace_around_a_url_is_dropped() {
    for url in [" amqp://broker/prod", "amqp://broker/prod\n", "\tamqp://broker/prod \r\n"] {
        assert_eq!(places(url), ["broker:5672 prod"]);
    }
}

#[test]
fn commas_separate_whole_urls() {
    for comma in [",", ", ", " ,\n  "] {
        let urls = format!("amqp://u:a,b@one/prod{comma}rabbitmqs://[::1]:1{comma}amqp://three");
        assert_eq!(places(&urls), ["one:5672 prod", "tls [::1]:1 /", "three:5672 /"]);
        assert_eq!(login(&urls), Credentials::new("u", "a,b"));
    }
}

#[test]
fn a_comma_at_the_end_of_a_list_is_dropped() {
    assert_eq!(places("amqp://one,amqp://two,"), ["one:5672 /", "two:5672 /"]);
    assert_eq!(places("amqp://one/prod,\n"), ["one:5672 prod"]);
}

#[test]
fn a_list_of_bare_hosts_gets_a_hint() {
    for hosts in ["one,two", "one, two", "one two", "one:5672,two", "one:5672,two:5672"] {
        assert_invalid(parse(&format!("amqp://u:p@{hosts}/prod")), &["whole URLs"]);
    }
}

#[test]
fn every_query_key_is_applied() {
    let Config { options, tls, .. } = parse(
        "amqps://broker?heartbeat=5&connection_timeout=2500&frame_max=8192&channel_max=10\
         &connection_name=billing%20%231&auth_mechanism=external&auth_mechanism=PLAIN\
         &cacertfile=/etc/ca.pem&certfile=my%20cert.pem&keyfile=key.pem\
         &server_name_indication=rabbit.example&verify=verify_peer&",
    )
    .unwrap();
    assert_eq!((options.heartbeat, options.frame_max, options.channel_max), (5, 8192, 10));
    assert_eq!(options.connect_timeout, Duration::from_millis(2500));
    assert_eq!(options.connection_name.as_deref(), Some("billing #1"));
    assert_eq!(options.mechanisms, [Mechanism::External, Mechanism::Plain]);
    assert_eq!(tls.server_name.as_deref(), Some("rabbit.example"));
    for (pem, path) in
        [(tls.ca, "/etc/ca.pem"), (tls.certificate, "my cert.pem"), (tls.key, "key.pem")]
    {
        assert!(matches!(&pem, Some(Pem::File(file)) if file.as_os_str() == path), "{pem:?}");
    }
}

#[test]
fn an_unknown_key_is_refused_with_the_known_ones() {
    assert_invalid(parse("amqp://broker?heartbeet=5"), &["\"heartbeet\"", "heartbeat"]);
}

#[test]
fn a_bad_value_is_refused_with_its_key() {
    let pairs = [
        ("heartbeat", "65536"),
        ("heartbeat", ""),
        ("connection_timeout", "5s"),
        ("frame_max", "-1"),
        ("channel_max", "many"),
        ("auth_mechanism", "amqplain"),
        ("verify", "verify_none"),
    ];
    for (key, value) in pairs {
        assert_invalid(parse(&format!("amqps://broker?{key}={value}")), &[key]);
    }
}

#[test]
fn no_output_shows_a_password() {
    let urls = [
        "amqp://u:SECRET@broker",
        "amqp://u:SECRET%ff@broker",
        "amqp://u:SECRET@broker:port",
        "amqp://u:SECRET@[::1",
        "amqp://u:SECRET@broker/a/b",
        "amqp://u:SECRET",
        "http://u:SECRET@broker",
        "u:SECRET@broker",
        "amqp://u:SECRET#SECRET/SECRET@broker",
        "amqp://u:1?SECRET=SECRET@broker",
        "amqp://u:p@ss?SECRET=1@broker",
        "amqp://u:p@SECRET?connection_name=SECRET@broker",
        "amqp://one?heartbeat=5 amqp://u:SECRET@two",
        "amqp://one?connection_name=a;amqp://u:SECRET@two",
        "amqps://broker?password=SECRET",
    ];
    for url in urls {
        let shown = format!("{:?} {:?}", parse(url), Client::builder().url(url));
        assert!(!shown.contains("SECRET"), "{url} shows as {shown}");
    }
}

#[test]
fn a_builder_shows_no_password_or_key() {
    let key = Pem::memory("SECRET");
    let builder = Client::builder().host("broker").credentials("user", "SECRET");
    let shown = format!("{:?}", builder.client_certificate(Pem::file("chain.pem"), key));
    assert!(shown.contains("\"user\"") && shown.contains("chain.pem"), "{shown}");
    // A byte vector would print as numbers.
    assert!(!shown.contains("SECRET") && !shown.contains("83, 69"), "{shown}");
}

#[test]
fn a_layer_above_can_take_the_queries_off() {
    let urls = "amqp://u:a,b@one/prod?queue=a%20b , amqps://two?heartbeat=5\n";
    let (bare, pairs) = leveret::Builder::split_url(urls).unwrap();
    assert_eq!(bare, "amqp://u:a,b@one/prod,amqps://two");
    assert_eq!(pairs, [("queue".into(), "a b".into()), ("heartbeat".into(), "5".into())]);
    assert_invalid(Client::builder().url(urls).check(), &["\"queue\""]);
    Client::builder().url(bare).check().unwrap();
}

#[test]
fn the_erlang_clients_keys_work_or_are_refused_with_a_remedy() {
    let Config { options, tls, .. } = parse(
        "amqps://broker?server_name_indication=disable&depth=2&fail_if_no_peer_cert=true\
         &auth_mechanism=amqp_auth_mechanisms:external",
    )
    .unwrap();
    assert_eq!((tls.server_name, tls.withholds_name, tls.depth), (None, true, Some(2)));
    assert_eq!(options.mechanisms, [Mechanism::External]);
    assert_invalid(parse("amqps://broker?password=x"), &["openssl pkey"]);
    assert_invalid(parse("amqps://broker?auth_mechanism=amqplain"), &["plain (for any login"]);
    assert_invalid(parse("amqps://broker?depth=-1"), &["depth"]);
    assert_invalid(parse("amqps://broker?fail_if_no_peer_cert=1"), &["true or false"]);
}

#[test]
fn a_symfony_path_is_refused_for_its_exchange() {
    assert_invalid(parse("amqp://broker/%2f/messages"), &["leave out an exchange"]);
}
