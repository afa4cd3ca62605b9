//! Telling which publish has come back. `basic.return` carries no sequence number.

use super::slots::Publish;
use crate::error::{Error, ErrorKind};
use crate::proto::channel::{Content, quote};
use crate::proto::rabbitmq::REWRITTEN_HEADERS;
use crate::wire::method::{BasicPublish, BasicReturn};
use crate::wire::{Method, Properties, Property, Table};

/// Properties that the broker may rewrite. None of them takes part in routing.
const REWRITTEN: [Property; 2] = [Property::ReplyTo, Property::Timestamp];

/// A return, until it is charged to a publish that the broker has acked.
pub struct Return {
    pub error: Error,
    /// False if no publish had its properties, so that only its route and body tell anything.
    has_known_properties: bool,
}

impl Return {
    /// Picks the oldest of `publishes` that could be the one that has come back.
    ///
    /// If none has the same properties, one with the same route and body is taken: leaving the
    /// return unpaired would report a lost message as delivered.
    pub fn pair<'a, Id: Copy>(
        returned: &Content,
        publishes: impl Iterator<Item = (Id, &'a Publish)>,
    ) -> Option<(Id, Self)> {
        let Ok(Method::BasicReturn(method)) = Method::parse(&returned.method) else { return None };
        let BasicReturn { exchange, routing_key, .. } = method;
        let route = BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
        let has_route_and_body = |(_, publish): &(Id, &Publish)| {
            Method::parse(&publish.method) == Ok(Method::BasicPublish(route))
                && *publish.message.body() == returned.body
        };
        let mut alike = publishes.filter(has_route_and_body).peekable();
        let oldest = alike.peek()?.0;
        let same = alike.find(|(_, it)| agree(it.message.properties(), &returned.properties));
        let what = match exchange == "" {
            true => format!("there is no queue {routing_key:?}"),
            false => format!("exchange {exchange:?} has no queue for the key {routing_key:?}"),
        };
        let error = quote(ErrorKind::Unroutable, &what, method.reply_code, method.reply_text);
        Some((same.map_or(oldest, |it| it.0), Self { error, has_known_properties: same.is_some() }))
    }

    /// Whether this return, which is paired with `paired`, could as well be that of `other`.
    pub fn could_be(&self, paired: &Publish, other: &Publish) -> bool {
        let [ours, theirs] = [paired, other].map(|publish| publish.message.properties());
        let bcc = |properties: &Properties| properties.header("BCC").ok();
        paired.method == other.method
            && paired.message.body() == other.message.body()
            && (!self.has_known_properties || agree(ours, theirs))
            && bcc(ours) == bcc(theirs)
    }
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
