//! A job service: charges invoices five at a time, retries those that fail, sets aside those that
//! keep failing, and sends a reminder some time after each charge. It runs until Ctrl-C or
//! SIGTERM.
//!
//! `RABBITMQ_URL=amqp://localhost cargo run --features json --example job_service`

use std::error::Error;
use std::time::Duration;

use leveret::jobs::{Failure, Job};
use leveret::{Backoff, Client, Message, Queue};
use serde::{Deserialize, Serialize};
use tokio::signal::ctrl_c;
use tokio::signal::unix::{SignalKind, signal};

/// The header that ties an invoice and its reminder to the request that caused them.
const REQUEST_ID: &str = "request-id";

#[derive(Serialize, Deserialize)]
struct Invoice {
    number: u32,
    card: Card,
}

#[derive(Serialize, Deserialize)]
enum Card {
    Good,
    Flaky,
    Declined,
}

#[derive(Serialize, Deserialize)]
struct Reminder {
    invoice: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::builder().connect().await?;
    let invoices = client.queue("invoices").await?;
    let reminders = client.queue("reminders").await?;

    for (number, card) in [(1, Card::Good), (2, Card::Flaky), (3, Card::Declined)] {
        let invoice = Message::serialize(&Invoice { number, card })?;
        invoices.publish(invoice.header(REQUEST_ID, format!("request-{number}"))).await?;
    }

    let reminding = reminders.worker().shutdown_on(stop_signal()?).run(remind);
    let charging = invoices
        .worker()
        .concurrency(5)
        .max_attempts(3)
        .backoff(Backoff::new(Duration::from_millis(250), Duration::from_secs(60)))
        .dead_letter("invoices.failed")
        .shutdown_on(stop_signal()?)
        .run(move |job| charge(job, reminders.clone()));
    let (charges, _) = tokio::try_join!(charging, reminding)?;

    println!("{} charged, {} set aside", charges.succeeded, charges.dead_lettered);
    Ok(client.close().await?)
}

/// Completes at Ctrl-C, or at the SIGTERM with which a supervisor stops a service.
fn stop_signal() -> std::io::Result<impl Future> {
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = ctrl_c() => {}
        }
    })
}

async fn charge(job: Job, reminders: Queue) -> Result<(), Failure> {
    // No retry can mend a job that cannot be read.
    let Invoice { number, card } = job.json().map_err(Failure::permanent)?;
    let request = job.header_text(REQUEST_ID).unwrap_or("none".into());

    println!("charging invoice {number}, attempt {}", job.attempt());
    let answer = bank(card, job.attempt()).await;
    println!("the bank answers for invoice {number}: {answer:?}");
    answer?;

    let reminder = Message::serialize(&Reminder { invoice: number })?.header(REQUEST_ID, request);
    Ok(reminders.publish_after(Duration::from_secs(2), reminder).await?)
}

async fn remind(job: Job) -> Result<(), Failure> {
    let Reminder { invoice } = job.json().map_err(Failure::permanent)?;
    let request = job.header_text(REQUEST_ID).unwrap_or("none".into());
    println!("reminder for invoice {invoice}, from {request}");
    Ok(())
}

/// Stands in for a call to a payment provider.
async fn bank(card: Card, attempt: u32) -> Result<(), &'static str> {
    tokio::time::sleep(Duration::from_millis(300)).await;
    match card {
        Card::Flaky if attempt == 1 => Err("try again"),
        Card::Declined => Err("declined"),
        _ => Ok(()),
    }
}
