//! One measurement, as the contender that makes it sees it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use amq_protocol::uri::AMQPUri;
use anyhow::{Error, Result, ensure};
use tokio::runtime::Builder;
use url::Url;

use crate::{
    meter::{Figures, Meter},
    workload::{Job, Publishing, Workload},
};

/// The queue that every workload uses. It exists, and holds `count` messages for a consumer.
pub const QUEUE: &str = "bench";

pub struct Run {
    pub workload: Workload,
    pub count: u64,
    /// The broker. With TLS, it has a `cacertfile` parameter.
    pub url: String,
    pub body: Vec<u8>,
    /// To be put on each message as it is published, and read from each as it is delivered.
    pub headers: Vec<(String, String)>,
    pub meter: Meter,
    threads: usize,
    content_len: usize,
    returned: AtomicU64,
}

impl Run {
    pub fn new(workload: Workload, count: u64, threads: usize, url: String) -> Self {
        let headers: Vec<_> = (0..workload.headers)
            .map(|n| (format!("header-{n:02}"), format!("value number {n:02}")))
            .collect();
        let header_len: usize = headers.iter().map(|(_, value)| value.len()).sum();
        Self {
            workload,
            count,
            url,
            body: vec![b'x'; workload.body],
            headers,
            meter: Meter::new(count, workload.window),
            threads,
            content_len: workload.body + header_len,
            returned: AtomicU64::new(0),
        }
    }

    /// Runs `work` as a task, on a runtime with this measurement's number of threads.
    pub fn block_on(&self, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        let runtime = match self.threads {
            1 => Builder::new_current_thread().enable_all().build()?,
            n => (Builder::new_multi_thread().worker_threads(n).enable_all()).build()?,
        };
        runtime.block_on(runtime.spawn(work))?
    }

    /// The key with which to publish this message to the default exchange.
    #[inline]
    pub fn routing_key(&self, index: u64) -> &'static str {
        match self.workload.job {
            Job::Publish(Publishing::HalfUnroutable) if index % 2 == 1 => "nowhere",
            _ => QUEUE,
        }
    }

    /// Counts a message that came back as unroutable.
    pub fn returned(&self) {
        self.returned.fetch_add(1, Relaxed);
    }

    /// Checks a delivery whose body and header values came to `content_len` bytes.
    #[inline]
    pub fn check(&self, content_len: usize) -> Result<()> {
        ensure!(content_len == self.content_len, "a delivery was altered");
        Ok(())
    }

    /// The URL in parts, and the file of the authority to trust if it is for TLS.
    pub fn address(&self) -> Result<(AMQPUri, Option<String>)> {
        let mut url = Url::parse(&self.url)?;
        let authority = url.query_pairs().find(|(key, _)| key == "cacertfile");
        let authority = authority.map(|(_, path)| path.into_owned());
        url.set_query(None);
        Ok((url.as_str().parse().map_err(Error::msg)?, authority))
    }

    pub fn finish(&self) -> Result<Figures> {
        let returned = self.returned.load(Relaxed);
        let expected = self.workload.unroutable(self.count);
        ensure!(returned == expected, "{returned} returns, not {expected}");
        self.meter.figures()
    }
}
