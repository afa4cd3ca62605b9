//! The commands in `docs/cli.md`.

use super::rig::Rig;

/// Each `sh` block has to succeed, and to print the `text` block after it, where `…` is anything.
#[tokio::test]
async fn the_manual_does_what_it_says() {
    let rig = Rig::new().await;
    let (mut printed, mut blocks) = (String::new(), 0);
    for block in include_str!("../../../docs/cli.md").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                printed = rig.shell(&format!("set -e\n{script}")).end().await.success();
                blocks += 1;
            }
            ("text", expected) => {
                expected.split('…').fold(&*printed, |rest, piece| {
                    rest.split_once(piece).unwrap_or_else(|| panic!("{piece} in:\n{printed}")).1
                });
            }
            _ => {}
        }
    }
    assert!(blocks >= 10, "{blocks}");
}
