//! `leveret publish`.

mod args;
mod compose;
mod failed;
mod router;
mod template;
mod window;

use std::io::{IsTerminal, stdin};
use std::sync::Arc;

use leveret::{Builder, Client, Confirm};

pub use args::Args;
use args::OnError;
use compose::Composer;
use failed::FailedFile;
use router::Router;
use window::Window;

use crate::console;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::input::{self, Item, Place, STANDARD_INPUT};
use crate::progress::Progress;

/// Items are kept until their results are in. This bounds them as the library does its messages.
const WINDOW_BYTES: usize = 32 << 20;

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    let endpoint = args.endpoint.resolve(context)?;
    let mut router = Router::new(args, &endpoint)?;
    let composer = Composer::new(args).map_err(Failure::usage)?;
    if matches!(args.on_error, OnError::Stop) {
        args.files.iter().try_for_each(|path| input::check_exists(path))?;
    }
    let failed_file = args.failed.as_deref().map(|path| FailedFile::create(path, args.format));
    let failed_file = failed_file.transpose()?;
    let is_typed = stdin().is_terminal() && args.files.iter().any(|path| path == STANDARD_INPUT);

    let publish = async |client: &Client| {
        context.interruptible(router.prepare(client)).await?;
        let mut run = Publishing {
            args,
            client,
            composer,
            router,
            failed_file,
            window: Window::new(),
            window_bytes: 0,
            published: Progress::start("published", is_typed),
            failed: 0,
            last_taken: None,
            must_stop: false,
            is_input_done: false,
        };
        let all = async {
            run.feed().await;
            run.drain().await;
        };
        if context.until_stopped(all).await.is_none() {
            // Closing puts a deadline on the confirms.
            _ = tokio::join!(client.close(), run.drain());
        }
        run.verdict()
    };
    let builder = endpoint.builder().max_pending_messages(args.in_flight.get());
    context.connected(args.delay_prefix.iter().fold(builder, Builder::delay_prefix), publish).await
}

struct Publishing<'a> {
    args: &'a Args,
    client: &'a Client,
    composer: Composer<'a>,
    router: Router<'a>,
    failed_file: Option<FailedFile<'a>>,
    window: Window<Item>,
    window_bytes: usize,
    published: Arc<Progress>,
    failed: u64,
    /// Each item up to here gets a result, and none after it is sent.
    last_taken: Option<Place>,
    must_stop: bool,
    is_input_done: bool,
}

impl Publishing<'_> {
    /// Sends items until the input ends or a failure stops it. This is cancel-safe.
    async fn feed(&mut self) {
        let Args { files, format, max_size, .. } = self.args;
        let mut batches = input::read(files.clone(), format.cut(), *max_size as usize);
        while !self.must_stop && !self.is_input_done {
            // Results come first, so that a failure is acted on while the input is idle.
            tokio::select! {
                biased;
                Some((item, result)) = self.window.oldest() => self.record(&item, result),
                batch = batches.recv() => match batch {
                    Some(batch) => self.send_all(batch).await,
                    None => self.is_input_done = true,
                },
            }
        }
    }

    async fn send_all(&mut self, batch: Vec<Item>) {
        for item in batch {
            while self.window.len() >= self.args.in_flight.get() || self.window_bytes > WINDOW_BYTES
            {
                self.settle_oldest().await;
            }
            if self.must_stop {
                return;
            }
            let submitted = match &item.fault {
                Some(fault) => Err(fault.as_str().into()),
                None => self.submit(&item).await,
            };
            self.must_stop |= submitted.is_err() && self.args.on_error == OnError::Stop;
            self.last_taken = Some(item.place);
            self.window_bytes += item.bytes.len();
            self.window.push(item, submitted);
        }
    }

    async fn submit(&mut self, item: &Item) -> Result<Confirm> {
        let (message, old_key) = self.composer.compose(item)?;
        self.router.submit(self.client, &item.bytes, message, old_key.as_deref()).await
    }

    async fn drain(&mut self) {
        while self.window.len() > 0 {
            self.settle_oldest().await;
        }
    }

    async fn settle_oldest(&mut self) {
        if let Some((item, result)) = self.window.oldest().await {
            self.record(&item, result);
        }
    }

    fn record(&mut self, item: &Item, result: Result<()>) {
        self.window_bytes -= item.bytes.len();
        let Err(cause) = result else { return self.published.advance(1) };
        let place = item.place.describe(&self.args.files);
        console::say(format_args!("{place}: {cause}"));
        self.failed += 1;
        self.must_stop |= self.args.on_error == OnError::Stop;
        if let Some(Err(cause)) = self.failed_file.as_mut().map(|it| it.keep(item, &self.composer))
        {
            console::say(format_args!("{place}: {cause}"));
            self.must_stop = true;
        }
    }

    fn verdict(self) -> Result<()> {
        if self.failed == 0 && self.is_input_done {
            return Ok(());
        }
        let mut parts =
            vec![format!("{} published, {} failed", self.published.count(), self.failed)];
        if let Some(file) = self.failed_file.filter(|_| self.failed > 0) {
            parts.push(file.close().unwrap_or_else(|failure| failure.to_string()));
        }
        if !self.is_input_done {
            let ending = if self.must_stop { "stopped" } else { "interrupted" };
            parts.push(match self.last_taken.map(|place| place.describe(&self.args.files)) {
                Some(place) => format!("{ending}, and sent nothing after {place}"),
                None => format!("{ending} before the first item"),
            });
        }
        Err(parts.join("; ").into())
    }
}
