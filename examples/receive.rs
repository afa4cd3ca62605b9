//! Prints the greetings that `send` publishes, until Ctrl-C.
//!
//! `RABBITMQ_URL=amqp://localhost cargo run --example receive`

use leveret::{Client, Queue};

#[tokio::main]
async fn main() -> leveret::Result<()> {
    let client = Client::builder().connect().await?;
    let greetings = client.queue("greetings").await?;
    tokio::select! {
        result = print_all(&greetings) => result?,
        _ = tokio::signal::ctrl_c() => {}
    }
    // Writes the last acks. What was not printed stays in the queue.
    client.close().await
}

async fn print_all(greetings: &Queue) -> leveret::Result<()> {
    let mut consumer = greetings.consume().await?;
    while let Some(greeting) = consumer.recv().await? {
        println!("received {}", String::from_utf8_lossy(greeting.body()));
        greeting.ack()?;
    }
    Ok(())
}
