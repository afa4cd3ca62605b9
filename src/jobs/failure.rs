//! How a handler says that a job failed.

use std::error::Error;
use std::future::poll_fn;
use std::iter::successors;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

/// The text goes into a header, and all of a message's headers must fit one frame.
const LONGEST_TEXT: usize = 1024;

/// `Ok(())`, for the end of a closure in which nothing else names the type of the error.
pub const DONE: Result<(), Failure> = Ok(());

/// Why an attempt at a job failed.
///
/// Any error or string converts to a failure that is retried, so `?` works on all of them.
///
/// ```
/// use leveret::jobs::{Failure, Job};
///
/// async fn resize(job: Job) -> Result<(), Failure> {
///     let width: u32 = job.text()?.parse().map_err(Failure::permanent)?;
///     std::fs::write("width.txt", width.to_string())?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    text: String,
    is_permanent: bool,
    pause: Option<Duration>,
}

impl Failure {
    /// A failure that no retry can mend: the job goes straight to the dead-letter queue.
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self { is_permanent: true, ..error.into() }
    }

    /// A failure whose retry comes after `pause`, in place of the backoff, as when a service has
    /// said when to ask again. It counts as an attempt like any other.
    pub fn retry_after(pause: Duration) -> Self {
        Self::from(format!("the handler asked for a retry after {pause:?}")).with_pause(pause)
    }

    /// Like [`retry_after`](Self::retry_after), but keeps this failure's text.
    #[must_use]
    pub fn with_pause(self, pause: Duration) -> Self {
        Self { pause: Some(pause), ..self }
    }

    /// The pause that the handler asked for, if it did.
    pub fn pause(&self) -> Option<Duration> {
        self.pause
    }

    /// Whether the job skips its retries.
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// The error and its sources, cut to 1,024 bytes.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// Awaits an attempt, and makes a failure of its panic.
pub async fn catching(attempt: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let mut attempt = pin!(attempt);
    poll_fn(|cx| {
        catch_unwind(AssertUnwindSafe(|| attempt.as_mut().poll(cx))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message");
            Poll::Ready(Err(format!("the handler panicked: {text}").into()))
        })
    })
    .await
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let chain = successors(Some(&*error as &dyn Error), |&error| error.source());
        let text = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        let text = text[..text.floor_char_boundary(LONGEST_TEXT)].into();
        Self { text, is_permanent: false, pause: None }
    }
}
