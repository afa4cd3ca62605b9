//! An exchange, and which of its bindings a message matches.

use super::letter::Letter;
use super::refusal::{Refusable, Refusal, refuse};
use crate::wire::{Table, Value};

pub const ALTERNATE: &str = "alternate-exchange";

#[derive(Debug)]
pub struct Exchange {
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub alternate: Option<String>,
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub destination: Destination,
    pub key: Vec<u8>,
    pub arguments: Table,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

impl Exchange {
    pub fn durable(kind: &str) -> Self {
        let (kind, bindings) = (kind.into(), Vec::new());
        Self { kind, durable: true, auto_delete: false, internal: false, alternate: None, bindings }
    }

    pub fn check_kind(&self) -> Refusable {
        match self.kind.as_str() {
            "direct" | "fanout" | "topic" | "headers" => Ok(()),
            other => Err(Refusal::lacking(format!("the exchange type '{other}'"))),
        }
    }

    pub fn bind(&mut self, binding: Binding) -> Refusable {
        let modes = ["all", "any", "all-with-x", "any-with-x"].map(Value::from);
        let mode = binding.arguments.get("x-match");
        if self.kind == "headers" && mode.is_some_and(|mode| !modes.contains(mode)) {
            return refuse(406, "Invalid x-match field value");
        }
        if !self.bindings.contains(&binding) {
            self.bindings.push(binding);
        }
        Ok(())
    }

    pub fn destinations(&self, letter: &Letter) -> Vec<Destination> {
        let matches = |binding: &&Binding| match self.kind.as_str() {
            "direct" => letter.all_keys().any(|key| key == binding.key),
            "topic" => {
                letter.all_keys().any(|key| topic_matches(&words(&binding.key), &words(key)))
            }
            "headers" => headers_match(&binding.arguments, letter),
            _ => true,
        };
        let matched: Vec<_> = self.bindings.iter().filter(matches).collect();
        match &self.alternate {
            Some(alternate) if matched.is_empty() => vec![Destination::Exchange(alternate.clone())],
            _ => matched.into_iter().map(|binding| binding.destination.clone()).collect(),
        }
    }
}

/// The empty key has no words.
fn words(key: &[u8]) -> Vec<&[u8]> {
    key.split(|byte| *byte == b'.').filter(|_| !key.is_empty()).collect()
}

fn topic_matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
    // Whether the pattern so far matches the key's first n words.
    let mut reached = vec![false; key.len() + 1];
    reached[0] = true;
    for &word in pattern {
        if word == b"#" {
            (0..key.len()).for_each(|n| reached[n + 1] |= reached[n]);
        } else {
            (0..key.len())
                .rev()
                .for_each(|n| reached[n + 1] = reached[n] && (word == b"*" || word == key[n]));
            reached[0] = false;
        }
    }
    reached[key.len()]
}

fn headers_match(arguments: &Table, letter: &Letter) -> bool {
    let mode = arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
    let counts =
        |name: &[u8]| name != b"x-match" && (mode.ends_with("-x") || !name.starts_with(b"x-"));
    let mut outcomes = arguments.iter().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
        letter.message.properties().header(name).ok().flatten().is_some_and(|found| {
            let same_number = wanted.as_i64().is_some() && wanted.as_i64() == found.as_i64();
            let same_bytes = wanted.as_bytes().is_some() && wanted.as_bytes() == found.as_bytes();
            *wanted == Value::Void || *wanted == found || same_number || same_bytes
        })
    });
    if mode.starts_with("any") { outcomes.any(|holds| holds) } else { outcomes.all(|holds| holds) }
}
