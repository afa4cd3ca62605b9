//! From the protocol header to `connection.open-ok`.

use std::time::Duration;

use crate::config::{Credentials, Mechanism, Options};
use crate::error::{Error, ErrorKind, ReplyCode, Result};
use crate::proto::channel::quote;
use crate::proto::rabbitmq::Version;
use crate::wire::method::{
    ConnectionClose, ConnectionOpen, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk,
};
use crate::wire::{
    Encode, EncodedTable, LongStr, Method, Outbox, PROTOCOL_HEADER, ShortStr, Table, Value,
};

/// Where, and as whom, one connection logs in.
#[derive(Clone, Debug)]
pub struct Login {
    pub credentials: Credentials,
    pub vhost: String,
    pub tls: bool,
}

/// The broker at the other end, and what was agreed with it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// The host and port that were dialled.
    pub address: String,
    /// The virtual host.
    pub vhost: String,
    /// Whether the connection uses TLS.
    pub tls: bool,
    /// The largest frame in bytes; 0 means no limit.
    pub frame_max: u32,
    /// The most channels on one connection; 0 means no limit.
    pub channel_max: u16,
    /// The heartbeat interval; zero means none.
    pub heartbeat: Duration,
    /// What the broker says of itself: `product`, `version`, `cluster_name`, `capabilities`.
    pub properties: Table,
}

impl BrokerInfo {
    /// The broker's version, such as `4.2.5`.
    pub fn version(&self) -> Option<&str> {
        self.properties.get("version")?.as_str()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    Start,
    Tune,
    OpenOk,
}

pub struct Handshake {
    awaiting: Awaiting,
    credentials: Credentials,
    mechanism: Mechanism,
    info: BrokerInfo,
}

impl Handshake {
    pub fn begin(address: String, login: Login, out: &mut Outbox) -> Self {
        out.raw(PROTOCOL_HEADER);
        let Login { credentials, vhost, tls } = login;
        let info = BrokerInfo { address, vhost, tls, ..Default::default() };
        Self { awaiting: Awaiting::Start, credentials, mechanism: Mechanism::Plain, info }
    }

    /// Recognizes the first bytes of a server that does not speak AMQP 0-9-1.
    pub fn check_greeting(&self, bytes: &[u8]) -> Result<()> {
        let what = match bytes.first() {
            _ if self.awaiting != Awaiting::Start => return Ok(()),
            None | Some(1) => return Ok(()),
            Some(0x15 | 0x16) => "expects TLS; use amqps://",
            Some(b'A') => "speaks another version of AMQP than 0-9-1",
            Some(b'H') => "speaks HTTP; is this the management port?",
            Some(_) => "does not speak AMQP 0-9-1",
        };
        Err(Error::new(ErrorKind::Protocol, format!("the server at {} {what}", self.info.address)))
    }

    /// Returns what was agreed, once the connection is open.
    pub fn receive(
        &mut self,
        method: Method<'_>,
        options: &Options,
        out: &mut Outbox,
    ) -> Result<Option<BrokerInfo>> {
        match (self.awaiting, method) {
            (Awaiting::Start, Method::ConnectionStart(start)) => {
                self.log_in(start, options, out)?
            }
            (Awaiting::Tune, Method::ConnectionTune(offer)) => self.tune(offer, options, out)?,
            (Awaiting::OpenOk, Method::ConnectionOpenOk(_)) => {
                return Ok(Some(std::mem::take(&mut self.info)));
            }
            _ => return Err(Error::protocol(format_args!("{:?} in the handshake", method.id()))),
        }
        Ok(None)
    }

    /// What the server has left undone, for an error that says where the handshake stopped.
    pub fn undone(&self) -> &'static str {
        match self.awaiting {
            // In TLS 1.3 a refusal comes only now, and a reset may overtake its alert.
            Awaiting::Start if self.info.tls => {
                "greet us as an AMQP broker, perhaps for want of a good client certificate"
            }
            Awaiting::Start => "greet us as an AMQP broker",
            Awaiting::Tune => "answer the login",
            Awaiting::OpenOk => "open the virtual host",
        }
    }

    fn log_in(
        &mut self,
        start: ConnectionStart<'_>,
        options: &Options,
        out: &mut Outbox,
    ) -> Result<()> {
        self.info.properties = start.server_properties.decode()?;
        self.mechanism = choose_mechanism(options, start.mechanisms)?;
        let Credentials { user, secret, .. } = &self.credentials;
        let response = match self.mechanism {
            Mechanism::Plain if user.contains('\0') || secret.contains('\0') => {
                return Err(Error::invalid("the user name or password holds a NUL character"));
            }
            Mechanism::Plain => format!("\0{user}\0{secret}"),
            Mechanism::External => String::new(),
        };
        let properties = EncodedTable::new("client property", &client_properties(options))?;
        out.method(
            0,
            &ConnectionStartOk {
                client_properties: properties.raw(),
                mechanism: ShortStr::literal(self.mechanism.name()),
                response: LongStr(response.as_bytes()),
                locale: ShortStr::literal("en_US"),
            },
        );
        self.awaiting = Awaiting::Tune;
        Ok(())
    }

    fn tune(&mut self, offer: ConnectionTune, options: &Options, out: &mut Outbox) -> Result<()> {
        let frame_max = lower_limit(options.frame_max, offer.frame_max);
        let channel_max = lower_limit(options.channel_max, offer.channel_max);
        let heartbeat = if options.heartbeat == 0 {
            0
        } else {
            lower_limit(options.heartbeat, offer.heartbeat)
        };
        self.check_frame_max(frame_max)?;
        let virtual_host = ShortStr::new("vhost", &self.info.vhost)?;
        out.method(0, &ConnectionTuneOk { channel_max, frame_max, heartbeat });
        out.method(0, &ConnectionOpen { virtual_host, ..Default::default() });
        (self.info.frame_max, self.info.channel_max) = (frame_max, channel_max);
        self.info.heartbeat = Duration::from_secs(heartbeat.into());
        self.awaiting = Awaiting::OpenOk;
        Ok(())
    }

    fn check_frame_max(&self, frame_max: u32) -> Result<()> {
        let version = self.info.version().unwrap_or_default();
        let least = Version::of(&self.info.properties).least_frame_max();
        if (1..least).contains(&frame_max) {
            return Err(Error::invalid(format!(
                "frame_max {frame_max} is too low: RabbitMQ {version} needs at least {least}; 0 \
                 takes the broker's value"
            )));
        }
        Ok(())
    }

    pub fn refusal(&self, close: ConnectionClose<'_>) -> Error {
        let BrokerInfo { address, vhost, .. } = &self.info;
        let refused = format!("{address} refused the connection");
        let plain = quote(ErrorKind::Connection, &refused, close.reply_code, close.reply_text);
        let (kind, what) = match ReplyCode(close.reply_code) {
            ReplyCode::ACCESS_REFUSED if self.mechanism == Mechanism::External => (
                ErrorKind::Authentication,
                format!("{address} refused a login by client certificate"),
            ),
            ReplyCode::ACCESS_REFUSED => (
                ErrorKind::Authentication,
                format!("{address} refused the user {:?} or its password", self.credentials.user),
            ),
            ReplyCode::NOT_ALLOWED if !plain.is_connection_limit() => {
                (ErrorKind::VirtualHost, format!("{address} refused the virtual host {vhost:?}"))
            }
            _ => return plain,
        };
        quote(kind, &what, close.reply_code, close.reply_text)
    }
}

/// The lower of two limits, where 0 means none.
fn lower_limit<T: Ord + Default + Copy>(ours: T, theirs: T) -> T {
    [ours, theirs].into_iter().filter(|limit| *limit != T::default()).min().unwrap_or_default()
}

fn choose_mechanism(options: &Options, offered: LongStr<'_>) -> Result<Mechanism> {
    let offered = String::from_utf8_lossy(offered.0);
    let wanted =
        if options.mechanisms.is_empty() { &[Mechanism::Plain][..] } else { &options.mechanisms };
    let is_offered =
        |mechanism: &&Mechanism| offered.split(' ').any(|name| name == mechanism.name());
    wanted.iter().find(is_offered).copied().ok_or_else(|| {
        let text =
            format!("the broker offers the login mechanisms {offered:?}, but not {wanted:?}");
        Error::new(ErrorKind::Authentication, text)
    })
}

fn client_properties(options: &Options) -> Table {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "exchange_exchange_bindings",
        "publisher_confirms",
    ];
    let capabilities: Table = capabilities.into_iter().map(|name| (name, true)).collect();
    let about =
        [("product", "leveret"), ("version", env!("CARGO_PKG_VERSION")), ("platform", "Rust")];
    let name = options.connection_name.as_deref().map(|name| ("connection_name", name));
    about
        .into_iter()
        .chain(name)
        .collect::<Table>()
        .with("capabilities", Value::Table(capabilities))
}
