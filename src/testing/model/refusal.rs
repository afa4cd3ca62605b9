//! The errors with which the broker closes a channel or a connection, in RabbitMQ's words.

use std::fmt::Display;

use crate::wire::ShortStr;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: u16,
    pub text: String,
}

pub type Refusable<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn new(code: u16, text: impl Display) -> Self {
        let name = match code {
            320 => "CONNECTION_FORCED",
            403 => "ACCESS_REFUSED",
            404 => "NOT_FOUND",
            405 => "RESOURCE_LOCKED",
            406 => "PRECONDITION_FAILED",
            501 => "FRAME_ERROR",
            504 => "CHANNEL_ERROR",
            505 => "UNEXPECTED_FRAME",
            530 => "NOT_ALLOWED",
            540 => "NOT_IMPLEMENTED",
            _ => "COMMAND_INVALID",
        };
        Self { code, text: format!("{name} - {text}") }
    }

    /// For what RabbitMQ has and the model has not.
    pub fn lacking(feature: impl Display) -> Self {
        Self::new(406, format!("leveret::testing::Broker lacks {feature}"))
    }

    pub fn missing(kind: &str, name: &str) -> Self {
        Self::new(404, format!("no {}", resource(kind, name)))
    }

    pub fn ends_connection(&self) -> bool {
        !(403..=406).contains(&self.code)
    }
}

pub fn refuse<T>(code: u16, text: impl Display) -> Refusable<T> {
    Err(Refusal::new(code, text))
}

pub fn resource(kind: &str, name: &str) -> String {
    format!("{kind} '{name}' in vhost '/'")
}

/// Fails unless a declare repeats the setting that `resource` has.
pub fn check_same(
    resource: &str,
    setting: &str,
    received: Option<impl Display>,
    current: Option<impl Display>,
) -> Refusable {
    let received = received.map_or("none".into(), |value| format!("'{value}'"));
    let current = current.map_or("none".into(), |value| format!("'{value}'"));
    if received == current {
        return Ok(());
    }
    refuse(
        406,
        format!(
            "inequivalent arg '{setting}' for {resource}: received {received} but current is {current}"
        ),
    )
}

/// Cuts `text` to fit.
pub fn short(text: &(impl AsRef<[u8]> + ?Sized)) -> ShortStr<'_> {
    let text = text.as_ref();
    ShortStr::new("text", &text[..text.len().min(255)]).unwrap_or_default()
}
