//! Shows what the library logs: outages, alarms and failed jobs.

use std::io::{self, Write};

use tracing_subscriber::fmt::format::debug_fn;

use crate::console;

pub fn install() {
    let fields = debug_fn(|out, field, value| match field.name() {
        "message" => write!(out, "{value:?}"),
        "error" | "reason" => write!(out, ": {value:?}"),
        name => write!(out, ", {name} {value:?}"),
    });
    let bare = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    bare.fmt_fields(fields).with_writer(|| Console).init();
}

/// The subscriber writes each event in one call.
struct Console;

impl Write for Console {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        console::say(String::from_utf8_lossy(event).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
