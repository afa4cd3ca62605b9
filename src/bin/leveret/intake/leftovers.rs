//! Messages that were fetched and must stay queued. A quorum queue charges each a delivery, so a
//! command that fails and is restarted again and again would in the end have them dropped.

use leveret::{Delivery, Queue};
use tokio::time::timeout;

use crate::console;
use crate::session::GRACE;

/// Copies cost the order, so they wait until the default limit of 20 is near. The margin is for
/// lost connections and kills.
const WORN: u64 = 15;

#[derive(Default)]
pub struct Leftovers {
    worn: Vec<Delivery>,
}

impl Leftovers {
    pub fn add(&mut self, delivery: Delivery) {
        if delivery.delivery_count() >= WORN { self.worn.push(delivery) } else { delivery.hold() }
    }

    /// Lets them all go back with their consumer, for the next one to take.
    pub fn hold(&mut self) {
        self.worn.drain(..).for_each(Delivery::hold);
    }

    pub async fn save(self, queue: &Queue) {
        let count = self.worn.len();
        if count == 0 {
            return;
        }
        let outcome = match timeout(GRACE, queue.send_to_back(self.worn)).await {
            Ok(Ok(())) => "so they went to the back of the queue".into(),
            Ok(Err(error)) => format!("and may be dropped, since a copy failed: {error}"),
            Err(_) => "and may be dropped, since the broker has not taken their copies".into(),
        };
        console::say(format!("{count} messages were near the delivery limit, {outcome}"));
    }
}
