//! A RabbitMQ client.
