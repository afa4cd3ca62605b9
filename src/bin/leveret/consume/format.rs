//! From a message to the bytes that stand for it.

use leveret::Delivery;

use super::pretty;
use crate::failure::Result;
use crate::{console, envelope};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    /// The body, on a line
    Lines,
    /// The body, properties and headers, as a line of JSON that `publish` can restore
    Envelope,
    /// The whole message, for people
    Pretty,
    /// The body's bytes, and nothing else
    Raw,
}

impl OutputFormat {
    pub fn append(self, message: &Delivery, is_terminal: bool, out: &mut Vec<u8>) -> Result<()> {
        let (start, body) = (out.len(), message.body());
        match self {
            Self::Lines if !is_terminal && memchr::memchr2(b'\r', b'\n', body).is_some() => {
                let hint = "use --format envelope, pretty or raw";
                return Err(format!("a body holds a line break; {hint}").into());
            }
            Self::Lines | Self::Raw => out.extend_from_slice(body),
            Self::Envelope => {
                envelope::write_delivery(out, message).inspect_err(|_| out.truncate(start))?
            }
            Self::Pretty => out.extend_from_slice(pretty::show(message).as_bytes()),
        }
        if is_terminal && self != Self::Pretty {
            let shown = console::printable(&out.split_off(start));
            out.extend_from_slice(shown.as_bytes());
        }
        if self != Self::Raw {
            out.push(b'\n');
        }
        Ok(())
    }
}
