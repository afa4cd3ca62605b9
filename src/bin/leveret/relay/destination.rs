//! Publishing a message that was in a queue.

use std::collections::HashMap;

use leveret::endpoint::Publisher;
use leveret::transfer::{Outcome, Sink};
use leveret::{Delivery, Endpoint, Message, Property, ReplyCode, Value};

use crate::{console, plain, properties};

pub struct Destination {
    endpoint: Endpoint,
    publisher: Publisher,
    /// Whether the broker takes each `user_id` from us: it must be our own, or we an impersonator.
    allowed_users: HashMap<Vec<u8>, bool>,
}

impl Destination {
    pub fn new(endpoint: Endpoint, publisher: Publisher) -> Self {
        Self { endpoint, publisher, allowed_users: HashMap::new() }
    }

    async fn send(&mut self, delivery: &Delivery) -> Outcome {
        let key = self.publisher.routing_key().map(str::as_bytes);
        let key = key.unwrap_or(delivery.routing_key().as_bytes());
        let mut message = properties::bound_for(&self.endpoint, delivery.to_message());
        if let Some(user) = delivery.properties().user_id().map(|it| it.as_bytes()) {
            if !self.allowed_users.contains_key(user) {
                // Nothing follows it until the answer is in, so a refusal changes no order.
                let result =
                    async { self.publisher.submit_to(key, message.clone()).await?.await }.await;
                let is_refused = result.as_ref().is_err_and(refuses_user);
                self.allowed_users.insert(user.into(), !is_refused);
                if !is_refused {
                    return result.map_or_else(Outcome::Failed, |()| Outcome::Done);
                }
                let user = plain::text(user);
                console::say(format!("the user_id {user} is not ours, so it goes in a header"));
            }
            if !self.allowed_users[user] {
                message = with_user_in_header(message, user);
            }
        }
        self.publisher.submit_to(key, message).await.into()
    }
}

impl Sink for Destination {
    async fn deliver(&mut self, batch: &[Delivery], outcomes: &mut Vec<Outcome>) {
        for delivery in batch {
            outcomes.push(self.send(delivery).await);
            if matches!(outcomes.last(), Some(Outcome::Failed(_))) {
                return;
            }
        }
    }
}

fn refuses_user(error: &leveret::Error) -> bool {
    error.code() == Some(ReplyCode::PRECONDITION_FAILED) && error.to_string().contains("user_id")
}

fn with_user_in_header(message: Message, user: &[u8]) -> Message {
    let user = Value::Text(user.to_vec().into());
    message.without(Property::UserId).header("leveret-v1-user-id", user)
}
