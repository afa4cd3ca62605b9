//! A job service: charges invoices five at a time, retries those that fail, sets aside those that
//! keep failing, and sends a reminder some time after each charge. It runs until Ctrl-C or
//! SIGTERM. It serves `/metrics` for Prometheus and `/ready`, at the address in its argument or
//! else on a free local port.
//!
//! `RABBITMQ_URL=amqp://localhost cargo run --features json,metrics --example job_service`

use std::error::Error;
use std::time::Duration;

use leveret::jobs::{Failure, Job, Monitor};
use leveret::{Backoff, Client, Message, Queue};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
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
    // Before connecting, or the client would not report to it.
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let listener =
        TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:0".into())).await?;
    println!("serving /metrics and /ready at {}", listener.local_addr()?);

    let client = Client::builder().connect().await?;
    let invoices = client.queue("invoices").await?;
    let reminders = client.queue("reminders").await?;

    for (number, card) in [(1, Card::Good), (2, Card::Flaky), (3, Card::Declined)] {
        let invoice = Message::serialize(&Invoice { number, card })?;
        invoices.publish(invoice.header(REQUEST_ID, format!("request-{number}"))).await?;
    }

    let reminding = reminders.worker().shutdown_on(stop_signal()?);
    let charging = invoices
        .worker()
        .concurrency(5)
        .max_attempts(3)
        .backoff(Backoff::new(Duration::from_millis(250), Duration::from_secs(60)))
        .dead_letter("invoices.failed")
        .shutdown_on(stop_signal()?);
    tokio::spawn(serve(listener, metrics, [charging.monitor(), reminding.monitor()]));
    let charging = charging.run(move |job| charge(job, reminders.clone()));
    let (charges, _) = tokio::try_join!(charging, reminding.run(remind))?;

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

/// Stands in for your HTTP framework.
async fn serve(listener: TcpListener, metrics: PrometheusHandle, workers: [Monitor; 2]) {
    let mut upkeep = tokio::time::interval(Duration::from_secs(5));
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => {
                let answer = answer(stream, metrics.clone(), workers.clone());
                tokio::spawn(tokio::time::timeout(Duration::from_secs(10), answer));
            }
            // Or timings would pile up while nobody scrapes.
            _ = upkeep.tick() => metrics.run_upkeep(),
        }
    }
}

async fn answer(
    mut stream: TcpStream,
    metrics: PrometheusHandle,
    workers: [Monitor; 2],
) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(8192)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split(' ').nth(1) {
        Some("/metrics") => ("200 OK", metrics.render()),
        Some("/ready") => match workers.iter().try_for_each(Monitor::ready) {
            Ok(()) => ("200 OK", "ready".into()),
            Err(why) => ("503 Service Unavailable", why.to_string()),
        },
        _ => ("404 Not Found", String::new()),
    };
    let head = format!("HTTP/1.0 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n");
    stream.write_all((head + &body).as_bytes()).await
}
