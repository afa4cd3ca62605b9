//! Mends the network, lets everything finish, and compares the application's view with the broker's.

use std::collections::BTreeSet;

use leveret::{ErrorKind, Status};

use crate::app::Published;
use crate::broker::Record;
use crate::script::{Act, Mishap, Step, Target};
use crate::waiter::Waiter;
use crate::world::World;

pub fn conclude(mut world: World, resends: bool) {
    world.cuts.clear();
    world.play(Step::Broker(Mishap::Alarm(false)));
    // Longer than the longest pause before a refused queue is tried again.
    for millis in [500, 5_500] {
        world.play(Step::Broker(Mishap::Reap));
        world.play(Step::Wait(millis));
    }
    assert!(!world.app.is_waiting());
    assert_eq!(world.app.session.status(), Status::Connected);
    check_topology(&world);
    check_isolation(&mut world);

    while world.app.ack_all() {
        world.play(Step::Flow(2));
    }
    close(&mut world);

    let record = &world.broker.record;
    world.app.published.iter().for_each(|(number, it)| check_publish(*number, it, record, resends));
    let is_ok = |it: &&Published| it.target == Target::Twins && matches!(it.result, Some(Ok(())));
    let twins = world.app.published.values().filter(is_ok).count();
    assert!(twins <= record.twins_stored, "{twins} twins got Ok, and fewer were stored");
    let lost_in_faults: BTreeSet<_> =
        world.app.acked.intersection(&record.revoked).copied().collect();
    assert_eq!(world.app.acked, &record.acked | &lost_in_faults, "the acks differ");
}

fn check_topology(World { app, broker, .. }: &World) {
    let name = |queue: &leveret::internals::Entity| queue.name().as_str().to_owned();
    let mut consumed: Vec<_> = app.consumers.iter().map(|consumer| name(&consumer.queue)).collect();
    let mut on_broker = broker.consumers();
    consumed.sort();
    on_broker.sort();
    assert_eq!(consumed, on_broker, "the consumers differ");

    assert!(broker.has_fanout());
    let held: BTreeSet<_> =
        app.queues.iter().map(|queue| name(queue)).chain(consumed.clone()).collect();
    for queue in &held {
        // Only a consumer notices that an operator has deleted its queue.
        let may_be_gone = broker.record.deleted.contains(queue) && !consumed.contains(queue);
        assert!(broker.is_bound(queue) || may_be_gone, "{queue} is missing or unbound");
    }
    let private = broker.queues().filter(|queue| queue.starts_with("amq.gen"));
    private.for_each(|queue| assert!(held.contains(queue), "{queue} is left over"));
}

/// A stalled queue that is flooded keeps neither the room nor a channel from another.
fn check_isolation(world: &mut World) {
    (0..20).for_each(|_| world.play(Step::App(Act::Publish(Target::Stalled, 1_000))));
    world.play(Step::Flow(2));
    world.play(Step::App(Act::Publish(Target::Sink, 0)));
    world.play(Step::Wait(100));
    let healthy = world.app.published.values().last().unwrap();
    assert!(matches!(healthy.result, Some(Ok(()))), "{:?} beside a stalled queue", healthy.result);
    world.play(Step::Wait(3_100));
}

fn close(world: &mut World) {
    let closer = Waiter::new();
    world.app.session.close(world.app.now);
    assert!(closer.poll(|waker| world.app.session.poll_closed(waker)).is_none());
    world.play(Step::Flow(6));
    let closed = closer.poll(|waker| world.app.session.poll_closed(waker)).expect("a prompt close");
    let any_detached =
        world.app.published.values().any(|it| it.result.is_none() && it.given_up_at.is_none());
    assert!(closed.is_ok() || any_detached, "{closed:?}");
    assert!(world.app.consumers_have_ended());
}

fn check_publish(number: u64, published: &Published, record: &Record, resends: bool) {
    let arrivals = record.arrivals.get(&number).map_or(&[][..], Vec::as_slice);
    if let Some(channel) = published.given_up_at {
        assert!(
            arrivals.iter().all(|it| *it <= channel),
            "{number} was sent after it was given up"
        );
    }
    let Some(result) = &published.result else { return };
    let holds = match result.as_ref().map_err(leveret::Error::kind) {
        // The twins are counted together.
        Ok(()) | Err(ErrorKind::Unroutable | ErrorKind::Nacked)
            if published.target == Target::Twins =>
        {
            true
        }
        Ok(()) => record.routed_and_confirmed.contains(&number),
        Err(ErrorKind::Unroutable) => record.returned.contains(&number),
        Err(ErrorKind::Nacked) => published.target == Target::FullQueue,
        Err(ErrorKind::Refused) => {
            matches!(published.target, Target::MissingExchange | Target::TooLarge)
        }
        Err(ErrorKind::NotSent) => arrivals.is_empty(),
        Err(ErrorKind::Unknown) => {
            !resends || result.as_ref().is_err_and(leveret::Error::is_timeout)
        }
        Err(_) => false,
    };
    assert!(holds, "message {number} to {:?} ended as {result:?}", published.target);
    assert!(resends || arrivals.len() <= 1, "{number} was resent with resending off");
}
