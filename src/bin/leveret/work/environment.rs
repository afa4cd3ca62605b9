//! What a command is told of its job, beside the body.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use leveret::Property;
use leveret::jobs::Job;

use crate::plain;
use crate::properties::{self, Field};

/// Past the system's limit no command could start. That is 128 KiB for one variable on Linux, and at
/// least 256 KiB for all.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Variables with their values. `None` removes one, such as that of a worker which started this one.
pub fn of(job: &Job) -> Vec<(OsString, Option<OsString>)> {
    let mut values = vec![
        ("attempt".to_owned(), Some(job.attempt().to_string().into_bytes())),
        ("exchange".into(), Some(job.exchange().as_bytes().into())),
        ("routing_key".into(), Some(job.routing_key().as_bytes().into())),
    ];
    values.extend(Property::ALL.map(|property| {
        let value = properties::get(job.properties(), property).map(|field| match field {
            Field::Text(text) => text.as_bytes().into(),
            Field::Number(number) => number.to_string().into_bytes(),
        });
        (properties::name(property).into(), value)
    }));
    let mut room = MAX_HEADER_BYTES;
    for (name, value) in job.headers().unwrap_or_default().iter() {
        let (name, value) =
            (format!("header_{}", String::from_utf8_lossy(name)), plain::value(value));
        if let Some(rest) = room.checked_sub(variable(&name).len() + value.len()) {
            values.push((name, Some(value.into_bytes())));
            room = rest;
        }
    }
    let inherited = std::env::vars_os().map(|(name, _)| (name, None));
    let inherited = inherited.filter(|it| it.0.as_encoded_bytes().starts_with(b"LEVERET_HEADER_"));
    let without_zeros = |value: Vec<u8>| (!value.contains(&0)).then(|| OsString::from_vec(value));
    let own =
        values.into_iter().map(|(name, it)| (variable(&name).into(), it.and_then(without_zeros)));
    inherited.chain(own).collect()
}

/// A name that every shell can read.
fn variable(name: &str) -> String {
    format!(
        "LEVERET_{}",
        name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase()
    )
}
