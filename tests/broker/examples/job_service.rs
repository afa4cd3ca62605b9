//! `job_service`.

use leveret::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Program;
use crate::basics::rig::{Rig, take};
use crate::support::eventually;

async fn fetch(address: &str, path: &str) -> String {
    let (mut stream, mut page) =
        (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut page).await.unwrap();
    page
}

#[tokio::test]
async fn invoices_are_charged_retried_or_set_aside_and_reminders_follow() {
    let rig = Rig::new().await;
    // Beside the three that the service publishes itself.
    let invoices = rig.queue("invoices").await;
    for number in 10..18 {
        let invoice = Message::json(format!(r#"{{"number":{number},"card":"Good"}}"#));
        invoices.publish(invoice.header("request-id", format!("request-{number}"))).await.unwrap();
    }
    invoices.publish("no invoice").await.unwrap();

    let mut service = Program::start("job_service", &rig.vhost.url(), &[]);
    for number in (1..=2).chain(10..18) {
        service.expect(&format!("reminder for invoice {number}, from request-{number}")).await;
    }
    eventually("two dead letters", async || rig.vhost.ready("invoices.failed").await == 2).await;
    let address = service.after("serving /metrics and /ready at ").await;
    assert!(fetch(&address, "/ready").await.starts_with("HTTP/1.0 200"));
    for line in [
        r#"leveret_jobs_total{queue="invoices",outcome="succeeded"} 10"#,
        r#"leveret_jobs_total{queue="invoices",outcome="dead_lettered"} 2"#,
        r#"leveret_publishes_total{outcome="returned"} 0"#,
    ] {
        eventually(line, async || fetch(&address, "/metrics").await.lines().any(|it| it == line))
            .await;
    }
    let printed = service.press_ctrl_c().await;
    assert_eq!(printed.last().unwrap(), "10 charged, 2 set aside");

    let count = |start: &str| printed.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!([1, 2, 3].map(|number| count(&format!("charging invoice {number},"))), [1, 2, 3]);
    assert_eq!(count("reminder"), 10);
    let at_the_bank = printed.iter().scan(0, |calls, line| {
        *calls += i32::from(line.starts_with("charging")) - i32::from(line.starts_with("the bank"));
        Some(*calls)
    });
    assert_eq!(at_the_bank.max(), Some(5));

    rig.expect_counts("invoices", 0, 0).await;
    rig.expect_counts("reminders", 0, 0).await;
    let dead = take(&mut rig.queue("invoices.failed").await.consume().await.unwrap(), 2).await;
    assert_eq!(dead[0].text().unwrap(), "no invoice");
    assert_eq!(dead[0].header("leveret-v1-attempts").unwrap().unwrap().as_i64(), Some(1));
    assert_eq!(dead[1].text().unwrap(), r#"{"number":3,"card":"Declined"}"#);
    assert_eq!(dead[1].header("request-id").unwrap(), Some("request-3".into()));
    assert_eq!(dead[1].header("leveret-v1-error").unwrap(), Some("declined".into()));
}
