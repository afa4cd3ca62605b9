//! A RabbitMQ (AMQP 0-9-1) client on tokio whose `Ok` can be trusted and whose calls never hang.
//!
//! ```no_run
//! # async fn example() -> leveret::Result<()> {
//! let client = leveret::connect("amqp://localhost").await?;
//! let jobs = client.queue("jobs").await?;
//! jobs.publish("hello").await?; // persistent, routed and confirmed
//!
//! let mut consumer = jobs.consume().await?;
//! if let Some(delivery) = consumer.recv().await? {
//!     println!("{}", delivery.text()?);
//!     delivery.ack()?;
//! }
//! client.close().await
//! # }
//! ```
//!
//! Start with [`connect`] or [`Client::builder`]. A [`Queue`] and an [`Exchange`] publish
//! [`Message`]s and make [`Consumer`]s, and all of them carry on after a lost connection. A
//! [`Channel`] speaks the plain protocol.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "internals"), warn(missing_docs))]

mod client;
mod config;
pub mod endpoint;
mod error;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod io;
pub mod jobs;
#[cfg(feature = "json")]
mod json;
#[cfg(all(doctest, feature = "json", feature = "serde", feature = "tls"))]
mod manual;
mod proto;
pub mod testing;
pub mod transfer;
mod wire;

pub use client::{
    BatchResults, Builder, Channel, Client, Confirm, ConsumeOptions, Consumer, Delivery, Events,
    Exchange, ExchangeSpec, Queue, QueueInfo, QueueSpec, Returned, StreamOffset, connect,
};
pub use config::{Backoff, Credentials, Mechanism, Pem};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, ReplyCode, Result};
pub use proto::{BrokerInfo, Counters, Event, QueueType, Status};
pub use wire::{Message, Properties, Property, ShortStr, Table, Value};
