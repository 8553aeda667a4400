//! The examples on RabbitMQ.

use exuvia_mio::amqp::{self, Binding, Client, Exchange, Queue};
use exuvia_tests::{Direction, Fault, Port, Proxy, RabbitMq, certificates, wait_until};

use super::program::{CONSUMERS, Program, assert_fatal, numbered, publish};

/// The shared broker's URL, a client, and a new queue whose name starts with `name`.
fn with_queue(name: &str) -> (String, Client, String) {
    let (url, queue) = (RabbitMq::shared().url(), format!("examples.{name}"));
    let client = amqp::connect(&url).wait().unwrap();
    client.declare(Queue::classic(&queue)).wait().unwrap();
    (url, client, queue)
}

/// Waits until the consumers have gone, and exactly `count` messages are left.
fn await_left(client: &Client, queue: &str, count: u32) {
    wait_until("the queue's count", || {
        let info = client.inspect_queue(queue).wait().unwrap();
        (info.consumers, info.messages) == (0, count)
    });
}

fn consume(name: &str, url: &str, queue: &str, count: &str) -> super::program::Ended {
    Program::start(name, &[url, queue, count]).finish()
}

#[test]
fn a_hundred_thousand_messages_arrive_whole_and_in_order() {
    for name in CONSUMERS {
        let (url, client, queue) = with_queue(&format!("bulk.{name}"));
        let consumer = Program::start(name, &[&url, &queue, "100000"]);
        let published = publish(&url, numbered(&format!("{queue} "), 100_000));
        published.assert_printed(numbered("ok ", 100_000));
        consumer.finish().assert_printed(numbered("", 100_000));
        await_left(&client, &queue, 0);
    }
}

#[test]
fn each_line_is_printed_as_it_happens_byte_for_byte() {
    for name in CONSUMERS {
        let (url, _client, queue) = with_queue(&format!("slow.{name}"));
        let consumer = Program::start(name, &[&url, &queue]).noted("consuming");
        let mut publisher = Program::start("publish", &[&url]);
        for body in [&b"\xff\x00"[..], b"", b" two  blanks "] {
            publisher.write(&[queue.as_bytes(), b" ", body, b"\r\n"].concat());
            assert_eq!(publisher.line(), [b"ok ", body, b"\n"].concat());
            assert_eq!(consumer.line(), [body, b"\n"].concat());
        }
        publisher.finish().assert_printed("");
    }
}

#[test]
fn nothing_is_acked_past_the_count_or_without_being_printed() {
    for name in CONSUMERS {
        let (url, client, queue) = with_queue(&format!("count.{name}"));
        assert!(publish(&url, numbered(&format!("{queue} "), 10)).success);

        let unheard = Program::start_unheard(name, &[&url, &queue]).finish();
        unheard.assert_died_of("cannot write to stdout");
        await_left(&client, &queue, 10);
        consume(name, &url, &queue, "0").assert_printed("");
        await_left(&client, &queue, 10);
        consume(name, &url, &queue, "3").assert_printed(numbered("", 3));
        await_left(&client, &queue, 7);
        consume(name, &url, &queue, "1").assert_printed("message 3\n");
    }
}

#[test]
fn a_malformed_unroutable_or_refused_line_fails_alone() {
    let (url, client, queue) = with_queue("mixed");
    client.declare(Exchange::topic(&queue)).wait().unwrap();
    let binding = Binding::queue(&queue, &queue).key("a/b");
    client.declare(binding).wait().unwrap();

    let long = "k".repeat(256);
    let input =
        format!("{queue} 1\nlonely\nno.queue 2\nno.exchange/k 3\n{long} 4\n{queue}/a/b 5\n");
    let ended = publish(&url, input);
    ended.assert_died_of("failed: 4");
    ended.assert_lines_start_with(&[
        "ok 1",
        "error lonely: expected TARGET",
        "error 2: unroutable",
        "error 3: refused by the broker: NOT_FOUND",
        "error 4: not sent",
        "ok 5",
    ]);
    consume("consume", &url, &queue, "2").assert_printed("1\n5\n");
    await_left(&client, &queue, 0);
}

#[test]
fn cut_links_lose_no_message() {
    for name in CONSUMERS {
        let (_, _client, queue) = with_queue(&format!("cut.{name}"));
        let [out, back] = [Direction::ToBroker, Direction::ToClient].map(|direction| {
            let proxy = Proxy::start(RabbitMq::shared().port());
            (0..3).for_each(|_| proxy.on_next(Fault::CutAfter(direction, 20_000)));
            proxy
        });
        let published = publish(&out.amqp_url(), numbered(&format!("{queue} "), 2000));
        published.assert_printed(numbered("ok ", 2000));
        assert_eq!(out.accepted(), 4);

        let consumer = Program::start(name, &[&back.amqp_url(), &queue]);
        let mut seen = std::collections::HashSet::new();
        while seen.len() < 2000 {
            seen.insert(consumer.line());
        }
        assert_eq!(back.accepted(), 4);
    }
}

#[test]
fn a_wrong_password_or_a_missing_queue_is_fatal() {
    let broker = RabbitMq::shared();
    assert_fatal(
        &format!("amqp://guest:hunter2@127.0.0.1:{}", broker.port()),
        "login refused",
    );
    for name in CONSUMERS {
        consume(name, &broker.url(), "examples.missing", "1").assert_died_of("no queue");
    }
}

#[test]
fn a_request_is_answered_or_fails_if_nobody_serves() {
    let (url, _client, queue) = with_queue("echo");
    let request = |target| Program::start("request", &[&url, target, "a ping"]).finish();
    request(&queue).assert_died_of("nobody is serving");
    request("examples.fixed").assert_died_of("nobody is serving");
    let echo = Program::start("reply", &[&url, &queue]).noted("serving");
    let _fixed = Program::start("reply", &[&url, "examples.fixed", "pong"]).noted("serving");

    assert!(publish(&url, format!("{queue} no reply address\n")).success);
    request(&queue).assert_printed("a ping\n");
    request("/examples.fixed").assert_printed("pong\n");
    assert_eq!(
        [echo.line(), echo.line()].concat(),
        b"no reply address\na ping\n"
    );
}

#[test]
fn every_form_of_url_is_accepted() {
    let ((_, _client, queue), broker) = (with_queue("urls"), RabbitMq::shared());
    let (files, unused, port) = (certificates(), Port::reserve(), broker.port());
    let [ca, certificate, key] =
        [&files.ca, &files.client.certificate, &files.client.key].map(|path| path.display());
    let tls = format!("amqps://localhost:{}?cacertfile={ca}", broker.tls_port());
    for url in [
        format!("AMQP://localhost:{port}/"),
        format!("amqp://guest:guest@{unused},127.0.0.1:{port}/%2F?heartbeat=5"),
        format!("{tls}&certfile={certificate}&keyfile={key}&auth_mechanism=external"),
        tls,
    ] {
        for name in CONSUMERS {
            publish(&url, format!("{queue} way\n")).assert_printed("ok way\n");
            consume(name, &url, &queue, "1").assert_printed("way\n");
        }
    }
}

#[test]
fn the_worker_finishes_what_it_has_started_at_sigterm_and_leaves_the_rest() {
    let (url, client, queue) = with_queue("worker");
    let jobs = format!("{queue} soon\n") + &format!("{queue} 1000\n").repeat(400);
    assert!(publish(&url, jobs).success);
    let dead = format!("{queue}.dead");
    let worker = Program::start("worker", &[&url, &queue, &dead]);
    assert_eq!(worker.line(), b"start 1000\n");
    worker.terminate();

    let ended = worker.finish();
    let printed = str::from_utf8(&ended.stdout).unwrap();
    let count = |line| printed.lines().filter(|it| *it == line).count() as u32;
    assert!(ended.success, "{ended:?}");
    assert_eq!(count("done 1000"), count("start 1000") + 1);
    await_left(&client, &queue, 400 - count("done 1000"));
    await_left(&client, &dead, 1);
}
