//! A definitions file, as RabbitMQ exports it.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;

use leveret::{ExchangeSpec, Message, QueueSpec, Table, Value};
use serde::Deserialize;

use crate::failure::{Failure, Result};
use crate::{flags, input};

const MAX_FILE_SIZE: u64 = 256 << 20;

/// Fields that mean nothing here. Exports have such, so they are reported and not refused.
type Unknown = BTreeMap<String, serde_json::Value>;

#[derive(Deserialize)]
pub struct Definitions {
    #[serde(default)]
    pub queues: Vec<QueueEntry>,
    #[serde(default)]
    pub exchanges: Vec<ExchangeEntry>,
    #[serde(default)]
    pub bindings: Vec<BindingEntry>,
    #[serde(flatten)]
    others: Unknown,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct QueueEntry {
    pub name: String,
    vhost: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<bool>,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    arguments: Table,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct ExchangeEntry {
    pub name: String,
    vhost: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    durable: Option<bool>,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    internal: bool,
    #[serde(default)]
    arguments: Table,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Deserialize)]
pub struct BindingEntry {
    vhost: Option<String>,
    pub source: String,
    pub destination: String,
    pub destination_type: Kind,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Table,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Queue,
    Exchange,
}

impl Definitions {
    /// Fails on all that is wrong whatever the broker has.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let mut json = Vec::new();
            if input::open_text(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut json)? as u64
                > MAX_FILE_SIZE
            {
                return Err(format!("it is over {} MiB", MAX_FILE_SIZE >> 20).into());
            }
            let file: Self = serde_json::from_slice(&json).map_err(|error| error.to_string())?;
            file.check().map(|()| file)
        };
        read().map_err(|cause| Failure::usage(format!("{}: {cause}", path.display())))
    }

    fn check(&self) -> Result<()> {
        if self.queues.len() + self.exchanges.len() + self.bindings.len() == 0 {
            return Err("it lists no queues, exchanges or bindings".into());
        }
        check_repeats(&self.queues, |it| (&it.vhost, &it.name))?;
        check_repeats(&self.exchanges, |it| (&it.vhost, &it.name))?;
        for queue in &self.queues {
            check_entry(&format!("queue {:?}", queue.name), &[&queue.name], &queue.arguments)?;
            if queue.name.is_empty() {
                return Err("a queue has no name".into());
            }
            let kind = queue.kind().unwrap_or("classic");
            if !flags::QUEUE_TYPES.iter().any(|known| known.0 == kind) {
                return Err(format!("queue {:?}: unknown type {kind:?}", queue.name).into());
            }
        }
        for ExchangeEntry { name, kind, arguments, .. } in &self.exchanges {
            check_entry(&format!("exchange {name:?}"), &[name, kind], arguments)?;
            // A plugin's type starts with `x-`.
            if !["direct", "fanout", "headers", "topic"].contains(&&**kind)
                && !kind.starts_with("x-")
            {
                return Err(format!("exchange {name:?}: unknown type {kind:?}").into());
            }
        }
        self.bindings.iter().try_for_each(|it| {
            let names = [&*it.source, &it.destination, &it.routing_key];
            check_entry(&format!("binding of {:?}", it.destination), &names, &it.arguments)
        })
    }

    /// Keeps what a client of `vhost` can declare, and says what else there was.
    pub fn keep_for(&mut self, vhost: &str) -> Vec<String> {
        let mut skipped = BTreeMap::<String, usize>::new();
        let mut keeps = |own: &Option<String>, is_built_in: bool| {
            let why = match own {
                Some(other) if other != vhost => format!("entries of the virtual host {other}"),
                _ if is_built_in => "entries that only the broker may make".into(),
                _ => return true,
            };
            *skipped.entry(why).or_default() += 1;
            false
        };
        self.queues.retain(|it| keeps(&it.vhost, it.name.starts_with("amq.")));
        self.exchanges
            .retain(|it| keeps(&it.vhost, it.name.is_empty() || it.name.starts_with("amq.")));
        self.bindings.retain(|it| {
            keeps(&it.vhost, it.source.is_empty() || it.destination.starts_with("amq.gen-"))
        });
        let unknown = self.queues.iter().map(|it| &it.unknown);
        let unknown = unknown.chain(self.exchanges.iter().map(|it| &it.unknown));
        for field in
            unknown.chain(self.bindings.iter().map(|it| &it.unknown)).flat_map(Unknown::keys)
        {
            *skipped.entry(format!("fields named {field}")).or_default() += 1;
        }
        let lists =
            self.others.iter().filter_map(|(name, it)| Some((name.clone(), it.as_array()?.len())));
        let all = lists.chain(skipped).filter(|(_, count)| *count > 0);
        all.map(|(what, count)| format!("skipped {what}: {count}")).collect()
    }
}

impl QueueEntry {
    /// Some brokers export `undefined`, or the name of their module.
    fn kind(&self) -> Option<&str> {
        let argument = self.arguments.get("x-queue-type").and_then(Value::as_str);
        let kind = argument.filter(|it| *it != "undefined").or(self.kind.as_deref())?;
        Some(kind.trim_start_matches("rabbit_").trim_end_matches("_queue"))
    }

    pub fn spec(&self) -> QueueSpec {
        let spec = QueueSpec::named(&self.name).durable(self.durable.unwrap_or(true));
        let spec = if self.auto_delete { spec.auto_delete() } else { spec };
        let arguments = self.arguments.iter().filter(|(name, _)| *name != b"x-queue-type");
        let spec = arguments.fold(spec, |spec, (name, value)| spec.argument(name, value.clone()));
        self.kind().into_iter().fold(spec, |spec, kind| spec.argument("x-queue-type", kind))
    }
}

impl ExchangeEntry {
    pub fn spec(&self) -> ExchangeSpec {
        let spec =
            ExchangeSpec::of_type(&self.name, &self.kind).durable(self.durable.unwrap_or(true));
        let spec = if self.auto_delete { spec.auto_delete() } else { spec };
        let spec = if self.internal { spec.internal() } else { spec };
        self.arguments.iter().fold(spec, |spec, (name, value)| spec.argument(name, value.clone()))
    }
}

fn check_repeats<T: PartialEq>(
    entries: &[T],
    key: fn(&T) -> (&Option<String>, &String),
) -> Result<()> {
    let mut seen = HashMap::new();
    match entries.iter().find(|it| seen.insert(key(it), *it).is_some_and(|other| other != *it)) {
        Some(entry) => {
            Err(format!("{:?} is listed twice, with other settings", key(entry).1).into())
        }
        None => Ok(()),
    }
}

fn check_entry(entry: &str, names: &[&str], arguments: &Table) -> Result<()> {
    if names.iter().any(|name| name.len() > u8::MAX.into()) {
        return Err(format!("{entry}: a name or key is over 255 bytes").into());
    }
    // Arguments are encoded as headers are.
    let encoded = Message::bytes("").headers(arguments).validate();
    encoded.map_err(|error| format!("{entry}: its arguments: {error}").into())
}

impl BindingEntry {
    pub fn of_queue(exchange: &str, queue: &str, routing_key: String) -> Self {
        let (source, destination, arguments) = (exchange.into(), queue.into(), Table::new());
        Self {
            vhost: None,
            unknown: Unknown::new(),
            source,
            destination,
            destination_type: Kind::Queue,
            routing_key,
            arguments,
        }
    }
}
