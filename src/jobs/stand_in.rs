//! Putting messages back without spending a quorum queue's delivery limit.

use super::headers;
use crate::{Delivery, Queue, Result};

impl Queue {
    /// Swaps deliveries from this queue for copies at its back, whose delivery counts start again.
    /// Each is acked once its copy is confirmed; one that is stale by then is in the queue twice.
    ///
    /// A copy comes through the default exchange, and its `expiration` starts anew. Its first
    /// exchange and routing key, `CC` and `user_id` move to [headers](crate::jobs#headers), which a
    /// worker and [`Delivery::restore_route`] read, but a dead-letter exchange does not.
    ///
    /// # Errors
    ///
    /// The first of [`publish`](Self::publish). A delivery whose copy fails is
    /// [held](Delivery::hold).
    ///
    /// # Cancel safety
    ///
    /// If dropped, no message is lost, but some may be in the queue twice.
    pub async fn send_to_back(&self, deliveries: Vec<Delivery>) -> Result<()> {
        let results = self.publish_batch(deliveries.iter().map(headers::stand_in)).await;
        let mut outcome = Ok(());
        for (delivery, result) in deliveries.into_iter().zip(results) {
            match result {
                Ok(()) => _ = delivery.ack(),
                Err(_) => delivery.hold(),
            }
            outcome = outcome.and(result);
        }
        outcome
    }
}

impl Delivery {
    /// Gives a copy from [`Queue::send_to_back`] its first exchange, routing key and `CC` again,
    /// and leaves any other delivery as it is. Any publisher can write the headers that this reads.
    pub fn restore_route(&mut self) {
        if let Some(message) = headers::stood_in_for(self) {
            let [exchange, routing_key] = headers::origin(self);
            self.read_as(&message, exchange, routing_key).ok();
        }
    }
}
