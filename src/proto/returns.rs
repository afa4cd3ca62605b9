//! Pairs a returned message with its publish. `basic.return` carries no sequence number.

use super::assembly::Content;
use crate::wire::method::BasicPublish;
use crate::wire::{Message, Method, Properties, Property, Table};

/// Properties that the broker may rewrite. None of them takes part in routing.
const REWRITTEN: [Property; 2] = [Property::ReplyTo, Property::Timestamp];

/// Headers that the broker strips, or that its interceptors add.
const REWRITTEN_HEADERS: [&str; 3] = ["BCC", "timestamp_in_ms", "x-routed-by"];

/// Picks the publish that was `returned` from those in flight, which come oldest first.
///
/// If none has the same properties, the oldest with the same route and body is taken: leaving the
/// return unpaired would report a lost message as delivered.
pub fn pair<'a, Id: Copy>(
    returned: &Content,
    in_flight: impl Iterator<Item = (Id, &'a [u8], &'a Message)>,
) -> Option<Id> {
    let (exchange, routing_key) = returned.route();
    let route = BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
    let mut alike = in_flight
        .filter(|(_, method, message)| {
            Method::parse(method) == Ok(Method::BasicPublish(route))
                && *message.body() == returned.body
        })
        .peekable();
    let oldest = alike.peek()?.0;
    let same = alike.find(|(_, _, message)| agree(message.properties(), &returned.properties));
    Some(same.map_or(oldest, |(id, ..)| id))
}

/// From 3.13 the broker encodes headers anew, so where the bytes differ they are decoded.
fn agree(sent: &Properties, returned: &Properties) -> bool {
    let agrees = |property| match property {
        Property::Headers => own_headers(sent) == own_headers(returned),
        _ => REWRITTEN.contains(&property) || sent.get(property) == returned.get(property),
    };
    sent.encoded() == returned.encoded() || Property::ALL.into_iter().all(agrees)
}

fn own_headers(properties: &Properties) -> Option<Table> {
    let mut headers = properties.headers().ok()?;
    for name in REWRITTEN_HEADERS {
        headers.remove(name);
    }
    Some(headers)
}
