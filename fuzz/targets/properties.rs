//! Tables and properties: any bytes can be read, and a setter changes only what it names.

#![no_main]

#[path = "../../tests/codec/heap.rs"]
mod heap;

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;
use leveret::internals::{EncodedTable, RawTable, raw};
use leveret::{ErrorKind, Message, Properties, Property, Table, Value};

/// This many bytes at the end of the input say which setters to call.
const SCRIPT: usize = 24;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (encoded, script) = input.split_at(input.len().saturating_sub(SCRIPT));
    let peak = heap::peak_during(|| {
        if let Ok(table) = RawTable(encoded).decode() {
            check_table(&table);
        }
        let properties = raw::properties(Bytes::copy_from_slice(encoded));
        check_headers(&properties);
        let edits = Unstructured::new(script).arbitrary_take_rest_iter().unwrap();
        edits
            .flatten()
            .take(4)
            .try_fold(raw::message(Bytes::copy_from_slice(encoded), Bytes::new()), check_edit);
    });
    // A one-byte void decodes to a whole `Value`, and the checks hold several copies.
    assert!(peak <= (64 << 10) + 512 * input.len(), "{peak} bytes were allocated");
});

#[derive(Arbitrary, Clone, Copy)]
enum Edit<'a> {
    Set(u8, u8),
    Remove(u8),
    SetHeader(HeaderName<'a>, i16),
    RemoveHeader(HeaderName<'a>),
}

#[derive(Arbitrary, Clone, Copy)]
enum HeaderName<'a> {
    Present(u8),
    Any(&'a [u8]),
}

impl HeaderName<'_> {
    fn resolve(self, headers: Option<&Table>) -> Vec<u8> {
        match self {
            Self::Any(name) => name.to_vec(),
            Self::Present(index) => headers
                .and_then(|headers| headers.iter().nth(index.into()))
                .map_or(vec![index], |(name, _)| name.to_vec()),
        }
    }
}

fn check_table(table: &Table) {
    assert!(table.iter().is_sorted_by(|(earlier, _), (later, _)| earlier < later));
    match EncodedTable::new("header", table) {
        Ok(encoded) => assert_eq!(encoded.raw().decode().as_ref(), Ok(table)),
        Err(error) => assert!(error.to_string().contains("NaN or infinity"), "{error}"),
    }
}

fn check_headers(properties: &Properties) {
    assert!(format!("{properties:?}").starts_with('{'));
    match properties.headers() {
        Ok(headers) => {
            check_table(&headers);
            for (name, value) in headers.iter() {
                assert_same(properties.header(name).unwrap().as_ref(), Some(value));
            }
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::Malformed),
    }
}

/// Returns the edited message, if it can still be sent.
fn check_edit(message: Message, edit: Edit<'_>) -> Option<Message> {
    let property = |index: u8| Property::ALL[usize::from(index) % Property::ALL.len()];
    let mut values = Property::ALL.map(|property| read(message.properties(), property));
    let mut headers = message.properties().headers().ok();
    let edited = match edit {
        Edit::Set(index, number) => {
            match property(index) {
                Property::Headers => headers = Some(Table::new()),
                other => values[other as usize] = Some(number.to_string().into()),
            }
            set(message, property(index), number)
        }
        Edit::Remove(index) => {
            match property(index) {
                Property::Headers => headers = Some(Table::new()),
                other => values[other as usize] = None,
            }
            message.without(property(index))
        }
        Edit::SetHeader(name, number) => {
            let name = name.resolve(headers.as_ref());
            headers = headers.map(|headers| headers.with(&name, number));
            let edited = message.header(&name, number);
            edited.validate().ok()?;
            assert_eq!(edited.properties().header(&name).unwrap(), Some(Value::I16(number)));
            edited
        }
        Edit::RemoveHeader(name) => {
            let name = name.resolve(headers.as_ref());
            headers.as_mut().map(|headers| headers.remove(&name));
            message.without_header(name)
        }
    };
    if let Err(error) = edited.validate() {
        assert_eq!(error.kind(), ErrorKind::Malformed, "{error}");
        return None;
    }
    assert_eq!(Property::ALL.map(|property| read(edited.properties(), property)), values);
    if headers.is_some() {
        assert_same(edited.properties().headers().ok(), headers);
    }
    Some(edited)
}

/// A property other than the headers, with numbers as text.
fn read(properties: &Properties, property: Property) -> Option<Vec<u8>> {
    let text = match property {
        Property::Headers => None,
        Property::DeliveryMode => return Some(properties.delivery_mode()?.to_string().into()),
        Property::Priority => return Some(properties.priority()?.to_string().into()),
        Property::Timestamp => return Some(properties.timestamp()?.to_string().into()),
        Property::ContentType => properties.content_type(),
        Property::ContentEncoding => properties.content_encoding(),
        Property::CorrelationId => properties.correlation_id(),
        Property::ReplyTo => properties.reply_to(),
        Property::Expiration => properties.expiration(),
        Property::MessageId => properties.message_id(),
        Property::Kind => properties.kind(),
        Property::UserId => properties.user_id(),
        Property::AppId => properties.app_id(),
        Property::ClusterId => properties.cluster_id(),
    };
    text.map(|text| text.as_bytes().to_vec())
}

fn set(message: Message, property: Property, number: u8) -> Message {
    let text = number.to_string();
    match property {
        Property::Headers => message.headers(&Table::new()),
        Property::DeliveryMode => message.delivery_mode(number),
        Property::Priority => message.priority(number),
        Property::Timestamp => message.timestamp(number.into()),
        Property::ContentType => message.content_type(text),
        Property::ContentEncoding => message.content_encoding(text),
        Property::CorrelationId => message.correlation_id(text),
        Property::ReplyTo => message.reply_to(text),
        Property::Expiration => message.expiration(text),
        Property::MessageId => message.message_id(text),
        Property::Kind => message.kind(text),
        Property::UserId => message.user_id(text),
        Property::AppId => message.app_id(text),
        Property::ClusterId => message.cluster_id(text),
    }
}

/// NaN is unequal to itself, but prints the same.
fn assert_same<T: PartialEq + std::fmt::Debug>(actual: T, expected: T) {
    if actual != expected {
        assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
    }
}
