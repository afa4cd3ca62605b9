//! URLs: any text gives addresses or an error, escaped parts come back as they were, and no output
//! shows the password, even one that was typed without escapes.

#![no_main]

use std::net::Ipv6Addr;
use std::num::NonZeroU16;

use arbitrary::Arbitrary;
use leveret::internals::Config;
use leveret::{Credentials, ErrorKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Stands for the letters of a password. It is removed from every other part.
const SECRET: char = 'Ж';

const SCHEMES: [(&str, bool); 4] =
    [("amqp", false), ("AMQPS", true), ("rabbitmq", false), ("rabbitmqs", true)];

libfuzzer_sys::fuzz_target!(|input: (Parts<'_>, &str)| {
    let (parts, text) = input;
    check_any(text);
    check_any(&format!("amqp://{text}"));
    parts.check_escaped();
    parts.check_secrecy(text);
});

#[derive(Arbitrary, Debug)]
struct Parts<'a> {
    scheme: u8,
    ipv6: Option<Ipv6Addr>,
    port: Option<NonZeroU16>,
    user: &'a str,
    password: &'a str,
    vhost: &'a str,
    name: &'a str,
}

impl Parts<'_> {
    fn check_escaped(&self) {
        let (scheme, tls) = SCHEMES[usize::from(self.scheme) % SCHEMES.len()];
        let [user, password, vhost, name] =
            [self.user, self.password, self.vhost, self.name].map(escape);
        let place = self.place();
        let url = format!("{scheme}://{user}:{password}@{place}/{vhost}?connection_name={name}");
        let config = parse(&format!(" {url}, {url}\n")).unwrap();

        let [address, twin] = &config.addresses[..] else { panic!("{config:?}") };
        assert_eq!(address, twin);
        assert_eq!(address.host, self.ipv6.map_or("broker".into(), |host| host.to_string()));
        assert_eq!((address.tls, address.port), (tls, self.port.map(u16::from)));
        assert_eq!(address.credentials, Credentials::new(self.user, self.password));
        assert_eq!(address.vhost, if self.vhost.is_empty() { "/" } else { self.vhost });
        assert_eq!(config.options.connection_name.as_deref(), Some(self.name));
    }

    /// `before` is whatever precedes the URL in a mistyped list.
    fn check_secrecy(&self, before: &str) {
        // With a comma and a scheme in it, a password is a valid list of two other URLs.
        if self.password.contains("://") {
            return;
        }
        let password = self.password.replace('x', &SECRET.to_string());
        let url = format!("amqp://user:{password}@{}", self.place());
        assert_secret(&url);
        // An escape could spell the secret in a part that is rightly shown.
        assert_secret(&format!("amqp://{}{url}", before.replace([SECRET, '%'], "")));
    }

    fn place(&self) -> String {
        let host = self.ipv6.map_or("broker".into(), |host| format!("[{host}]"));
        self.port.map_or(host.clone(), |port| format!("{host}:{port}"))
    }
}

fn check_any(urls: &str) {
    match parse(urls) {
        Ok(config) => {
            assert!(!config.addresses.is_empty());
            for address in config.addresses {
                assert!(!address.host.is_empty() && !address.vhost.is_empty(), "{address:?}");
                assert_ne!(address.port(), 0);
            }
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(!error.to_string().contains(|it: char| it.is_ascii_control()), "{error:?}");
        }
    }
}

fn assert_secret(urls: &str) {
    let shown = format!("{:?}", parse(urls));
    assert!(!shown.contains(SECRET), "{urls} shows as {shown}");
}

fn parse(urls: &str) -> leveret::Result<Config> {
    let mut config = Config::default();
    config.add_urls(urls).map(|()| config)
}

fn escape(part: &str) -> String {
    utf8_percent_encode(part, NON_ALPHANUMERIC).to_string()
}
