//! `--format pretty`.

use std::io::{self, Read};

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use leveret::transfer::Death;
use leveret::{Delivery, Property};
use serde::de::IgnoredAny;

use crate::console::printable;
use crate::properties::{self, Field};
use crate::{json_layout, plain};

/// A few bytes can unpack to gigabytes.
const MAX_UNPACKED: usize = 4 << 20;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const HEX_ROW: usize = 16;

/// The body is indented, so that nothing in it can pass for a field or for another message.
pub fn show(message: &Delivery) -> String {
    let mut out = String::new();
    let mut field = |name: &str, value: &[u8]| {
        out += format!("{}: {}", printable(name.as_bytes()), printable(value)).trim_end();
        out.push('\n');
    };
    field("exchange", message.exchange().as_bytes());
    field("routing_key", message.routing_key().as_bytes());
    if let Some(Death { queue, reason, time, .. }) = Death::of(message) {
        let when = time.map(|time| format!(" at {}", plain::time(time))).unwrap_or_default();
        field("died", format!("in {queue}{when}: {reason}").as_bytes());
    }
    for property in Property::ALL {
        let name = properties::name(property);
        match properties::get(message.properties(), property) {
            Some(Field::Text(text)) => field(name, text.as_bytes()),
            Some(Field::Number(seconds)) if property == Property::Timestamp => {
                field(name, plain::timestamp(seconds).as_bytes());
            }
            Some(Field::Number(number)) => field(name, number.to_string().as_bytes()),
            None => {}
        }
    }
    match message.headers() {
        Ok(headers) if headers.is_empty() => {}
        Ok(headers) => {
            field("headers", b"");
            for (name, value) in headers.iter() {
                field(&format!("  {}", plain::text(name)), plain::value(value).as_bytes());
            }
        }
        Err(error) => field("headers", error.to_string().as_bytes()),
    }
    let (size, unpacked) = (message.body().len(), unpack(message));
    let (note, body) = match &unpacked {
        None => (String::new(), message.body()),
        Some(Ok(body)) => (format!(", {} unpacked", body.len()), &body[..]),
        Some(Err(error)) => (format!(", not unpacked: {error}"), message.body()),
    };
    field("body", format!("{size} bytes{note}").as_bytes());
    for line in readable(body).lines() {
        out.extend(["  ", &printable(line.as_bytes()), "\n"]);
    }
    out
}

/// `None` if the body is not compressed.
fn unpack(message: &Delivery) -> Option<io::Result<Vec<u8>>> {
    let (encoding, body) = (message.properties().content_encoding(), message.body());
    match &*encoding.map(|it| it.to_string().to_ascii_lowercase()).unwrap_or_default() {
        // The name means zlib's format, but .NET gives it to the bare stream.
        "deflate" => Some(
            read(ZlibDecoder::new(body))
                .or_else(|error| read(DeflateDecoder::new(body)).map_err(|_| error)),
        ),
        name if name.contains("gzip") || body.starts_with(GZIP_MAGIC) => {
            Some(read(MultiGzDecoder::new(body)))
        }
        _ => None,
    }
}

fn read(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    if decoder.take(MAX_UNPACKED as u64 + 1).read_to_end(&mut body)? > MAX_UNPACKED {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_UNPACKED >> 20)));
    }
    Ok(body)
}

fn readable(body: &[u8]) -> String {
    let Some(text) = str::from_utf8(body).ok().filter(|text| !text.contains('\0')) else {
        return body.chunks(HEX_ROW).enumerate().map(hex_row).collect();
    };
    let json = text.trim_start_matches('\u{feff}');
    let is_json = serde_json::from_str::<IgnoredAny>(json).is_ok();
    if is_json { json_layout::indent(json) } else { text.into() }
}

fn hex_row((row, bytes): (usize, &[u8])) -> String {
    let digits = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(" ");
    let shown = |byte: &u8| if matches!(byte, b' '..=b'~') { char::from(*byte) } else { '.' };
    let text = String::from_iter(bytes.iter().map(shown));
    format!("{:08x}  {digits:width$} {text}\n", row * HEX_ROW, width = 3 * HEX_ROW)
}
