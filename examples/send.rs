//! Publishes two greetings a second, until Ctrl-C. Run `receive` in another terminal.
//!
//! `RABBITMQ_URL=amqp://localhost cargo run --example send`

use std::pin::pin;
use std::time::Duration;

#[tokio::main]
async fn main() -> leveret::Result<()> {
    let client = leveret::Client::builder().connect().await?;
    let greetings = client.queue("greetings").await?;

    let mut ctrl_c = pin!(tokio::signal::ctrl_c());
    for number in 1.. {
        tokio::select! {
            _ = &mut ctrl_c => break,
            _ = tokio::time::sleep(Duration::from_millis(500)) => {}
        }
        greetings.publish(format!("hello {number}")).await?;
        println!("sent hello {number}");
    }
    client.close().await
}
