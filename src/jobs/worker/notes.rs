//! Evidence that a job was running when its worker's process ended.
//!
//! The broker marks a job as redelivered for many reasons. So before it starts such a job, a worker
//! publishes a note about it to `<queue>.notes`, fetches the note, and acks it when the attempt is
//! over. If the process ends first, the broker puts the note back, ahead of newer ones. Whoever
//! gets the job next then comes upon that note on the way to its own.
//!
//! A note that is missed costs one crash that goes uncounted. So notes never hold up work: if they
//! cannot be written, the jobs run without.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::monitor::lock;
use super::progress::{Fingerprint, Progress, since_epoch};
use crate::jobs::headers::{self, JOB, WORKER};
use crate::jobs::{names, token};
use crate::{Client, Delivery, ErrorKind, Message, Queue, QueueSpec, Result, Status};

/// How long a job waits for its note.
const PATIENCE: Duration = Duration::from_secs(5);
/// Workers that write at the same moment can fetch each other's notes.
const TRIES: usize = 3;
/// An older note is about a job that has since ended elsewhere.
const OLDEST: Duration = Duration::from_secs(60 * 60);
const QUEUE_EXPIRES_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// A job that crashes a process comes back to the head of its queue. So once the jobs at the head
/// have succeeded, a redelivered backlog runs without notes for this long.
const REST_AFTER_SUCCESSES: Duration = Duration::from_secs(5);
const REST_AFTER_ERROR: Duration = Duration::from_secs(30);

/// A note that this worker holds. Dropping it acks it.
pub struct Note(Option<Box<Delivery>>);

impl Drop for Note {
    fn drop(&mut self) {
        self.0.take().map(|note| note.ack());
    }
}

/// What an earlier delivery of a job left behind.
pub struct Finding {
    pub note: Note,
    pub progress: Progress,
    /// The job was running in another worker, which never saw it end.
    pub has_crashed: bool,
}

pub struct Notes {
    client: Client,
    name: String,
    queue: OnceCell<Queue>,
    worker: String,
    /// How many jobs count as the head of the queue.
    head: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The notes that have been fetched and not claimed, kept while there are `readers`.
    fetched: Vec<Delivery>,
    readers: usize,
    successes: usize,
    rests_until: Option<Instant>,
}

impl Notes {
    pub fn new(jobs: &Queue, head: usize) -> Self {
        let (client, name) = (jobs.client().clone(), names::notes(&jobs.name()));
        let (queue, state) = Default::default();
        Self { client, name, queue, worker: token::random(), head, state }
    }

    /// Notes that `job` is about to run, and looks for an earlier note about it.
    pub async fn write_and_find(
        &self,
        job: Fingerprint,
        progress: &Progress,
    ) -> (Option<Note>, Option<Finding>) {
        let _reading = Reading::begin(self);
        (self.write(job, progress).await, self.find(job))
    }

    /// Notes that `job` is about to run.
    pub async fn write(&self, job: Fingerprint, progress: &Progress) -> Option<Note> {
        let is_resting = lock(&self.state).rests_until.is_some_and(|until| Instant::now() < until);
        if (is_resting && !progress.is_suspect) || self.client.status() == Status::Blocked {
            return None;
        }
        let _reading = Reading::begin(self);
        let write = self.publish_and_fetch(note(job, progress).header(WORKER, &self.worker));
        let written = timeout(PATIENCE, write).await;
        let written = written.unwrap_or_else(|_| Err(self.client.timed_out(PATIENCE)));
        written.unwrap_or_else(|error| {
            let now = Instant::now();
            if lock(&self.state).rests_until.replace(now + REST_AFTER_ERROR) <= Some(now) {
                let notes = &self.name;
                tracing::warn!(notes, %error, "cannot write notes, so crashes go uncounted for now");
            }
            None
        })
    }

    /// Leaves a note for the next worker, about a job that goes back as it is.
    pub async fn leave(&self, job: Fingerprint, progress: &Progress) -> Result<()> {
        self.publish(note(job, progress)).await.map(drop)
    }

    /// A job that had a note has succeeded.
    pub fn count_success(&self) {
        let mut state = lock(&self.state);
        state.successes += 1;
        if state.successes >= self.head {
            state.successes = 0;
            state.rests_until = Some(Instant::now() + REST_AFTER_SUCCESSES);
        }
    }

    async fn publish_and_fetch(&self, note: Message) -> Result<Option<Note>> {
        for _ in 0..TRIES {
            let id = token::random();
            let queue = self.publish(note.clone().message_id(&id)).await?;
            let mut is_empty = false;
            while !is_empty {
                let next = queue.get().await?;
                is_empty = next.is_none();
                let fetched = &mut lock(&self.state).fetched;
                fetched.extend(next);
                let is_ours =
                    |it: &Delivery| it.properties().message_id().is_some_and(|it| it == &*id);
                if let Some(index) = fetched.iter().position(is_ours) {
                    return Ok(Some(Note(Some(fetched.remove(index).into()))));
                }
            }
        }
        Ok(None)
    }

    /// The queue is classic and the notes are transient, so a crash of the broker leaves none.
    async fn publish(&self, note: Message) -> Result<&Queue> {
        let spec = || QueueSpec::classic(&self.name).expires_after(QUEUE_EXPIRES_AFTER);
        let open = async || {
            // If this is refused, the publish shows whether the queue is there all the same.
            self.client.queue(spec()).await.ok();
            self.client.queue(spec().unchecked()).await
        };
        let queue = self.queue.get_or_try_init(open).await?;
        match queue.publish(note.clone()).await {
            Err(error) if error.kind() == ErrorKind::Unroutable => {
                self.client.queue(spec()).await?.publish(note).await?;
            }
            result => result?,
        }
        Ok(queue)
    }

    fn find(&self, job: Fingerprint) -> Option<Finding> {
        let mut state = lock(&self.state);
        let is_about_job =
            |note: &Delivery| headers::read(note, JOB).and_then(|it| it.as_i64()) == Some(job.0);
        let candidates = state.fetched.iter().enumerate();
        let candidates = candidates.filter(|(_, note)| is_about_job(note) && is_evidence(note));
        let (index, _) = candidates.max_by_key(|(_, note)| headers::attempts(note))?;
        let note = state.fetched.remove(index);
        state.successes = 0;
        Some(Finding {
            progress: Progress::read(&note),
            has_crashed: note.header_text(WORKER).is_some_and(|worker| worker != self.worker),
            note: Note(Some(note.into())),
        })
    }
}

fn note(job: Fingerprint, progress: &Progress) -> Message {
    let note = Message::text("").transient().timestamp(since_epoch().as_secs());
    progress.write(note.header(JOB, job.0))
}

/// A worker starts a job only once it has fetched the note, so one that nobody has fetched before
/// says nothing, unless it was left on purpose.
fn is_evidence(note: &Delivery) -> bool {
    let written = Duration::from_secs(note.properties().timestamp().unwrap_or(0));
    (note.redelivered() || headers::read(note, WORKER).is_none())
        && since_epoch().saturating_sub(written) < OLDEST
}

/// When the last of these is dropped, the notes about other workers' jobs go back.
struct Reading<'a>(&'a Mutex<State>);

impl<'a> Reading<'a> {
    fn begin(notes: &'a Notes) -> Self {
        lock(&notes.state).readers += 1;
        Self(&notes.state)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let mut state = lock(self.0);
        state.readers -= 1;
        if state.readers == 0 {
            for note in state.fetched.drain(..) {
                if is_evidence(&note) { note.hand_back() } else { note.ack() }.ok();
            }
        }
    }
}
