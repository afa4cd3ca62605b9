//! Files as people save them.

use super::rig::Rig;

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn untidy_lines_give_the_same_messages() {
    let rig = Rig::new().await;
    for input in [
        "a é\n b \n".into(),
        "\u{feff}a é\r\n b \r\n".into(),
        "\n\na é\n \t\n\u{feff} b ".into(),
        "a é\r b \r".into(),
        utf16("\u{feff}a é\r\n b \r\n"),
    ] {
        rig.feed("publish -q q", input).await.success();
        assert_eq!(rig.bodies("q").await, ["a é", " b "]);
    }
}

#[tokio::test]
async fn text_in_an_unknown_encoding_needs_its_type() {
    let rig = Rig::new().await;
    for input in [b"caf\xe9\n".into(), utf16("cafe")] {
        rig.feed("publish -q q", input).await.failure(1, &["line 1: not UTF-8"]);
    }
    rig.feed("publish -q q -P 'content_type=text/plain;charset=latin1'", b"caf\xe9")
        .await
        .success();
    assert_eq!(rig.raw().await.drain("q").await, [b"caf\xe9"]);
}

#[tokio::test]
async fn json_in_any_layout_keeps_its_tokens() {
    let rig = Rig::new().await;
    let items = [r#"{"z":12345678901234567890123,"a":[1.10,1e999]}"#, r#"{"s":"] ,\" \u00e9\\"}"#];
    let [first, second] = items;
    let pretty = "{\r\n  \"z\": 12345678901234567890123,\r\n  \"a\": [\r\n    1.10,\r\n    1e999\r\n  ]\r\n}";
    for input in [
        format!("{first}\n{second}\n"),
        format!("\u{feff}\r\n{first} \r\n\r\n\t{second}"),
        format!("[{first},{second}]"),
        format!("[{first}, {second}]\n\n"),
        format!("\u{feff}[\r\n{pretty},\r\n{second},\r\n]\r\n"),
        format!("{pretty}\n{second}\n"),
    ] {
        rig.feed("publish -q q -f json", &input).await.success();
        assert_eq!(rig.bodies("q").await, items, "{input}");
    }
    for (input, items) in [("[1, 2]\n[3]\n", &["[1, 2]", "[3]"][..]), ("[ ]\n", &[]), ("", &[])] {
        rig.feed("publish -q q -f json", input).await.success();
        assert_eq!(rig.bodies("q").await, items);
    }
}

#[tokio::test]
async fn broken_json_is_named_by_its_line() {
    let rig = Rig::new().await;
    for (input, cause, good) in [
        ("1\r\n\r\n{\"a\":\r\n2", "line 3: not JSON: EOF", &["1", "2"][..]),
        ("[\n1,\n3 4,\n2\n]", "line 3: not JSON: trailing characters", &["1", "2"]),
        ("[1,\n2,\n3", "line 3: the input ends before", &["1", "2"]),
        ("[\n1]\nmore", "line 3: text follows the end of the array", &["1"]),
    ] {
        rig.feed("publish -q q -f json --on-error continue", input).await.failure(1, &[cause]);
        assert_eq!(rig.bodies("q").await, good);
    }
}

#[tokio::test]
async fn an_item_past_the_limit_is_refused_before_it_ends() {
    let rig = Rig::new().await;
    for format in ["lines", "json", "file"] {
        let endless = format!("publish -q q -f {format} --max-size 100000 /dev/zero");
        rig.run(&endless).await.failure(1, &["longer than 100000 bytes"]);
    }
    let input = format!("a\n{}\nb\n", "x".repeat(300_000));
    let ended = rig.feed("publish -q q --max-size 100000 --on-error continue", input).await;
    ended.failure(1, &["line 2: longer than"]);
    assert_eq!(rig.bodies("q").await, ["a", "b"]);
}

#[tokio::test]
async fn an_array_is_published_before_it_is_closed() {
    let rig = Rig::new().await;
    rig.raw().await.declare_queue("q").await;
    let mut publish = rig.start("publish -q q -f json");
    let item = format!("\"{}\",", "x".repeat(10_000));
    publish.send(format!("[{}", item.repeat(200))).await;
    crate::support::eventually_eq("the items so far", 200, async || rig.vhost.ready("q").await)
        .await;
    publish.send("1]").await;
    publish.child.stdin.take();
    publish.end().await.success();
    assert_eq!(rig.vhost.ready("q").await, 201);
}

#[tokio::test]
async fn a_file_is_sent_untouched_with_its_type() {
    let rig = Rig::new().await;
    rig.write("a.png", b"\xef\xbb\xbf\r\n\x00\xff");
    rig.write("empty", "");
    let ended = rig.run("publish -q q -f file --on-error continue a.png missing . empty").await;
    ended
        .failure(1, &["missing: cannot be read: No such file", ".: cannot be read", "2 published"]);
    let queue = rig.client().await.queue("q").await.unwrap();
    for (kind, body) in
        [("image/png", &b"\xef\xbb\xbf\r\n\x00\xff"[..]), ("application/octet-stream", b"")]
    {
        let delivery = queue.get().await.unwrap().unwrap();
        assert_eq!(delivery.properties().content_type().unwrap(), kind);
        assert_eq!(delivery.body(), body);
        delivery.ack().unwrap();
    }
}

#[tokio::test]
async fn no_part_of_a_broken_item_passes_for_an_item() {
    let rig = Rig::new().await;
    let input = "[\n {\"a\": 1},\n {\"b\":\n  oops, \"c\": [2, 3]},\n 4\n]";
    let ended = rig.feed("publish -q q -f json --on-error continue", input).await;
    ended.failure(1, &["line 4: not JSON: expected value; the rest of this file was not read"]);
    assert_eq!(rig.bodies("q").await, [r#"{"a":1}"#]);
}
