//! The state machine, with work in flight and a broker that may say anything. It must not panic,
//! spin or hoard memory, it must keep to the protocol itself, and every wait must end on time.

#![no_main]

#[path = "../../../tests/codec/heap.rs"]
mod heap;

mod audit;
mod broker;
mod driver;
mod user;

use std::time::Duration;

use arbitrary::Arbitrary;
use leveret::internals::Options;

use self::broker::Remark;
use self::driver::Driver;
use self::user::{Action, User};

const MAX_STEPS: usize = 200;
const MAX_MEMORY: usize = 8 << 20;

/// The deadline of every wait.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The session takes deadlines in steps, so it may be this late.
const SLACK: Duration = Duration::from_millis(50);

#[derive(Arbitrary, Debug)]
struct Script<'a> {
    settings: Settings,
    steps: Vec<Step<'a>>,
}

#[derive(Arbitrary, Debug)]
struct Settings {
    starts_unconnected: bool,
    fails_fast: bool,
    never_resends: bool,
    has_little_room: bool,
    has_few_channels: bool,
    has_few_tries: bool,
    has_no_heartbeat: bool,
}

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    /// The user acts, and the driver does not get to run.
    Act(Action),
    ActAndServe(Action),
    Say(Remark<'a>),
    /// The broker answers all that it is asked, until nothing is left.
    Serve,
    /// How many bytes the socket takes from now on; `None` is all.
    Throttle(Option<u8>),
    Cut,
    Wait {
        millis: u16,
    },
    WaitForDeadline,
    Close,
}

libfuzzer_sys::fuzz_target!(|script: Script<'_>| {
    let peak = heap::peak_during(|| run(script));
    assert!(peak <= MAX_MEMORY, "{peak} bytes were allocated");
});

fn run(Script { settings, steps }: Script<'_>) {
    let mut driver = Driver::start(settings.options(), settings.fails_fast);
    let mut user = User::default();
    if !settings.starts_unconnected {
        driver.serve();
    }
    for step in steps.into_iter().take(MAX_STEPS) {
        match step {
            Step::Act(action) => user.act(action, &mut driver),
            Step::ActAndServe(action) => {
                user.act(action, &mut driver);
                driver.serve();
            }
            Step::Say(remark) => driver.hear(remark),
            Step::Serve => driver.serve(),
            Step::Throttle(room) => driver.throttle(room.map(usize::from)),
            Step::Cut => driver.cut(),
            Step::Wait { millis } => driver.wait(Duration::from_millis(millis.into())),
            Step::WaitForDeadline => driver.wait_for_deadline(),
            Step::Close => user.close(&mut driver),
        }
        user.poll(&mut driver);
    }

    user.close(&mut driver);
    driver.run();
    user.poll(&mut driver);
    while !driver.has_exited() {
        assert!(driver.session.deadline().is_some(), "nothing would end the close");
        driver.wait_for_deadline();
        user.poll(&mut driver);
    }
    user.assert_all_ended();
}

impl Settings {
    fn options(&self) -> Options {
        let default = Options::default();
        Options {
            resend: !self.never_resends,
            max_pending_messages: if self.has_little_room { 2 } else { 4096 },
            channel_max: if self.has_few_channels { 3 } else { 0 },
            reconnect_tries: self.has_few_tries.then_some(2),
            heartbeat: if self.has_no_heartbeat { 0 } else { default.heartbeat },
            request_timeout: TIMEOUT,
            publish_timeout: TIMEOUT,
            close_timeout: TIMEOUT,
            ..default
        }
    }
}
