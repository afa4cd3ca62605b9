//! `send` and `receive`, side by side.

use super::Program;
use crate::basics::rig::Rig;

#[tokio::test]
async fn after_ctrl_c_every_greeting_is_either_printed_or_still_queued() {
    let rig = Rig::new().await;
    let mut receiver = Program::start("receive", &rig.vhost.url(), &[]);
    let mut sender = Program::start("send", &rig.vhost.url(), &[]);
    receiver.expect("received hello 2").await;
    let received = receiver.press_ctrl_c().await;
    sender.expect(&format!("sent hello {}", received.len() + 1)).await;
    let sent = sender.press_ctrl_c().await;

    let queued = rig.drain("greetings").await;
    let printed = received.iter().map(|line| line.strip_prefix("received ").unwrap());
    let accounted_for = printed.chain(queued.iter().map(String::as_str));
    assert_eq!(sent, accounted_for.map(|text| format!("sent {text}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn both_ride_out_a_lost_connection() {
    let rig = Rig::new().await;
    let proxy = rig.vhost.proxy();
    let mut receiver = Program::start("receive", &rig.vhost.url_via(&proxy), &[]);
    let sender = Program::start("send", &rig.vhost.url_via(&proxy), &[]);
    receiver.expect("received hello 1").await;
    proxy.cut();
    for number in 2..=4 {
        receiver.expect(&format!("received hello {number}")).await;
    }
    sender.press_ctrl_c().await;
    receiver.press_ctrl_c().await;
}
