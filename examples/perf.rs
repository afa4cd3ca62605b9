//! Measures your own broker, with every publish confirmed and every delivery acked.
//!
//! `cargo run --release --example perf -- publish|consume URL QUEUE COUNT SIZE WINDOW`
//!
//! WINDOW is the number of publishes in flight, or the prefetch.

use std::collections::VecDeque;
use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use bytes::Bytes;
use leveret::{Client, ConsumeOptions, Queue};

const USAGE: &str = "usage: perf publish|consume URL QUEUE COUNT SIZE WINDOW";

type Outcome = Result<(), Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("perf: {error}");
    ExitCode::FAILURE
}

async fn run() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [mode, url, queue, count, size, window] = &arguments[..] else { return Err(USAGE.into()) };
    let (Ok(count), Ok(size), Ok(window @ 1..), "publish" | "consume") =
        (count.parse(), size.parse(), window.parse(), mode.as_str())
    else {
        return Err(USAGE.into());
    };

    let client = Client::builder().url(url).max_pending_messages(window).connect().await?;
    let queue = client.queue(queue).await?;
    let start = Instant::now();
    match mode.as_str() {
        "publish" => publish(&queue, count, size, window).await?,
        _ => consume(&queue, count, size, window).await?,
    }
    client.close().await?;

    let seconds = start.elapsed().as_secs_f64();
    let rate = count as f64 / seconds;
    println!("{mode}: {count} messages of {size} bytes in {seconds:.3} s, {rate:.0} a second");
    Ok(())
}

async fn publish(queue: &Queue, count: usize, size: usize, window: usize) -> Outcome {
    let body = Bytes::from(vec![b'x'; size]);
    let mut in_flight = VecDeque::new();
    for _ in 0..count {
        if in_flight.len() == window
            && let Some(oldest) = in_flight.pop_front()
        {
            oldest.await?;
        }
        in_flight.push_back(queue.submit(body.clone()).await?);
    }
    for confirm in in_flight {
        confirm.await?;
    }
    Ok(())
}

async fn consume(queue: &Queue, count: usize, size: usize, window: usize) -> Outcome {
    let prefetch = u16::try_from(window).map_err(|_| "the prefetch can be at most 65535")?;
    let mut consumer = queue.consume_with(ConsumeOptions::new().prefetch(prefetch)).await?;
    for _ in 0..count {
        let delivery = consumer.recv().await?.ok_or("the consumer has ended")?;
        if delivery.body().len() != size {
            return Err(format!("a message has {} bytes, not {size}", delivery.body().len()).into());
        }
        delivery.ack()?;
    }
    Ok(())
}
