//! Text for people: without passwords, and without anything that a terminal would obey.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write, stderr, stdout};

/// Removes the progress that may stand on the current line.
const ERASE: &str = "\r\x1b[K";

/// Tells the user something, on standard error.
pub fn say(text: impl Display) {
    line(&format!("leveret: {text}"));
}

pub fn line(text: &str) {
    show(&format!("{}\n", printable(without_login(text).as_bytes())));
}

/// Writes over the current line of standard error. If that fails, there is nowhere to say so.
pub fn show(text: &str) {
    let erase = if stderr().is_terminal() { ERASE } else { "" };
    stderr().write_all(format!("{erase}{text}").as_bytes()).ok();
}

/// Writes to standard output, where `print!` would panic on a closed pipe.
pub fn print(text: &[u8]) -> io::Result<()> {
    stdout().write_all(text).and_then(|()| stdout().flush())
}

/// Gives a line of a command's result, on standard output.
pub fn tell(text: impl Display) -> io::Result<()> {
    print(format!("{}\n", printable(text.to_string().as_bytes())).as_bytes())
}

/// Escapes control characters as JSON does, so that JSON stays JSON.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' | '\r' | '\t' => text.extend(character.escape_default()),
                _ if is_control(character) => _ = write!(text, "\\u{:04x}", u32::from(character)),
                _ => text.push(character),
            }
        }
        _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// The marks that turn the direction of text count too.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A URL in the wrong place is quoted back as a stray argument or a missing file.
fn without_login(text: &str) -> String {
    let around_login = text.split_once("://").and_then(|(scheme, rest)| {
        let (login, host) = rest.rsplit_once('@')?;
        // Advice on URLs has a space after its scheme, or a comma.
        (!login.starts_with([' ', ','])).then_some((scheme, host))
    });
    around_login.map_or_else(|| text.into(), |(scheme, host)| format!("{scheme}://***@{host}"))
}
