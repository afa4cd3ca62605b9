//! Turning a dead letter into a job again.

use super::{headers, names};
use crate::{Delivery, Message};

impl Delivery {
    /// The queue for this dead letter, and a copy with no attempts or deaths to send there.
    ///
    /// A job with no room for our headers notes nothing, so only the name `dead_letters` tells its
    /// queue, and its copy must not grow.
    pub(crate) fn revived(
        &self,
        queue: Option<String>,
        dead_letters: &str,
    ) -> Option<(String, Message)> {
        let noted = self.header_text(headers::QUEUE);
        let has_record = noted.is_some() || headers::read(self, "x-death").is_some();
        let queue = queue.or(noted).or_else(|| names::owner_of(dead_letters).map(Into::into))?;
        let copy =
            if has_record { headers::copy(self, &queue, 0) } else { headers::bare_copy(self) };
        Some((queue, copy))
    }
}
