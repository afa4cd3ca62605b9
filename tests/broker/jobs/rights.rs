//! Users with few rights. The permissions are read from the docs.

use leveret::ErrorKind;
use leveret::jobs::DONE;

use super::*;
use crate::support::{PATIENCE, Peer, method};

const PAGES: [&str; 2] =
    [include_str!("../../../docs/jobs.md"), include_str!("../../../docs/delays.md")];

/// The URL of a user with the rights that the docs give to `user`.
async fn documented(vhost: &Vhost, user: &str) -> String {
    let command = format!("rabbitmqctl set_permissions -p VHOST {user} ");
    let mut lines = PAGES.iter().flat_map(|page| page.lines());
    let patterns = lines.find_map(|line| line.strip_prefix(&command)).unwrap();
    let patterns = Vec::from_iter(patterns.split('\'').skip(1).step_by(2));
    url_with_rights(vhost, user, patterns.try_into().unwrap()).await
}

async fn open(url: String, queue: &str) -> Queue {
    leveret::connect(url).await.unwrap().queue(queue).await.unwrap()
}

/// Fails the first 25 jobs for good.
fn picky(queue: &Queue) -> Running {
    Running::start(queue.worker().backoff(SHORT_BACKOFF), |job| async move {
        if number(&job) < 25 { Err("no luck".into()) } else { DONE }
    })
}

#[tokio::test]
async fn a_worker_needs_rights_on_its_own_names_alone() {
    let (vhost, client) = connect().await;
    let orders = client.queue("orders").await.unwrap();
    fill(&orders, 40).await;
    orders.get().await.unwrap().unwrap().hand_back().unwrap();
    let worker = picky(&open(documented(&vhost, "worker").await, "orders").await);

    eventually_eq("dead letters", 25, async || worker.monitor.counts().dead_lettered).await;
    assert_eq!(worker.stop().await, (15, 75, 25));
    assert_eq!(vhost.queues().await, ["orders", "orders.dead", "orders.notes"]);
}

#[tokio::test]
async fn a_worker_that_may_only_read_keeps_the_good_jobs_flowing_and_says_what_it_lacks() {
    let (vhost, client) = connect().await;
    fill(&client.queue("orders").await.unwrap(), 40).await;
    let worker = picky(&open(documented(&vhost, "reader").await, "orders").await);
    worker.has_counts(0, 25, 15).await;
    let reason = worker.monitor.ready().unwrap_err();
    let missing = r#""orders.dead" needs the write permission on "amq.default""#;
    assert!(
        reason.kind() == ErrorKind::Refused && reason.to_string().contains(missing),
        "{reason}"
    );

    vhost.force_close().await;
    client.queue("orders").await.unwrap().publish("40").await.unwrap();
    worker.has_counts(0, 25, 16).await;
    assert_eq!(worker.stop().await, (16, 75, 0));
    expect_counts(&vhost, "orders", 25, 0).await;
}

#[tokio::test]
async fn a_worker_that_may_not_create_its_dead_letter_queue_says_so_and_uses_it_once_it_is_there() {
    let (vhost, client) = connect().await;
    fill(&client.queue("orders").await.unwrap(), 1).await;
    let url = url_with_rights(&vhost, "writer", ["^$", r"^amq\.default$", "^orders$"]).await;
    let worker = picky(&open(url, "orders").await);
    worker.has_counts(0, 1, 0).await;
    let reason = worker.monitor.ready().unwrap_err().to_string();
    assert!(reason.contains(r#""orders.dead" is missing, and needs the configure"#), "{reason}");

    client.queue("orders.dead").await.unwrap();
    expect_counts(&vhost, "orders.dead", 1, 0).await;
    eventually("readiness", async || worker.monitor.ready().is_ok()).await;
}

#[tokio::test]
async fn a_long_pause_that_may_not_wait_on_the_broker_waits_in_the_worker() {
    let (vhost, client) = connect().await;
    fill(&client.queue("orders").await.unwrap(), 20).await;
    let orders = open(documented(&vhost, "worker").await, "orders").await;
    let backoff = Backoff::fixed(Duration::from_secs(3600));
    let worker = Running::failing(orders.worker().backoff(backoff));
    worker.has_counts(20, 0, 0).await;
    worker.monitor.ready().unwrap();

    let large = leveret::Message::bytes(vec![0; 8 << 20]).transient();
    let admin = client.queue("orders").await.unwrap();
    admin.publish_batch(vec![large; 8]).await.into_result().unwrap();
    worker.has_counts(28, 0, 0).await;
    assert_eq!(worker.monitor.ready().unwrap_err().kind(), ErrorKind::Limit);
}

#[tokio::test]
async fn a_program_that_delays_needs_only_the_names_under_its_prefix() {
    let (vhost, admin) = connect().await;
    admin.exchange(leveret::ExchangeSpec::topic("events")).await.unwrap();
    admin.queue(QueueSpec::named("orders").bind("events", "order.*")).await.unwrap();
    let builder = Client::builder().url(documented(&vhost, "delayer").await);
    let client = builder.delay_prefix("shop.").connect().await.unwrap();

    let delay = Duration::from_millis(600);
    client.queue("orders").await.unwrap().publish_after(delay, "job").await.unwrap();
    let events = client.exchange("events").await.unwrap();
    events.publish_after(delay, "order.new", "job").await.unwrap();
    expect_counts(&vhost, "orders", 2, 0).await;
    assert!(vhost.queues().await.iter().all(|name| name == "orders" || name.starts_with("shop.")));
}

#[tokio::test]
async fn a_requester_only_writes_and_a_replier_also_reads() {
    let (vhost, admin) = connect().await;
    admin.queue("prices").await.unwrap();
    let asking = open(documented(&vhost, "requester").await, "prices").await;
    let answering = open(documented(&vhost, "replier").await, "prices").await;

    let (reply, ()) = tokio::join!(asking.request("apples", PATIENCE), async {
        let request = answering.consume().await.unwrap().recv().await.unwrap().unwrap();
        answering.client().reply(&request, "12").await.unwrap();
    });
    assert_eq!(reply.unwrap().text().unwrap(), "12");
}

#[tokio::test]
async fn stuck_jobs_that_are_worn_by_restarts_hold_up_no_good_one() {
    let (vhost, client) = connect().await;
    let orders = client.queue(QueueSpec::quorum("orders")).await.unwrap();
    fill(&orders, 25).await;
    let reader = open(documented(&vhost, "reader").await, "orders").await;
    for _ in 0..4 {
        orders.publish("25").await.unwrap();
        let worker = picky(&reader);
        worker.has_counts(0, 25, 1).await;
        worker.stop().await;
    }
}

/// RabbitMQ 4.3 lets a user look only for a queue on which it has a permission.
#[tokio::test]
async fn a_delay_needs_no_right_to_look_for_its_queue() {
    let peer = Peer::listen().await;
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let exchange = client.unwrap().default_exchange();
    let delay = exchange.publish_after(Duration::from_secs(1), "orders", "job");
    let (delayed, ()) = tokio::join!(delay, async {
        let look = session.serve_until(method::QUEUE_DECLARE).await;
        let refusal = "ACCESS_REFUSED - configure access to queue 'orders' in vhost '/' refused";
        session.close_channel(look.channel, 403, refusal, look.id).await;
        session.serve_until(method::CHANNEL_CLOSE_OK).await;
        let publish = session.next_publish().await;
        assert_eq!(publish.exchange, "leveret.v1.delay.03");
        session.ack(publish.channel, 1, false).await;
    });
    delayed.unwrap();
}
