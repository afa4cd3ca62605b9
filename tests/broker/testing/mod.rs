//! `leveret::testing::Broker`, and that it does not drift from RabbitMQ.

mod behaviour;
mod controls;
mod drift;
