//! Text that names the fields of a JSON item, such as `app.{{ $json.severity }}`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_till1};
use nom::character::complete::{char, multispace0, usize};
use nom::combinator::consumed;
use nom::multi::many0;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};
use serde_json::value::RawValue;

use super::args::InputFormat;
use crate::failure::{Failure, Result};

pub struct Template {
    /// Each field, with the text before it.
    fields: Vec<(String, FieldPath)>,
    tail: String,
}

struct FieldPath {
    written: String,
    path: Vec<Step>,
}

enum Step {
    Key(String),
    Index(usize),
}

impl Template {
    pub fn parse(text: &str, format: InputFormat) -> Result<Self> {
        let (mut fields, mut rest) = (Vec::new(), text);
        while let Some((before, inside)) = rest.split_once("{{") {
            let (after, field) = match (field(inside), format) {
                (Ok(parsed), InputFormat::Json) => parsed,
                (Ok(_), _) => return Err(Failure::usage(format!("{text} needs --format json"))),
                (Err(_), InputFormat::Json) => {
                    let advice =
                        "write a field as {{ $json.name }}, in single quotes for the shell";
                    return Err(Failure::usage(format!("{text} is not a template; {advice}")));
                }
                (Err(_), _) => break,
            };
            fields.push((before.into(), field));
            rest = after;
        }
        Ok(Self { fields, tail: rest.into() })
    }

    /// The text, if it is the same for every item.
    pub fn constant(&self) -> Option<&str> {
        self.fields.is_empty().then_some(&self.tail)
    }

    pub fn render(&self, item: &[u8]) -> Result<Cow<'_, str>> {
        if let Some(text) = self.constant() {
            return Ok(text.into());
        }
        let mut text = String::new();
        for (before, field) in &self.fields {
            text += before;
            text += &field.read(item)?;
        }
        Ok((text + &self.tail).into())
    }

    /// Puts in each field as the JSON that it is, whatever its type.
    pub fn render_json(&self, item: &[u8]) -> Result<String> {
        let mut json = String::new();
        for (before, field) in &self.fields {
            json += before;
            json += &String::from_utf8_lossy(field.find(item)?);
        }
        Ok(json + &self.tail)
    }
}

impl FieldPath {
    /// A number keeps the very digits that the item has.
    fn read<'a>(&self, item: &'a [u8]) -> Result<Cow<'a, str>> {
        let unfit = |what| Err(format!("{} is {what}", self.written).into());
        match self.find(item)? {
            b"null" => unfit("null"),
            [b'{' | b'[', ..] => unfit("not a string, a number or a boolean"),
            string @ [b'"', ..] => Ok(serde_json::from_slice::<String>(string)?.into()),
            scalar => Ok(String::from_utf8_lossy(scalar)),
        }
    }

    fn find<'a>(&self, item: &'a [u8]) -> Result<&'a [u8]> {
        let found = self.path.iter().try_fold(item, |json, step| step.descend(json));
        found.map(<[u8]>::trim_ascii).ok_or_else(|| format!("{} is missing", self.written).into())
    }
}

impl Step {
    fn descend<'a>(&self, json: &'a [u8]) -> Option<&'a [u8]> {
        let value: &RawValue = match self {
            Self::Key(key) => serde_json::from_slice::<BTreeMap<String, _>>(json).ok()?.remove(key),
            Self::Index(index) => serde_json::from_slice::<Vec<_>>(json).ok()?.get(*index).copied(),
        }?;
        Some(value.get().as_bytes())
    }
}

/// What follows `{{`.
fn field(input: &str) -> IResult<&str, FieldPath> {
    let bare = preceded(char('.'), take_till1(|c: char| ".[}".contains(c) || c.is_whitespace()));
    let quoted = |quote| delimited(char(quote), take_till(move |c| c == quote), char(quote));
    let key = |key: &str| Step::Key(key.into());
    let subscript = alt((usize.map(Step::Index), quoted('"').map(key), quoted('\'').map(key)));
    let step = alt((bare.map(key), delimited(char('['), subscript, char(']'))));
    delimited(multispace0, consumed(preceded(tag("$json"), many0(step))), (multispace0, tag("}}")))
        .map(|(written, path): (&str, _)| FieldPath { written: written.into(), path })
        .parse(input)
}
