//! The JetStream examples.

use exuvia_tests::{Direction, Fault, Nats, Proxy, wait_until};

use super::program::{Ended, Program, numbered};

fn with_stream() -> Nats {
    let server = Nats::builder().jetstream().start();
    let config = r#"{"name":"JOBS","subjects":["jobs"]}"#;
    assert!(
        !server
            .request("$JS.API.STREAM.CREATE.JOBS", config)
            .contains("error")
    );
    server
}

fn publish(url: &str, input: &str) -> Ended {
    let mut program = Program::start("jetstream-publish", &[url]);
    program.write(input.as_bytes());
    program.finish()
}

fn consume(url: &str, stream: &str, count: &str) -> Ended {
    Program::start("jetstream-consume", &[url, stream, "reader", count]).finish()
}

#[test]
fn each_message_is_stored_once_although_the_link_is_cut() {
    let server = with_stream();
    let proxy = Proxy::start(server.port());
    proxy.on_next(Fault::CutAfter(Direction::ToClient, 50_000));
    let published = publish(&proxy.nats_url(), &numbered("jobs ", 5000));
    published.assert_printed(numbered("ok ", 5000));
    assert!(proxy.accepted() > 1);
    assert!(
        server
            .request("$JS.API.STREAM.INFO.JOBS", "")
            .contains(r#""messages":5000,"#)
    );
    consume(&server.url(), "JOBS", "5000").assert_printed(numbered("", 5000));
}

#[test]
fn the_next_run_goes_on_behind_the_last() {
    let server = with_stream();
    assert!(publish(&server.url(), &numbered("jobs ", 700)).success);
    let runs = ["3", "0", "600", "1", "96"].map(|count| consume(&server.url(), "JOBS", count));
    assert!(runs.iter().all(|it| it.success), "{runs:?}");
    let printed = runs.map(|it| it.stdout).concat();
    assert_eq!(String::from_utf8(printed).unwrap(), numbered("", 700));
}

#[test]
fn a_line_that_no_stream_stores_fails_alone() {
    let server = with_stream();
    let ended = publish(
        &server.url(),
        "jobs one\nnowhere two\nmalformed\njobs three\n",
    );
    ended.assert_lines_start_with(&[
        "ok one",
        "error two: no stream",
        "error malformed",
        "ok three",
    ]);
    ended.assert_died_of("failed: 2");
}

#[test]
fn a_missing_stream_and_wrong_arguments_are_fatal() {
    consume(&with_stream().url(), "NOWHERE", "1").assert_died_of("stream not found");
    for name in ["jetstream-publish", "jetstream-consume"] {
        let ended = Program::start(name, &[]).finish();
        ended.assert_died_of(&format!("usage: {name} URL"));
    }
}

#[test]
fn the_consumer_goes_on_after_a_cut() {
    let server = with_stream();
    let proxy = Proxy::start(server.port());
    let reader = Program::start(
        "jetstream-consume",
        &[&proxy.nats_url(), "JOBS", "reader", "2"],
    );
    assert!(publish(&server.url(), "jobs one\n").success);
    assert_eq!(reader.line(), b"one\n");
    let info = || server.request("$JS.API.CONSUMER.INFO.JOBS.reader", "");
    wait_until("the ack", || info().contains(r#""num_ack_pending":0"#));
    proxy.cut();
    wait_until("the next connection", || proxy.accepted() > 1);
    assert!(publish(&server.url(), "jobs two\n").success);
    reader.finish().assert_printed("two\n");
}
