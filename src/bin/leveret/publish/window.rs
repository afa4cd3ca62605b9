//! Messages on their way to the broker, whose results are taken in order.

use std::collections::VecDeque;

use leveret::Confirm;

use crate::failure::Result;

/// Each message has a `T` to remember it by. One that failed before it was sent waits its turn too.
pub struct Window<T>(VecDeque<(T, Result<Confirm>)>);

impl<T> Window<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, token: T, submitted: Result<Confirm>) {
        self.0.push_back((token, submitted));
    }

    /// The result of the oldest message, if there is one. This is cancel-safe.
    pub async fn oldest(&mut self) -> Option<(T, Result<()>)> {
        let confirmed = match &mut self.0.front_mut()?.1 {
            Ok(confirm) => confirm.await,
            Err(_) => Ok(()),
        };
        let (token, submitted) = self.0.pop_front()?;
        Some((token, submitted.and_then(|_| Ok(confirmed?))))
    }
}
