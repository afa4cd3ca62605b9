//! What `consume`, `move` and `revive` share: the flags of a transfer, and its last words.

use std::sync::Arc;
use std::time::SystemTime;

use leveret::transfer::{Outcome, Report, Sink, Transfer};
use leveret::{Delivery, Endpoint, Queue, StreamOffset};

use crate::condition::Condition;
use crate::console;
use crate::context::Context;
use crate::failure::Result;
use crate::progress::Progress;

#[derive(clap::Args)]
#[command(next_help_heading = "Which messages")]
pub struct Selection {
    /// End after this many messages
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Take only waiting messages with this header, property, routing_key, exchange or died_in, or
    /// whose error holds this text; it can be repeated, and all must hold
    #[arg(long = "where", short = 'w', value_name = "NAME=VALUE")]
    pub conditions: Vec<Condition>,
    /// Only say how many of the waiting messages it would take
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which messages")]
pub struct Range {
    /// End when the queue is empty, or where the stream ends now
    #[arg(long)]
    pub drain: bool,
    /// Where to start in a stream: first, last, next, a number, a time such as
    /// 2026-01-31T09:00:00Z, or an age such as 15m
    #[arg(long, value_name = "WHERE", value_parser = offset)]
    pub offset: Option<StreamOffset>,
}

impl Selection {
    /// Whether it looks only at the messages that are waiting.
    pub fn is_scan(&self) -> bool {
        self.dry_run || !self.conditions.is_empty()
    }

    pub fn transfer(&self, queue: Queue, endpoint: &Endpoint) -> Transfer {
        let mut transfer = Transfer::new(queue).prefetch(endpoint.prefetch());
        if endpoint.subscribe_mode {
            transfer = transfer.private();
        }
        if let Some(count) = self.count {
            transfer = transfer.count(count);
        }
        if !self.conditions.is_empty() {
            let conditions = self.conditions.clone();
            transfer =
                transfer.select(move |message| conditions.iter().all(|it| it.holds(message)));
        }
        if self.dry_run { transfer.dry_run() } else { transfer }
    }
}

impl Range {
    pub fn apply(&self, mut transfer: Transfer) -> Transfer {
        if let Some(offset) = self.offset {
            transfer = transfer.offset(offset);
        }
        if self.drain { transfer.drain() } else { transfer }
    }
}

/// One run of a transfer, as the user sees it.
pub struct Run<'a> {
    pub selection: &'a Selection,
    /// Without an end of its own, a signal is its normal end.
    pub has_end: bool,
    pub progress: Arc<Progress>,
}

impl Run<'_> {
    /// Returns a line that says what was done.
    pub async fn complete(
        self,
        transfer: Transfer,
        sink: &mut impl Sink,
        context: &Context,
    ) -> Result<String> {
        let (verb, progress) = (self.progress.verb(), self.progress);
        let transfer = transfer.on_progress(move || progress.advance(1));
        let Report { delivered, skipped, failed, was_stopped, error, .. } =
            transfer.stop_on(context.signals.first()).run(sink).await;
        let would = if self.selection.dry_run { "would be " } else { "" };
        let mut done = format!("{delivered} {would}{verb}");
        if !self.selection.conditions.is_empty() {
            done += &format!(", {skipped} not selected");
        }
        if failed > 1 {
            done += &format!(", {failed} failed");
        }
        match error {
            Some(error) if delivered + failed == 0 => Err(error.into()),
            Some(error) => Err(format!("{error}; {done}, and the rest is still queued").into()),
            None if was_stopped && (self.has_end || self.selection.count.is_some()) => {
                Err(format!("interrupted; {done}").into())
            }
            None => Ok(done),
        }
    }

    pub async fn complete_and_tell(
        self,
        transfer: Transfer,
        sink: &mut impl Sink,
        context: &Context,
    ) -> Result<()> {
        Ok(console::tell(self.complete(transfer, sink, context).await?)?)
    }
}

/// The sink of a dry run, which is given nothing.
pub struct Nowhere;

impl Sink for Nowhere {
    async fn deliver(&mut self, _: &[Delivery], _: &mut Vec<Outcome>) {}
}

fn offset(text: &str) -> Result<StreamOffset, &'static str> {
    let since_age = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    let since = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    Ok(match text {
        "first" => StreamOffset::First,
        "last" => StreamOffset::Last,
        "next" => StreamOffset::Next,
        _ if let Ok(number) = text.parse() => StreamOffset::At(number),
        _ => StreamOffset::Since(
            since(text).or_else(|| since(&format!("{text}T00:00:00"))).or_else(since_age).ok_or(
                "expected first, last, next, a number, a time in UTC such as 2026-01-31T09:00:00Z, \
                 or an age such as 15m",
            )?,
        ),
    })
}
