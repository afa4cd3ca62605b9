//! From an item of the input to a message.

use std::path::PathBuf;

use bytes::Bytes;
use leveret::{Message, Property, Table, Value};
use serde::de::IgnoredAny;

use super::args::{Args, InputFormat};
use super::template::Template;
use crate::failure::{Failure, Result};
use crate::input::Item;
use crate::{envelope, properties};

pub struct Composer<'a> {
    format: InputFormat,
    files: &'a [PathBuf],
    /// A line or a JSON item starts as this, which has the settings that are the same for all.
    blank: Message,
    settings: Vec<Setting>,
    /// Lines need not be UTF-8 if the user says what they are.
    has_content_type: bool,
}

/// One `--header` or `--property`.
struct Setting {
    part: Part,
    value: Template,
}

enum Part {
    Header(String),
    /// A header whose value is given as JSON.
    TypedHeader(String),
    Property(Property),
}

impl<'a> Composer<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let Args { format, ref files, .. } = *args;
        let mut settings = Vec::new();
        for (name, value) in &args.headers {
            let typed = name.strip_suffix(':').map(|name| Part::TypedHeader(name.into()));
            let part = typed.unwrap_or_else(|| Part::Header(name.clone()));
            settings.push(Setting { part, value: Template::parse(value, format)? });
        }
        for (name, value) in &args.properties {
            let part = Part::Property(properties::named(&name.replace('-', "_"))?);
            settings.push(Setting { part, value: Template::parse(value, format)? });
        }
        let has_content_type =
            settings.iter().any(|it| matches!(it.part, Part::Property(Property::ContentType)));

        let blank = if format == InputFormat::Json { Message::json("") } else { Message::text("") };
        let mut constants = settings.iter().filter(|it| it.value.constant().is_some());
        let blank = constants.try_fold(blank, |blank, it| it.apply(blank, b""))?;
        // A bad flag is found before any input is read.
        blank.validate()?;
        if matches!(format, InputFormat::Lines | InputFormat::Json) {
            settings.retain(|it| it.value.constant().is_none());
        }
        Ok(Self { format, files, blank, settings, has_content_type })
    }

    /// The message, and the routing key that an envelope remembers.
    pub fn compose(&self, item: &Item) -> Result<(Message, Option<Vec<u8>>)> {
        let filled = |body: Bytes| (self.blank.clone().with_body(body), None);
        let (message, key) = match self.format {
            InputFormat::Lines if self.has_content_type => filled(item.bytes.clone()),
            InputFormat::Lines => text(&item.bytes).map(|_| filled(item.bytes.clone()))?,
            InputFormat::Json => {
                let json = text(&item.bytes)?.trim_ascii();
                let not_json = |error| format!("not JSON: {}", Failure::from(error));
                serde_json::from_str::<IgnoredAny>(json).map_err(not_json)?;
                filled(item.bytes.slice_ref(json.as_bytes()))
            }
            InputFormat::Envelope => envelope::read(text(&item.bytes)?)?,
            InputFormat::File => {
                let kind =
                    mime_guess::from_path(&self.files[item.place.file]).first_or_octet_stream();
                (Message::bytes(item.bytes.clone()).content_type(kind.as_ref()), None)
            }
        };
        let set = |message, setting: &Setting| setting.apply(message, &item.bytes);
        Ok((self.settings.iter().try_fold(message, set)?, key))
    }
}

impl Setting {
    fn apply(&self, message: Message, item: &[u8]) -> Result<Message> {
        let value = match self.part {
            Part::TypedHeader(_) => self.value.render_json(item)?.into(),
            _ => self.value.render(item)?,
        };
        match (&self.part, &*value) {
            (Part::TypedHeader(name), json) => Ok(message.header(name, typed_header(name, json)?)),
            (Part::Header(name), value) => Ok(message.header(name, value)),
            (Part::Property(property), "") => Ok(message.without(*property)),
            (Part::Property(property), value) => {
                properties::set(message, *property, value.as_bytes())
            }
        }
    }
}

fn typed_header(name: &str, json: &str) -> Result<Value> {
    let table = serde_json::from_str::<serde_json::Value>(json)
        .and_then(|value| serde_json::from_value::<Table>(serde_json::json!({ name: value })));
    let wrong = |error| format!("{name}:= needs JSON, such as 5 or true: {}", Failure::from(error));
    Ok(table.map_err(wrong)?.remove(name).unwrap_or(Value::Void))
}

/// UTF-16 without a byte-order mark passes for UTF-8, but for its zeros.
fn text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok().filter(|_| !bytes.contains(&0));
    text.ok_or_else(|| "not UTF-8 text; convert its encoding, or use --format file".into())
}
