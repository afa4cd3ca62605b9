//! What an acknowledgement does: of three jobs, the one that is acked is gone, and the others are
//! delivered again.
//!
//! `scripts/with-broker cargo run --example demo`

use leveret::{Client, ConsumeOptions, Message};

#[tokio::main(flavor = "current_thread")]
async fn main() -> leveret::Result<()> {
    let client = Client::builder().connect().await?;
    let jobs = client.queue("leveret-demo").await?;
    for id in [5, 7, 10] {
        jobs.publish(Message::json(format!(r#"{{"job":{id}}}"#))).await?;
        println!("published job {id}");
    }

    let mut first = jobs.consume_with(ConsumeOptions::new().until_empty()).await?;
    while let Some(job) = first.recv().await? {
        if job.text()? == r#"{"job":7}"# {
            println!("first consumer acks {}", job.text()?);
            job.ack()?;
        } else {
            println!("first consumer holds {}", job.text()?);
            job.hold();
        }
    }
    first.close().await?;

    let mut second = jobs.consume_with(ConsumeOptions::new().until_empty()).await?;
    while let Some(job) = second.recv().await? {
        println!("second consumer gets {}, redelivered: {}", job.text()?, job.redelivered());
        job.ack()?;
    }

    jobs.delete().await?;
    client.close().await
}
