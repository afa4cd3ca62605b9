//! Changing the white space of valid JSON. Parsing it would change numbers, escapes and key order.

/// Deeper levels are not indented further, or a run of brackets would grow with its square.
const MAX_INDENT: usize = 32;

pub fn compact(json: &str) -> String {
    tokens(json).collect()
}

pub fn indent(json: &str) -> String {
    let (mut out, mut depth, mut before) = (String::new(), 0, "");
    for token in tokens(json) {
        let (has_opened, closes) = (matches!(before, "[" | "{"), matches!(token, "]" | "}"));
        depth = depth + usize::from(has_opened) - usize::from(closes);
        if has_opened != closes || before == "," {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT)));
        } else if before == ":" {
            out.push(' ');
        }
        out += token;
        before = token;
    }
    out
}

/// Each string, and each other character that is not white space.
fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        json = json.trim_ascii_start();
        let mut length = json.chars().next()?.len_utf8();
        if json.starts_with('"') {
            let mut string =
                serde_json::Deserializer::from_str(json).into_iter::<serde::de::IgnoredAny>();
            string.next()?.ok()?;
            length = string.byte_offset();
        }
        let token;
        (token, json) = json.split_at(length);
        Some(token)
    })
}
