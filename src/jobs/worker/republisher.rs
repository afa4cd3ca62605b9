//! The copies that take a job's place. Each is routed and confirmed before the job is acked.

use std::time::Duration;

use tokio::sync::OnceCell;

use super::held::HeldJob;
use crate::jobs::{headers, names};
use crate::{Error, ErrorKind, Message, Queue, QueueSpec, ReplyCode, Result};

pub struct Republisher {
    pub queue: Queue,
    pub suspects: String,
    dead_letters: String,
    /// Set once the dead-letter queue has been looked for.
    has_looked: OnceCell<()>,
}

impl Republisher {
    pub async fn new(queue: Queue, dead_letters: Option<String>) -> Result<Self> {
        let name = queue.name();
        let dead_letters = dead_letters.unwrap_or_else(|| names::dead_letters(&name));
        if dead_letters == name {
            return Err(Error::invalid(format!("{name:?} cannot be its own dead-letter queue")));
        }
        if names::is_private(&dead_letters) {
            return Err(Error::invalid("a dead-letter queue's name cannot start with \"amq.\""));
        }
        // This sends nothing, but refuses a bad name now and not at the first dead letter.
        let unchecked = queue.client().queue(QueueSpec::named(&dead_letters).unchecked()).await;
        if let Err(error) = unchecked {
            return Err(Error::new(error.kind(), "unusable dead-letter queue").because(error));
        }
        Ok(Self {
            queue,
            suspects: names::suspects(&name),
            dead_letters,
            has_looked: OnceCell::new(),
        })
    }

    /// Has the job wait on the broker, and then come to the back of its queue.
    pub async fn delay(&self, job: &HeldJob, pause: Duration) -> Result<()> {
        self.queue.publish_after(pause, self.copy(job)).await
    }

    /// Puts the job at the back of its queue, with its progress and a new delivery count.
    pub async fn send_to_back(&self, job: &HeldJob) -> Result<()> {
        self.store(&self.queue.name(), None, self.stand_ins(job)).await
    }

    /// The same, for a job whose queue is full.
    pub async fn set_aside(&self, job: &HeldJob) -> Result<()> {
        self.store(&self.suspects, Some(QueueSpec::quorum), self.stand_ins(job)).await
    }

    pub async fn dead_letter(&self, job: &HeldJob, error: &str) -> Result<()> {
        // Or the first dead letter would come back, and count as a message that had no route.
        // If this fails, the publish says why.
        let look = async { drop(self.queue.client().queue(self.dead_letters.as_str()).await) };
        self.has_looked.get_or_init(|| look).await;
        let explained = headers::with_error(self.copy(job), error);
        let forms = vec![explained, self.copy(job), headers::bare_copy(job)];
        self.store(&self.dead_letters, Some(QueueSpec::named), forms).await
    }

    fn copy(&self, job: &HeldJob) -> Message {
        headers::copy(job, &self.queue.name(), job.progress.attempts)
    }

    fn stand_ins(&self, job: &HeldJob) -> Vec<Message> {
        let copy = job.progress.write(self.copy(job));
        let copy = if job.was_interrupted { copy.header(headers::INTERRUPTED, true) } else { copy };
        // Without its attempts, a job that had failed would never have its last.
        let bare = (job.progress.attempts == 0).then(|| headers::bare_copy(job));
        [copy].into_iter().chain(bare).collect()
    }

    /// Publishes the first of `forms` whose headers fit a frame. With a `spec`, a missing queue is
    /// created.
    async fn store(&self, queue: &str, spec: Option<Spec>, forms: Vec<Message>) -> Result<()> {
        let mut stored = Ok(());
        for message in forms {
            stored = self.publish(queue, spec, message).await;
            if !stored.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid) {
                break;
            }
        }
        stored
    }

    async fn publish(&self, queue: &str, spec: Option<Spec>, message: Message) -> Result<()> {
        let client = self.queue.client();
        let publish = async || client.default_exchange().publish(queue, message.clone()).await;
        let is_forbidden = |error: &Error| error.code() == Some(ReplyCode::ACCESS_REFUSED);
        let explain = |error: Error, text: String| Error::new(error.kind(), text).because(error);
        let mut published = publish().await;
        if let Some(spec) = spec.filter(|_| published.as_ref().is_err_and(is_unroutable)) {
            published = async {
                client.queue(spec(queue.into())).await?;
                publish().await
            }
            .await;
            // A user who may not even look for the queue gets no refusal.
            if published.as_ref().is_err_and(|it| is_forbidden(it) || is_unroutable(it)) {
                let text = format!("{queue:?} is missing, and needs the configure permission");
                return published.map_err(|error| explain(error, text));
            }
        }
        published.map_err(|error| {
            let text = match is_forbidden(&error) {
                true => {
                    format!("a copy to {queue:?} needs the write permission on \"amq.default\"")
                }
                false => format!("{queue:?} did not take the copy"),
            };
            explain(error, text)
        })
    }
}

fn is_unroutable(error: &Error) -> bool {
    error.kind() == ErrorKind::Unroutable
}

type Spec = fn(String) -> QueueSpec;
