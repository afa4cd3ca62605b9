//! Headers and properties as plain text, without their types.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leveret::Value;

/// The first second of the year 10000, which RFC 3339 cannot write.
const END_OF_DATES: Duration = Duration::from_secs(253_402_300_800);

pub fn value(value: &Value) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::Void => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        Value::Decimal { scale, value } => decimal(*value, usize::from(*scale)),
        Value::Timestamp(seconds) => timestamp(*seconds),
        Value::Text(bytes) | Value::Bytes(bytes) => text(bytes),
        Value::Array(items) => format!("[{}]", list(items.iter().map(self::value).collect())),
        Value::Table(table) => {
            let entry = |(name, it)| format!("{}: {}", text(name), self::value(it));
            format!("{{{}}}", list(table.iter().map(entry).collect()))
        }
        integer => integer.as_i64().unwrap_or_default().to_string(),
    }
}

/// A byte that is not UTF-8 becomes `\xff`.
pub fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
}

/// Some producers write milliseconds, which stay a number.
pub fn timestamp(seconds: u64) -> String {
    match Duration::from_secs(seconds) {
        elapsed if elapsed < END_OF_DATES => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + elapsed).to_string()
        }
        _ => seconds.to_string(),
    }
}

pub fn time(time: SystemTime) -> String {
    timestamp(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}

fn decimal(value: u32, scale: usize) -> String {
    let mut digits = format!("{value:0width$}", width = scale + 1);
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    digits
}
