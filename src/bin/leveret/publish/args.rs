//! The flags of `publish`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

use crate::flags::{PublisherFlags, pair};
use crate::input::{Cut, STANDARD_INPUT};

const EXAMPLES: &str = "\
Examples:
  tail -f app.log | leveret publish --queue logs
  leveret publish --exchange logs --type topic --format json \\
      --routing-key 'app.{{ $json.severity }}' events.json
  leveret publish --queue orders --format json --on-error continue --failed retry.jsonl orders.json
  leveret publish --queue scans --format file --header source=desk --header dpi:=300 *.png
  leveret publish --queue orders --format envelope backup.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The files to read; - is standard input
    #[arg(value_name = "FILE", default_value = STANDARD_INPUT)]
    pub files: Vec<PathBuf>,
    /// What makes a message
    #[arg(long, short, value_enum, default_value_t = InputFormat::Lines)]
    pub format: InputFormat,
    /// Set a header to a text, or with NAME:=JSON to a number, a boolean or any JSON
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = pair)]
    pub headers: Vec<(String, String)>,
    /// Set a property, such as priority or message_id; an empty value removes it
    #[arg(long = "property", short = 'P', value_name = "NAME=VALUE", value_parser = pair)]
    pub properties: Vec<(String, String)>,
    /// Have the broker hold each message back for this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub delay: Option<Duration>,
    /// Put this before the names of the queues that delayed messages wait in, such as shop.
    #[arg(long, value_name = "PREFIX", requires = "delay")]
    pub delay_prefix: Option<String>,
    /// What to do after an item has failed
    #[arg(long, value_enum, value_name = "WHAT", default_value_t = OnError::Stop)]
    pub on_error: OnError,
    /// Keep the failed items in this file, which must be new or empty
    #[arg(long, value_name = "FILE")]
    pub failed: Option<PathBuf>,
    /// How many messages may await their confirms
    #[arg(long, value_name = "N", default_value = "4096")]
    pub in_flight: NonZeroUsize,
    /// The longest line, item or file to read
    #[arg(long, value_name = "BYTES", default_value_t = 128 << 20)]
    pub max_size: u32,
    #[command(flatten)]
    pub declaration: Declaration,
    #[command(flatten)]
    pub endpoint: PublisherFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Declaring the queue, and an exchange that has a --type")]
pub struct Declaration {
    /// Whether they survive a restart of the broker [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    pub durable: Option<bool>,
    /// Have the broker delete them once they have been used and left
    #[arg(long)]
    pub auto_delete: bool,
    /// Where the exchange passes the messages that reach no queue
    #[arg(long, value_name = "EXCHANGE")]
    pub alternate_exchange: Option<String>,
    /// Only check that they exist
    #[arg(long, conflicts_with_all = ["durable", "auto_delete", "alternate_exchange", "new_queue"])]
    pub check_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum InputFormat {
    /// Each line that is not blank
    Lines,
    /// Each item of JSON Lines or of an array; names, keys and values can use {{ $json.field }}
    Json,
    /// Each line that `consume --format envelope` wrote
    Envelope,
    /// Each file, untouched
    File,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OnError {
    Stop,
    Continue,
}

impl InputFormat {
    pub fn cut(self) -> Cut {
        match self {
            Self::Lines => Cut::Lines,
            Self::Json | Self::Envelope => Cut::Json,
            Self::File => Cut::Whole,
        }
    }
}
