//! Request and reply, over RabbitMQ's direct reply-to.

mod api;
mod channel;
mod channels;
