//! What every command runs in: the broker's settings, and the signals that end it.

use std::time::Duration;

use leveret::{Builder, Client, Endpoint};

use crate::failure::{Failure, Result};
use crate::signals::Signals;

/// How long a command that is ending waits for the broker.
const GRACE: Duration = Duration::from_secs(10);

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerFlags {
    /// The broker, with any endpoint keys [default: $RABBITMQ_URL, or else amqp://localhost]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// How long a message or a request waits through an outage or an alarm [default: 5m]
    #[arg(long, global = true, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
}

pub struct Context {
    pub flags: BrokerFlags,
    pub signals: Signals,
}

impl Context {
    /// What the URL says, before any flag.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let from_environment = || std::env::var("RABBITMQ_URL").ok().filter(|it| !it.is_empty());
        let url = self.flags.url.clone().or_else(from_environment);
        Ok(url.as_deref().unwrap_or("amqp://localhost").parse()?)
    }

    /// Runs `task` with a client, and closes that whatever comes of it.
    pub async fn connected(
        &self,
        builder: Builder,
        task: impl AsyncFnOnce(&Client) -> Result<()>,
    ) -> Result<()> {
        let client = self.connect(builder).await?;
        let result = task(&client).await;
        result.and(client.close().await.map_err(Into::into))
    }

    pub async fn connect(&self, builder: Builder) -> Result<Client> {
        let timeout = self.flags.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let builder = builder.publish_timeout(timeout).request_timeout(timeout);
        self.interruptible(builder.close_timeout(GRACE).connect()).await
    }

    /// Awaits a step that has no message on its way, and fails at a signal.
    pub async fn interruptible<T, E>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T>
    where
        Failure: From<E>,
    {
        Ok(self.until_stopped(step).await.ok_or("interrupted")??)
    }

    /// Awaits `future`, or drops it at the first signal.
    pub async fn until_stopped<F: Future>(&self, future: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.signals.first() => None,
            output = future => Some(output),
        }
    }
}
