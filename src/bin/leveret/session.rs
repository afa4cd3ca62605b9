//! What every command runs in: the broker's settings, and the signals that end it.

use std::time::Duration;

use leveret::{Builder, Client};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::failure::{Failure, Result};

/// How long a command that is ending waits for the broker.
pub const GRACE: Duration = Duration::from_secs(10);

/// A signal that is repeated this soon counts once: `timeout` signals a child and then its group.
const ECHO: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerFlags {
    /// The broker, with any endpoint keys [default: $RABBITMQ_URL, or else amqp://localhost]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// How long a message or a request waits through an outage or an alarm
    #[arg(long, global = true, value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub struct Session {
    pub flags: BrokerFlags,
    signals: watch::Receiver<usize>,
}

impl Session {
    pub fn start(flags: BrokerFlags) -> Result<Self> {
        let (counter, signals) = watch::channel(0);
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signal, counter) = (signal(kind)?, counter.clone());
            tokio::spawn(async move {
                while signal.recv().await.is_some() {
                    counter.send_modify(|count| *count += 1);
                    _ = timeout(ECHO, async { while signal.recv().await.is_some() {} }).await;
                }
            });
        }
        Ok(Self { flags, signals })
    }

    /// Runs `task` with a client, and closes that whatever comes of it.
    pub async fn connected(
        &self,
        builder: Builder,
        task: impl AsyncFnOnce(&Client) -> Result<()>,
    ) -> Result<()> {
        let timeout = self.flags.timeout;
        let builder = builder.publish_timeout(timeout).request_timeout(timeout);
        let client = self.prepare(builder.close_timeout(GRACE).connect()).await?;
        let result = task(&client).await;
        result.and(client.close().await.map_err(Into::into))
    }

    /// Awaits a step that comes before the first message, and fails at a signal.
    pub async fn prepare<T, E>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T>
    where
        Failure: From<E>,
    {
        Ok(self.until_stopped(step).await.ok_or("interrupted")??)
    }

    /// Awaits `future`, or drops it at the first signal.
    pub async fn until_stopped<F: Future>(&self, future: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.stopped() => None,
            output = future => Some(output),
        }
    }

    /// Completes at the first signal, which asks for an orderly end.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.signalled(1)
    }

    /// Completes at the second signal, which asks for an end at once.
    pub fn abandoned(&self) -> impl Future<Output = ()> {
        self.signalled(2)
    }

    fn signalled(&self, times: usize) -> impl Future<Output = ()> + use<> {
        let mut signals = self.signals.clone();
        async move { _ = signals.wait_for(|count| *count >= times).await }
    }
}
