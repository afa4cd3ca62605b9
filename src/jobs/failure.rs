//! How a handler says that a job failed.

use std::error::Error;
use std::iter::successors;

use tokio::task::JoinError;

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
}

impl Failure {
    /// A failure that no retry can mend: the job goes straight to the dead-letter queue.
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self { is_permanent: true, ..error.into() }
    }

    /// Whether the job skips its retries.
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// The error and its sources, cut to 1,024 bytes.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn of_task(error: JoinError) -> Self {
        let Ok(panic) = error.try_into_panic() else { return "the handler was aborted".into() };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message");
        format!("the handler panicked: {text}").into()
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let chain = successors(Some(&*error as &dyn Error), |&error| error.source());
        let text = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Self { text: text[..text.floor_char_boundary(LONGEST_TEXT)].into(), is_permanent: false }
    }
}
