//! The copy that replaces a failed job: what it keeps, where it goes, and when it cannot be made.

use leveret::jobs::DONE;
use leveret::{ErrorKind, ExchangeSpec, Message, Property, Table};

use super::*;
use crate::support::method;

#[tokio::test]
async fn a_retry_goes_to_its_own_queue_alone_and_looks_as_it_was_published() {
    let (vhost, client) = connect().await;
    let user = format!("producer-{}", vhost.name());
    vhost.add_user(&user, "secret").await;
    let producer = Client::builder().url(vhost.url()).credentials(&user, "secret");
    let producer = producer.connect().await.unwrap();
    let orders = producer.exchange(ExchangeSpec::direct("orders")).await.unwrap();
    let queues = both_types(&client).await;
    for queue in &queues {
        queue.bind("orders", "order.paid").await.unwrap();
    }
    for (queue, key) in [("sibling", "order.paid"), ("cc", "cc"), ("bcc", "bcc")] {
        client.queue(QueueSpec::named(queue).bind("orders", key)).await.unwrap();
    }
    let headers =
        Table::new().with("CC", vec![Value::from("cc")]).with("trace", Table::new().with("id", 7));
    let message = Message::json("{}").headers(&headers).header("BCC", vec![Value::from("bcc")]);
    let message = message.user_id(&user).expiration("600000").message_id("m1").priority(3);
    orders.publish("order.paid", message).await.unwrap();

    for queue in queues {
        // The second attempt is made in place, and the third on the copy that a shutdown leaves.
        let first = Running::start(queue.worker().backoff(NO_BACKOFF), |job| async move {
            Err(Failure::retry_after(Duration::from_secs((job.attempt() - 1).into())))
        });
        first.has_started(2).await;
        let mut jobs = first.jobs();
        first.stop().await;
        let second = Running::failing(queue.worker());
        let dead = next_in(&vhost, &client, &format!("{}.dead", queue.name())).await;
        jobs.extend(second.jobs());
        assert!(jobs.iter().map(|job| job.attempt()).eq(1..=3));
        for job in jobs {
            assert!(job.exchange() == "orders" && job.routing_key() == "order.paid", "{job:?}");
            let (properties, mut seen) = (job.properties(), job.headers().unwrap());
            // RabbitMQ 3.10 adds this even to a first delivery.
            seen.remove("x-delivery-count");
            assert_eq!(seen, headers);
            assert_eq!(properties.user_id().unwrap(), user.as_str());
            assert_eq!(job.checked_user_id().is_some(), job.attempt() < 3);
            assert_eq!(properties.expiration().unwrap(), "600000");
            assert_eq!(properties.content_type().unwrap(), "application/json");
            assert_eq!(properties.priority(), Some(3));
        }
        let mut kept = dead.headers().unwrap();
        kept.remove("leveret-v1-failed-at").unwrap();
        let expected = Table::new()
            .with("trace", headers.get("trace").unwrap().clone())
            .with("leveret-v1-queue", queue.name())
            .with("leveret-v1-exchange", "orders")
            .with("leveret-v1-routing-key", "order.paid")
            .with("leveret-v1-attempts", 3i64)
            .with("leveret-v1-error", "no luck")
            .with("leveret-v1-cc", vec![Value::from("cc")])
            .with("leveret-v1-expiration", "600000")
            .with("leveret-v1-user-id", &user);
        assert_eq!(kept, expected);
        assert_eq!(dead.properties().message_id().unwrap(), "m1");
        assert!(dead.properties().is_persistent() && !dead.properties().has(Property::Expiration));
    }
    for queue in ["sibling", "cc", "bcc"] {
        assert_eq!(vhost.ready(queue).await, 1, "{queue}");
    }
}

#[tokio::test]
async fn queues_of_any_name_get_their_own_retries_and_dead_letters() {
    let (vhost, client) = connect().await;
    let long = "é".repeat(127);
    let names = ["a.b", "a.*", "#", &format!("{long}x"), &format!("{long}y")].map(QueueSpec::named);
    let mut workers = Vec::new();
    for spec in names.into_iter().chain([QueueSpec::private()]) {
        let queue = client.queue(spec).await.unwrap();
        queue.publish(queue.name()).await.unwrap();
        let worker = queue.worker().max_attempts(2).backoff(SHORT_BACKOFF);
        workers.push((queue.name(), Running::failing(worker)));
    }
    for (name, worker) in workers {
        worker.has_started(2).await;
        assert!(worker.jobs().iter().all(|job| job.text().unwrap() == name));
        assert_eq!(worker.stop().await, (0, 2, 1), "{name}");
    }
    assert_eq!(vhost.queues().await.iter().filter(|name| name.ends_with(".dead")).count(), 6);
}

#[tokio::test]
async fn a_job_whose_headers_fill_a_frame_is_dead_lettered_with_them() {
    let (vhost, client) = connect().await;
    let frame_max = client.broker().frame_max as usize;
    for queue in both_types(&client).await {
        let filler = Value::from("x".repeat(frame_max - 60));
        queue.publish(Message::bytes("job").header("filler", filler.clone())).await.unwrap();
        let worker = Running::failing(queue.worker().backoff(NO_BACKOFF));
        let dead_letters = format!("{}.dead", queue.name());
        let dead = next_in(&vhost, &client, &dead_letters).await;
        assert!(header(&dead, "filler") == filler);
        assert_eq!(worker.stop().await, (0, 3, 1));

        dead.hand_back().unwrap();
        expect_counts(&vhost, &dead_letters, 1, 0).await;
        assert_eq!(client.revive(&dead_letters).await.unwrap(), 1);
        expect_counts(&vhost, &queue.name(), 1, 0).await;
    }
}

#[tokio::test]
async fn a_deleted_dead_letter_queue_is_put_back() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        let dead_letters = format!("{}.dead", queue.name());
        let worker = Running::failing(queue.worker().max_attempts(2).backoff(NO_BACKOFF));
        for round in 0..2 {
            queue.publish(round.to_string()).await.unwrap();
            assert_eq!(number(&next_in(&vhost, &client, &dead_letters).await), round);
            vhost.delete_queue(&dead_letters).await;
        }
        assert_eq!(worker.stop().await, (0, 4, 2));
    }
}

#[tokio::test]
async fn a_job_is_not_acked_until_its_copy_is_confirmed_and_a_cut_loses_nothing() {
    let (vhost, proxy, client) = connect_via_proxy().await;
    let proxy = Arc::new(proxy);
    for queue in both_types(&client).await {
        let name = queue.name();
        let dead_letters = client.queue(format!("{name}.dead")).await.unwrap().name();
        let slow = proxy.clone();
        let worker = Running::start(queue.worker().max_attempts(1), move |job| {
            if job.body() == b"job" && !job.redelivered() {
                slow.delay_replies(Duration::from_secs(3600));
            }
            async { Err("no luck".into()) }
        });
        // Before its first dead letter, the worker looks for their queue.
        queue.publish("first").await.unwrap();
        expect_counts(&vhost, &dead_letters, 1, 0).await;
        expect_counts(&vhost, &name, 0, 0).await;
        proxy.forget_sent();
        let direct = leveret::connect(vhost.url()).await.unwrap();
        direct.queue(&*name).await.unwrap().publish("job").await.unwrap();
        expect_counts(&vhost, &dead_letters, 2, 0).await;
        assert_eq!(proxy.sent_methods(method::BASIC_ACK).len(), 0);
        assert_eq!(vhost.unacked(&name).await, 1);

        proxy.refuse();
        proxy.cut();
        proxy.delay_replies(Duration::ZERO);
        proxy.admit();
        worker.has_started(3).await;
        worker.stop().await;
        expect_counts(&vhost, &name, 0, 0).await;
        assert!(vhost.ready(&dead_letters).await >= 3);
    }
}

#[tokio::test]
async fn a_job_whose_copy_is_refused_waits_unacked_without_spinning_or_blocking_others() {
    let (vhost, client) = connect().await;
    let full = client.queue(QueueSpec::classic("full").max_length(1)).await.unwrap();
    for queue in both_types(&client).await {
        full.purge().await.unwrap();
        full.publish("in the way").await.unwrap();
        fill(&queue, 5).await;
        let (published, began) = (client.counters().published, std::time::Instant::now());
        let worker = queue.worker().concurrency(1).max_attempts(1).dead_letter("full");
        let worker = Running::start(worker, |job| async move {
            if number(&job) == 0 { Err("no luck".into()) } else { DONE }
        });
        eventually("a second try", async || client.counters().published >= published + 2).await;
        assert!(began.elapsed() >= Duration::from_millis(500));
        expect_counts(&vhost, &queue.name(), 0, 1).await;

        full.purge().await.unwrap();
        expect_counts(&vhost, &queue.name(), 0, 0).await;
        assert_eq!(worker.stop().await, (4, 1, 1));
    }
}

#[tokio::test]
async fn a_failing_job_is_dead_lettered_by_its_attempts_and_not_by_a_delivery_limit() {
    let (vhost, client) = connect().await;
    client.queue("dropped").await.unwrap();
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 4);
    let spec = spec.dead_letter_exchange("").dead_letter_routing_key("dropped");
    let queue = client.queue(spec).await.unwrap();
    queue.publish("job").await.unwrap();
    let worker = Running::failing(queue.worker().max_attempts(25).backoff(NO_BACKOFF));

    let dead = next_in(&vhost, &client, "jobs.dead").await;
    assert_eq!(header(&dead, "leveret-v1-attempts").as_i64(), Some(25));
    assert_eq!(worker.stop().await, (0, 25, 1));
    assert_eq!(vhost.ready("dropped").await, 0);
}

/// A quorum queue stores even a transient job, and a classic dead-letter queue would not.
#[tokio::test]
async fn the_copy_of_a_transient_job_is_persistent_and_its_handler_cannot_tell() {
    let (vhost, client) = connect().await;
    let queue = client.queue(QueueSpec::quorum("jobs")).await.unwrap();
    let plain = Message::text("job").without(Property::DeliveryMode);
    for message in [plain.clone(), plain.transient()] {
        queue.publish(message).await.unwrap();
        let worker = Running::failing(queue.worker().max_attempts(3).backoff(NO_BACKOFF));
        let dead = next_in(&vhost, &client, "jobs.dead").await;
        assert!(dead.properties().is_persistent());
        dead.ack().unwrap();
        let modes = Vec::from_iter(worker.jobs().iter().map(|it| it.properties().delivery_mode()));
        assert!(modes[0] != Some(2) && modes == [modes[0]; 3], "{modes:?}");
        worker.stop().await;
    }
}

#[tokio::test]
async fn a_job_that_fails_after_its_connection_is_lost_gets_no_second_life() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        queue.publish("job").await.unwrap();
        let release = Arc::new(tokio::sync::Notify::new());
        let released = release.clone();
        let worker = Running::start(queue.worker().concurrency(1).max_attempts(1), move |job| {
            let released = released.clone();
            async move {
                if !job.redelivered() {
                    released.notified().await;
                    Err("no luck")?;
                }
                DONE
            }
        });
        worker.has_started(1).await;
        let reconnects = client.counters().reconnects;
        vhost.force_close().await;
        eventually("a reconnect", async || client.counters().reconnects > reconnects).await;
        eventually_eq("the status", leveret::Status::Connected, async || client.status()).await;
        release.notify_one();

        worker.has_started(2).await;
        assert_eq!(worker.stop().await, (1, 1, 0));
    }
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_revived_outlasts_a_delivery_limit() {
    let (vhost, client) = connect().await;
    client.queue(QueueSpec::quorum("jobs.dead").argument("x-delivery-limit", 2)).await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let worker = Running::failing(queue.worker().max_attempts(1));
    worker.has_started(1).await;
    worker.stop().await;
    queue.delete().await.unwrap();

    for _ in 0..4 {
        assert_eq!(client.revive("jobs.dead").await.unwrap_err().kind(), ErrorKind::Unroutable);
        expect_counts(&vhost, "jobs.dead", 1, 0).await;
    }
    let dead = next_in(&vhost, &client, "jobs.dead").await;
    assert_eq!(header(&dead, "leveret-v1-error"), "no luck".into());
}
