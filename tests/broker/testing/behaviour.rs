//! Each of these runs on RabbitMQ, and on the stand-in under paused time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::jobs::Failure;
use leveret::{
    Backoff, Builder, Client, ConsumeOptions, Consumer, Delivery, ErrorKind, ExchangeSpec, Message,
    QueueSpec, QueueType, ReplyCode, Result,
};
use tokio::time::{Instant, sleep};

use crate::support::{Vhost, eventually_eq, in_time};

macro_rules! on_both {
    ($(async fn $name:ident($builder:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn scenario($builder: Builder) -> Result<()> {
                $body
                Ok(())
            }

            #[tokio::test]
            async fn on_rabbitmq() -> Result<()> {
                let vhost = Vhost::new().await;
                scenario(Client::builder().url(vhost.url())).await
            }

            #[tokio::test(start_paused = true)]
            async fn on_the_stand_in() -> Result<()> {
                scenario(leveret::testing::Broker::new().builder()).await
            }
        }
    )*};
}

const MOMENT: Duration = Duration::from_millis(200);

async fn next(consumer: &mut Consumer) -> Result<Delivery> {
    Ok(in_time("a delivery", consumer.recv()).await?.expect("a consumer that goes on"))
}

fn code<T>(result: Result<T>) -> Option<ReplyCode> {
    result.err()?.code()
}

fn dying_into(spec: QueueSpec, queue: &str) -> QueueSpec {
    spec.dead_letter_exchange("").dead_letter_routing_key(queue)
}

on_both! {
    async fn a_publish_fails_as_unroutable_nacked_or_refused(builder) {
        let client = builder.connect().await?;
        let small = client.queue(QueueSpec::classic("small").max_length(1)).await?;
        small.publish("1").await?;
        assert_eq!(small.publish("2").await.unwrap_err().kind(), ErrorKind::Nacked);
        let lost = client.default_exchange().publish("nowhere", "").await;
        assert_eq!(lost.unwrap_err().kind(), ErrorKind::Unroutable);
        let forged = small.publish(Message::text("").user_id("other")).await;
        assert_eq!(code(forged), Some(ReplyCode::PRECONDITION_FAILED));

        // A quorum queue notices only when it is over its limit.
        let quorum = client.queue(QueueSpec::quorum("quorum").max_length(1)).await?;
        quorum.publish("1").await?;
        quorum.publish("2").await?;
        let kind = async || quorum.publish("3").await.err().map(|error| error.kind());
        eventually_eq("a nack", Some(ErrorKind::Nacked), kind).await;
    }

    async fn types_are_detected_and_private_queues_are_their_owners(builder) {
        let (client, other) = (builder.clone().connect().await?, builder.connect().await?);
        client.queue(QueueSpec::classic("c")).await?;
        client.queue(QueueSpec::quorum("q")).await?;
        assert_eq!(other.queue("c").await?.detect_type().await?, QueueType::Classic);
        assert_eq!(other.queue("q").await?.detect_type().await?, QueueType::Quorum);

        let private = client.queue(QueueSpec::private()).await?;
        let (name, look) = (private.name(), async |name: &str| {
            code(other.channel().await.unwrap().queue_declare(QueueSpec::named(name).existing()).await)
        });
        assert_eq!(look(&name).await, Some(ReplyCode::RESOURCE_LOCKED));
        client.close().await?;
        eventually_eq("its end", Some(ReplyCode::NOT_FOUND), async || look(&name).await).await;
    }

    async fn prefetch_and_priority_decide_who_gets_a_message(builder) {
        let client = builder.connect().await?;
        let queue = client.queue(QueueSpec::classic("work")).await?;
        let mut low = queue.consume_with(ConsumeOptions::new().prefetch(1)).await?;
        let mut high = queue.consume_with(ConsumeOptions::new().prefetch(2).priority(5)).await?;
        for body in ["1", "2", "3", "4"] {
            queue.publish(body).await?;
        }
        let held = [next(&mut high).await?, next(&mut high).await?, next(&mut low).await?];
        assert_eq!(held.each_ref().map(|it| it.text().unwrap()), ["1", "2", "3"]);
        assert_eq!(queue.depth().await?, 1);
        let [_first, _second, third] = held;
        third.ack()?;
        assert_eq!(next(&mut low).await?.text()?, "4");
    }

    async fn a_standby_takes_over_and_a_deserted_queue_goes(builder) {
        let client = builder.connect().await?;
        let spec = QueueSpec::classic("one").single_active_consumer().auto_delete();
        let queue = client.queue(spec).await?;
        let (mut active, mut standby) = (queue.consume().await?, queue.consume().await?);
        for body in ["1", "2"] {
            queue.publish(body).await?;
            next(&mut active).await?.ack()?;
        }
        active.close().await?;
        queue.publish("3").await?;
        assert_eq!(next(&mut standby).await?.text()?, "3");
        standby.close().await?;
        eventually_eq("its end", Some(ReplyCode::NOT_FOUND), async || code(queue.info().await)).await;
    }

    async fn requeues_are_counted_up_to_the_limit(builder) {
        let client = builder.connect().await?;
        let mut dead = client.queue("dead").await?.consume().await?;
        let spec = dying_into(QueueSpec::quorum("work"), "dead").argument("x-delivery-limit", 2);
        let queue = client.queue(spec).await?;
        let mut consumer = queue.consume().await?;
        queue.publish("poison").await?;
        for count in 0..3 {
            let delivery = next(&mut consumer).await?;
            assert_eq!((delivery.delivery_count(), delivery.redelivered()), (count, count > 0));
            delivery.requeue()?;
        }
        let reason = next(&mut dead).await?.header_text("x-first-death-reason");
        assert_eq!(reason.unwrap(), "delivery_limit");
    }

    async fn a_message_expires_only_at_the_head_and_an_unused_queue_expires(builder) {
        let client = builder.connect().await?;
        let mut dead = client.queue("dead").await?.consume().await?;
        let queue = client.queue(dying_into(QueueSpec::classic("waiting"), "dead")).await?;
        let unused = client.queue(QueueSpec::classic("unused").expires_after(MOMENT)).await?;
        let start = Instant::now();
        queue.publish(Message::text("slow").expires_in(MOMENT * 2)).await?;
        queue.publish(Message::text("quick").expires_in(MOMENT / 4)).await?;
        for body in ["slow", "quick"] {
            let letter = next(&mut dead).await?;
            assert_eq!((letter.text()?, letter.properties().expiration()), (body, None));
            assert!(start.elapsed() >= MOMENT * 2 - Duration::from_millis(2));
        }
        // A look counts as use.
        let look = async || {
            sleep(MOMENT * 2).await;
            code(unused.info().await)
        };
        eventually_eq("its end", Some(ReplyCode::NOT_FOUND), look).await;
    }

    async fn a_delayed_message_keeps_its_route_and_is_never_early(builder) {
        let client = builder.connect().await?;
        let events = client.exchange(ExchangeSpec::topic("events")).await?;
        let mut consumer = events.subscribe(["trial.*"]).await?;
        let start = Instant::now();
        events.publish_after(MOMENT * 4, "trial.ended", "user 7").await?;
        let delivery = next(&mut consumer).await?;
        assert!(start.elapsed() >= MOMENT * 4);
        assert_eq!((delivery.routing_key().to_str()?, delivery.text()?), ("trial.ended", "user 7"));
    }

    async fn a_worker_retries_and_then_buries_a_job(builder) {
        let client = builder.connect().await?;
        let queue = client.queue(QueueSpec::quorum("jobs")).await?;
        let mut dead = client.queue("jobs.dead").await?.consume().await?;
        queue.publish("doomed").await?;
        let (seen, (stop, stopped)) = (Arc::new(Mutex::new(Vec::new())), tokio::sync::oneshot::channel::<()>());
        let attempts = seen.clone();
        let worker = queue.worker().backoff(Backoff::new(MOMENT, MOMENT)).shutdown_on(stopped);
        let running = tokio::spawn(worker.run(move |job| {
            attempts.lock().unwrap().push(job.attempt());
            async { Err::<(), _>(Failure::from("no")) }
        }));
        assert_eq!(next(&mut dead).await?.text()?, "doomed");
        drop(stop);
        running.await.unwrap()?;
        assert_eq!(*seen.lock().unwrap(), [1, 2, 3]);
    }

    async fn a_request_gets_its_reply_from_another_client(builder) {
        let (caller, server) = (builder.clone().connect().await?, builder.connect().await?);
        let mut requests = server.queue("upper").await?.consume().await?;
        let serve = async {
            let request = next(&mut requests).await?;
            server.reply(&request, request.text()?.to_uppercase()).await?;
            request.ack()
        };
        let upper = caller.queue("upper").await?;
        let (reply, ()) = tokio::try_join!(upper.request("hello", Duration::from_secs(30)), serve)?;
        assert_eq!(reply.text()?, "HELLO");
    }
}
