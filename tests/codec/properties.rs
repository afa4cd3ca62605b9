//! The 14 properties, through a message's setters and accessors.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret::internals::{EncodedTable, raw};
use leveret::{ErrorKind, Message, Properties, Property, ShortStr, Table, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{
    check, received, received_with_headers, seeded, short_bytes, sized, table, value,
};

type Setter = fn(Message, Vec<u8>) -> Message;
type Accessor = fn(&Properties) -> Option<ShortStr<'_>>;

/// The properties that hold any short string.
pub const TEXTS: [(Property, &str, Setter, Accessor); 9] = [
    (Property::ContentType, "content_type", Message::content_type, Properties::content_type),
    (
        Property::ContentEncoding,
        "content_encoding",
        Message::content_encoding,
        Properties::content_encoding,
    ),
    (
        Property::CorrelationId,
        "correlation_id",
        Message::correlation_id,
        Properties::correlation_id,
    ),
    (Property::ReplyTo, "reply_to", Message::reply_to, Properties::reply_to),
    (Property::MessageId, "message_id", Message::message_id, Properties::message_id),
    (Property::Kind, "kind", Message::kind, Properties::kind),
    (Property::UserId, "user_id", Message::user_id, Properties::user_id),
    (Property::AppId, "app_id", Message::app_id, Properties::app_id),
    (Property::ClusterId, "cluster_id", Message::cluster_id, Properties::cluster_id),
];

#[derive(Clone, Debug)]
enum Edit {
    Text(usize, Vec<u8>),
    DeliveryMode(u8),
    Priority(u8),
    Timestamp(u64),
    Expiration(u32),
    Header(Vec<u8>, Value),
    Headers(Table),
    WithoutHeader(Vec<u8>),
    Without(Property),
}

fn edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        9 => (0..TEXTS.len(), short_bytes()).prop_map(|(index, text)| Edit::Text(index, text)),
        1 => (1..=2u8).prop_map(Edit::DeliveryMode),
        1 => any::<u8>().prop_map(Edit::Priority),
        1 => any::<u64>().prop_map(Edit::Timestamp),
        1 => any::<u32>().prop_map(Edit::Expiration),
        5 => (short_bytes(), value()).prop_map(|(name, value)| Edit::Header(name, value)),
        1 => table().prop_map(Edit::Headers),
        2 => short_bytes().prop_map(Edit::WithoutHeader),
        3 => select(&Property::ALL[..]).prop_map(Edit::Without),
    ]
}

#[derive(Default)]
struct Model {
    /// By place in wire order.
    texts: BTreeMap<usize, Vec<u8>>,
    headers: Option<Table>,
    delivery_mode: Option<u8>,
    priority: Option<u8>,
    timestamp: Option<u64>,
}

impl Model {
    /// Makes the edit both here and on `message`.
    fn apply(&mut self, edit: Edit, message: Message) -> Message {
        match edit {
            Edit::Text(index, text) => {
                let (property, _, set, _) = TEXTS[index];
                self.texts.insert(property as usize, text.clone());
                set(message, text)
            }
            Edit::DeliveryMode(mode) => message.delivery_mode(*self.delivery_mode.insert(mode)),
            Edit::Priority(priority) => message.priority(*self.priority.insert(priority)),
            Edit::Timestamp(seconds) => message.timestamp(*self.timestamp.insert(seconds)),
            Edit::Expiration(millis) => {
                self.texts.insert(Property::Expiration as usize, millis.to_string().into());
                message.expires_in(Duration::from_millis(millis.into()))
            }
            Edit::Header(name, value) => {
                self.headers.get_or_insert_default().insert(&name, value.clone());
                message.header(name, value)
            }
            Edit::Headers(headers) => message.headers(self.headers.insert(headers)),
            Edit::WithoutHeader(name) => {
                self.headers.as_mut().map(|headers| headers.remove(&name));
                message.without_header(name)
            }
            Edit::Without(property) => {
                match property {
                    Property::Headers => self.headers = None,
                    Property::DeliveryMode => self.delivery_mode = None,
                    Property::Priority => self.priority = None,
                    Property::Timestamp => self.timestamp = None,
                    text => _ = self.texts.remove(&(text as usize)),
                }
                message.without(property)
            }
        }
    }

    fn assert_read_from(&self, properties: &Properties) {
        let accessors = TEXTS.map(|(property, _, _, read)| (property, read));
        let expiration: (_, Accessor) = (Property::Expiration, Properties::expiration);
        for (property, read) in accessors.into_iter().chain([expiration]) {
            let expected = self.texts.get(&(property as usize)).map(Vec::as_slice);
            assert_eq!(read(properties).map(ShortStr::as_bytes), expected, "{property:?}");
        }
        assert_eq!(properties.delivery_mode(), self.delivery_mode);
        assert_eq!(properties.priority(), self.priority);
        assert_eq!(properties.timestamp(), self.timestamp);
        assert_eq!(properties.has(Property::Headers), self.headers.is_some());
        assert_eq!(properties.headers().unwrap(), self.headers.clone().unwrap_or_default());
    }

    /// The wire form, with the headers in the order of their names.
    fn encode(&self) -> Vec<u8> {
        let (mut flags, mut values) = (0u16, Vec::new());
        for place in 0..14 {
            let value = match place {
                2 => self
                    .headers
                    .as_ref()
                    .map(|headers| sized(EncodedTable::new("header", headers).unwrap().raw().0)),
                3 => self.delivery_mode.map(|mode| vec![mode]),
                4 => self.priority.map(|priority| vec![priority]),
                9 => self.timestamp.map(|seconds| seconds.to_be_bytes().into()),
                _ => self.texts.get(&place).map(|text| [&[text.len() as u8], &text[..]].concat()),
            };
            flags |= u16::from(value.is_some()) << (15 - place);
            values.extend(value.unwrap_or_default());
        }
        [&flags.to_be_bytes(), &values[..]].concat()
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn setters_in_any_order_give_what_was_last_set(edits in vec(edit(), 1..40)) {
        let (mut model, mut message) = (Model::default(), received(b"\0\0"));
        for edit in edits {
            message = model.apply(edit, message);
            model.assert_read_from(message.properties());
        }
        check(&message).unwrap();
        let expected = model.encode();
        prop_assert_eq!(raw::encoded(message.properties()).len(), expected.len());
        if let Some(headers) = &model.headers {
            message = message.headers(headers);
        }
        prop_assert_eq!(raw::encoded(message.properties()), expected);
    }
}

#[test]
fn a_new_message_is_persistent_and_typed_by_how_it_was_made() {
    let messages = [
        (Message::from("text"), Some("text/plain")),
        (Message::json("{}"), Some("application/json")),
        (Message::from(b"bytes"), None),
    ];
    for (message, content_type) in messages {
        let properties = message.properties();
        assert_eq!(properties.content_type().map(|text| text.to_str().unwrap()), content_type);
        assert!(properties.is_persistent());
        assert_eq!(message.transient().properties().delivery_mode(), Some(1));
    }
}

#[test]
fn editing_a_clone_leaves_the_original_alone() {
    let original = Message::text("hi").header("a", 1);
    let edited = original.clone().header("a", 2);
    assert_eq!(original.properties().header("a").unwrap(), Some(1.into()));
    assert_eq!(edited.properties().header("a").unwrap(), Some(2.into()));
}

#[test]
fn an_expiration_is_rounded_up_to_a_millisecond() {
    let message = Message::text("hi").expires_in(Duration::from_nanos(1));
    assert_eq!(message.properties().expiration().unwrap(), "1");
}

#[test]
fn text_that_is_not_utf8_fails_only_when_asked_for_as_text() {
    let message = received(b"\x04\x00\x02a\xff");
    let id = message.properties().correlation_id().unwrap();
    assert_eq!((id.as_bytes(), id.to_string().as_str()), (&b"a\xff"[..], "a\u{fffd}"));
    assert_eq!(id.to_str().unwrap_err().kind(), ErrorKind::Malformed);
}

#[test]
fn an_unreadable_header_fails_only_its_own_accessor() {
    let message = received_with_headers(b"\x01aA\0\0\0\x01?\x01bt\x01");
    let properties = message.properties();
    assert_eq!(properties.header("a").unwrap_err().kind(), ErrorKind::Malformed);
    assert_eq!(properties.headers().unwrap_err().kind(), ErrorKind::Malformed);
    assert_eq!(properties.header("b").unwrap(), Some(true.into()));
    assert_eq!(properties.priority(), Some(7));
}

#[test]
fn setting_one_header_keeps_the_bytes_of_the_others() {
    let foreign: &[u8] = b"\x01zL\0\0\0\0\0\0\0\x01\x01\xfft\x07";
    let edited = received_with_headers(foreign).header("a", Value::Void);
    let expected = received_with_headers(&[foreign, b"\x01aV"].concat());
    assert_eq!(raw::encoded(edited.properties()), raw::encoded(expected.properties()));
}

#[test]
fn removing_a_header_removes_its_duplicates_too() {
    let message = received_with_headers(b"\x01at\x01\x01bV\x01at\x00").without_header("a");
    assert_eq!(message.properties().headers().unwrap(), Table::new().with("b", Value::Void));
    assert_eq!(message.properties().priority(), Some(7));
}

#[test]
fn properties_that_are_cut_short_give_what_is_whole_and_take_no_edit_behind_the_cut() {
    let whole = Message::text("").header("a", 1).app_id("app");
    let encoded = raw::encoded(whole.properties());
    for length in 0..encoded.len() {
        let message = received(&encoded[..length]);
        assert_eq!(message.properties().content_type().is_some(), length >= 13);
        assert_eq!(message.properties().app_id(), None);
        assert_eq!(check(&message.cluster_id("c")).unwrap_err().kind(), ErrorKind::Malformed);
    }
}
