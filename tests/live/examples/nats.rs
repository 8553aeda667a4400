//! The examples on NATS.

use exuvia_tests::{Direction, Fault, Nats, Proxy, certificates};

use super::program::{CONSUMERS, Program, assert_fatal, numbered, publish};

fn consumers(url: &str, subject: &str, count: &str) -> [Program; 2] {
    CONSUMERS.map(|name| Program::start(name, &[url, subject, count]).noted("consuming"))
}

#[test]
fn a_hundred_thousand_messages_arrive_whole_and_in_order() {
    let server = Nats::start();
    let consumers = consumers(&server.url(), "bulk", "100000");
    publish(&server.url(), numbered("bulk ", 100_000)).assert_printed(numbered("ok ", 100_000));
    for consumer in consumers {
        consumer.finish().assert_printed(numbered("", 100_000));
    }
}

#[test]
fn each_line_is_printed_as_it_happens_and_the_count_is_exact() {
    let server = Nats::start();
    let consumers = consumers(&server.url(), "slow", "3");
    let mut publisher = Program::start("publish", &[&server.url()]);
    // The start of the next line must not hold up the whole one before it.
    publisher.write(b"slow one\nslow t");
    assert_eq!(publisher.line(), b"ok one\n");
    assert!(consumers.iter().all(|it| it.line() == b"one\n"));
    publisher.write(b"wo\nslow three\nslow four");
    publisher
        .finish()
        .assert_printed("ok two\nok three\nok four\n");
    for consumer in consumers {
        consumer.finish().assert_printed("two\nthree\n");
    }
    for consumer in self::consumers(&server.url(), "slow", "0") {
        consumer.finish().assert_printed("");
    }
}

#[test]
fn bodies_pass_byte_for_byte_and_line_ends_do_not() {
    let server = Nats::start();
    let consumers = consumers(&server.url(), "odd", "4");
    let input = b"\xef\xbb\xbfodd \xff\x00\r\n\r\nodd \n \t\nodd  two  blanks \nodd\ttab\n";
    publish(&server.url(), input).assert_printed(b"ok \xff\x00\nok \nok  two  blanks \nok tab\n");
    for consumer in consumers {
        consumer
            .finish()
            .assert_printed(b"\xff\x00\n\n two  blanks \ntab\n");
    }
}

#[test]
fn a_malformed_invalid_or_denied_line_fails_alone() {
    let user = "{user: ann, password: pw, permissions: {publish: {deny: [secret]}}}";
    let server = Nats::with_config(&format!(
        "max_payload: 9\nauthorization {{ timeout: 30, users: [{user}] }}"
    ));
    let input = "a 1\nlonely\nsecret 2\nsecret 3\na far too long\n 4\na 5\n";
    let ended = publish(&format!("ann:pw@127.0.0.1:{}", server.port()), input);
    ended.assert_died_of("failed: 5");
    ended.assert_lines_start_with(&[
        "ok 1",
        "error lonely: expected TARGET",
        "error 2: no permission",
        "error 3: no permission",
        "error far too long: headers and body take 12 bytes",
        "error  4: expected TARGET",
        "ok 5",
    ]);
}

#[test]
fn a_message_that_the_link_swallowed_is_not_ok() {
    let server = Nats::start();
    let proxy = Proxy::start(server.port());
    let mut publisher = Program::start("publish", &[&proxy.nats_url()]).noted("connected");
    proxy.inject(Fault::CutAfter(Direction::ToBroker, 9));
    publisher.write(b"cut swallowed\n");
    assert!(publisher.line().starts_with(b"error swallowed: "));
    publisher.write(b"cut after\n");
    let ended = publisher.noted("reconnected").finish();
    ended.assert_died_of("failed: 1");
    assert_eq!(ended.stdout, b"ok after\n");
}

#[test]
fn a_closed_stdout_is_fatal() {
    let server = Nats::start();
    let start = |name| Program::start_unheard(name, &[&server.url(), "news"]).noted("consuming");
    let consumers = CONSUMERS.map(start);
    let mut publisher = Program::start_unheard("publish", &[&server.url()]);
    publisher.write(b"news unheard\n");
    for program in [publisher].into_iter().chain(consumers) {
        program.finish().assert_died_of("cannot write to stdout");
    }
}

#[test]
fn a_wrong_password_or_a_denied_subject_is_fatal() {
    let user = "{user: ann, password: pw, permissions: {subscribe: {deny: [secret]}}}";
    let server = Nats::with_config(&format!("authorization {{ timeout: 30, users: [{user}] }}"));
    let url = |password| format!("nats://ann:{password}@127.0.0.1:{}", server.port());
    assert_fatal(&url("hunter2"), "login refused");
    for name in ["consume", "consume-mio", "reply"] {
        let ended = Program::start(name, &[&url("pw"), "secret"]).finish();
        ended.assert_died_of("Permissions Violation");
    }
}

#[test]
fn a_request_is_answered_or_fails_if_nobody_serves() {
    let server = Nats::start();
    let url = server.url();
    let request = |subject| Program::start("request", &[&url, subject, "a ping"]).finish();
    request("echo").assert_died_of("no responders");
    let echo = Program::start("reply", &[&url, "echo"]).noted("serving");
    let _fixed = Program::start("reply", &[&url, "fixed", "pong"]).noted("serving");

    publish(&url, "echo no reply subject\n").assert_printed("ok no reply subject\n");
    request("echo").assert_printed("a ping\n");
    request("fixed").assert_printed("pong\n");
    assert_eq!(
        [echo.line(), echo.line()].concat(),
        b"no reply subject\na ping\n"
    );
}

#[test]
fn every_form_of_url_is_accepted() {
    let (identity, ca) = (&certificates().server, certificates().ca.display());
    let token = "authorization { timeout: 30, token: sesame }";
    let plain = Nats::builder().config(token).websocket().start();
    let secure = Nats::builder()
        .tls(identity, "")
        .secure_websocket(identity)
        .start();
    let unused = exuvia_tests::Port::reserve();
    for url in [
        format!("sesame@localhost:{}", plain.port()),
        format!("NATS://sesame@{unused},127.0.0.1:{}", plain.port()),
        format!("ws://sesame@127.0.0.1:{}", plain.websocket_port()),
        format!("{}?cacertfile={ca}", secure.tls_url()),
        format!(
            "wss://localhost:{}?cacertfile={ca}",
            secure.websocket_port()
        ),
    ] {
        let consumers = consumers(&url, "any", "1");
        publish(&url, "any way\n").assert_printed("ok way\n");
        for consumer in consumers {
            consumer.finish().assert_printed("way\n");
        }
    }
}
