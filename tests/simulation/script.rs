//! What can happen. A `usize` picks one of whatever there is to pick from.

use leveret::internals::Abandon;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Debug)]
pub struct Script {
    pub resend: bool,
    /// Whether the broker allows so few channels that all destinations share one.
    pub has_few_channels: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    App(Act),
    Broker(Mishap),
    /// The broker gets this many bytes, or the client does.
    Write(usize),
    Read(usize),
    /// Another client changes the binding of the twins' exchange.
    Rebind(Route),
    /// The broker confirms one pending publish, or all up to it.
    Confirm(usize, bool),
    /// Everything that can move does, this many times over.
    Flow(usize),
    /// Milliseconds pass while the network works, or while it is frozen.
    Wait(u64),
    Freeze(u64),
    /// The connection ends once this many more bytes have passed. If it lingers, the broker keeps
    /// its exclusive queues for a while.
    Cut {
        after: usize,
        lingers: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Act {
    Publish(Target, usize),
    /// So many twins.
    PublishTwins(usize),
    AbandonPublish(usize, Abandon),
    Declare(Kind),
    DropQueue(usize),
    Subscribe(usize),
    Unsubscribe(usize),
    /// Takes up to this many deliveries from each consumer.
    Take(usize),
    Settle(usize, Verdict),
    Get(usize),
    Depth(usize),
    AbandonCall(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The queue that always exists.
    Sink,
    /// The exchange that every declared queue is bound to.
    Fanout,
    Unroutable,
    FullQueue,
    MissingExchange,
    /// A body over the broker's limit, yet too small for the client to doubt.
    TooLarge,
    /// A queue that never confirms.
    Stalled,
    /// Identical messages, to an exchange whose [`Route`] changes.
    Twins,
}

/// Where the exchange of the twins leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    Nowhere,
    FullQueue,
    Sink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Durable,
    Transient,
    Exclusive,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Requeue,
    HandBack,
    Drop,
    Hold,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    ForceClose,
    Restart,
    /// An operator deletes a queue that has a consumer.
    DeleteQueue(usize),
    /// A consumer timeout closes a channel.
    TimeOutChannel(usize),
    Alarm(bool),
    /// The broker notices its dead connections.
    Reap,
}

pub fn scripts() -> impl Strategy<Value = Script> {
    let steps = prop::collection::vec(step(), 1..200);
    (prop::bool::weighted(0.85), prop::bool::weighted(0.25), steps)
        .prop_map(|(resend, has_few_channels, steps)| Script { resend, has_few_channels, steps })
}

fn pick() -> impl Strategy<Value = usize> {
    0..32usize
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        50 => act().prop_map(Step::App),
        3 => mishap().prop_map(Step::Broker),
        8 => (1..300usize).prop_map(Step::Write),
        8 => (1..300usize).prop_map(Step::Read),
        8 => select(&[Route::Nowhere, Route::FullQueue, Route::Sink][..]).prop_map(Step::Rebind),
        6 => (pick(), any::<bool>()).prop_map(|(which, multiple)| Step::Confirm(which, multiple)),
        20 => (1..6usize).prop_map(Step::Flow),
        5 => (1..400u64).prop_map(Step::Wait),
        1 => (1..4_000u64).prop_map(Step::Wait),
        1 => (1..4_000u64).prop_map(Step::Freeze),
        3 => (prop_oneof![Just(0), 0..1_500usize], any::<bool>())
            .prop_map(|(after, lingers)| Step::Cut { after, lingers }),
    ]
}

fn act() -> impl Strategy<Value = Act> {
    use {Kind::*, Target::*, Verdict::*};
    let target = prop_oneof![
        10 => select(&[Sink, Fanout, Fanout][..]),
        3 => select(&[Unroutable, Unroutable, FullQueue, MissingExchange, TooLarge, Stalled][..]),
    ];
    let abandon = select(&[Abandon::Withdraw, Abandon::Detach][..]);
    let verdict = select(&[Ack, Ack, Ack, Ack, Requeue, HandBack, Drop, Hold][..]);
    prop_oneof![
        16 => (target, prop_oneof![20 => 0..40usize, 1 => 4_000..9_000usize])
            .prop_map(|(target, padding)| Act::Publish(target, padding)),
        6 => (1..4usize).prop_map(Act::PublishTwins),
        2 => (pick(), abandon).prop_map(|(which, how)| Act::AbandonPublish(which, how)),
        3 => select(&[Durable, Transient, Exclusive, Private][..]).prop_map(Act::Declare),
        1 => pick().prop_map(Act::DropQueue),
        4 => pick().prop_map(Act::Subscribe),
        1 => pick().prop_map(Act::Unsubscribe),
        8 => (1..5usize).prop_map(Act::Take),
        12 => (pick(), verdict).prop_map(|(which, how)| Act::Settle(which, how)),
        2 => pick().prop_map(Act::Get),
        2 => pick().prop_map(Act::Depth),
        1 => pick().prop_map(Act::AbandonCall),
    ]
}

fn mishap() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        Just(Mishap::ForceClose),
        Just(Mishap::Restart),
        pick().prop_map(Mishap::DeleteQueue),
        pick().prop_map(Mishap::TimeOutChannel),
        any::<bool>().prop_map(Mishap::Alarm),
        Just(Mishap::Reap),
    ]
}

/// The index that `which` picks among `count` things.
pub fn among(which: usize, count: usize) -> Option<usize> {
    which.checked_rem(count)
}
