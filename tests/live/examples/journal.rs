//! The `journal` example: TLS, JetStream and acks after an fsync, with no async.

use std::fs;

use exuvia_mio::amqp::{self, Queue};
use exuvia_tests::{Nats, Proxy, RabbitMq, Scratch, certificates, wait_until};

use super::program::{Ended, Program, numbered, publish};

fn journal(url: &str, source: &str, file: &str, count: &str) -> Ended {
    Program::start("journal", &[url, source, file, count]).finish()
}

#[test]
fn a_queue_is_acked_over_tls_only_as_far_as_it_is_stored() {
    let (broker, folder, queue) = (RabbitMq::shared(), Scratch::create(), "examples.journal");
    let (port, ca) = (broker.tls_port(), certificates().ca.display());
    let url = format!("amqps://localhost:{port}?cacertfile={ca}");
    let client = amqp::connect(broker.url()).wait().unwrap();
    client.declare(Queue::classic(queue)).wait().unwrap();
    assert!(publish(&url, numbered(&format!("{queue} "), 1000)).success);
    let await_left = |count| {
        wait_until("the queue's count", || {
            let info = client.inspect_queue(queue).wait().unwrap();
            (info.consumers, info.messages) == (0, count)
        });
    };

    // This file takes the write, and refuses the fsync.
    journal(&url, queue, "/dev/null", "1").assert_died_of("cannot store the batch");
    await_left(1000);
    let file = folder.write("journal", "");
    journal(&url, queue, file.to_str().unwrap(), "700").assert_printed("");
    await_left(300);
    assert_eq!(fs::read_to_string(file).unwrap(), numbered("", 700));
}

#[test]
fn a_stream_is_read_over_tls_and_across_a_cut() {
    let (folder, files) = (Scratch::create(), certificates());
    let server = Nats::builder().jetstream().tls(&files.server, "").start();
    let (proxy, ca) = (Proxy::start(server.port()), files.ca.display());
    let url = format!("tls://localhost:{}?cacertfile={ca}", proxy.port());
    let api = |subject: &str, body: &str| {
        let ended = Program::start("request", &[&url, &format!("$JS.API.{subject}"), body]);
        String::from_utf8(ended.finish().stdout).unwrap()
    };
    let await_acked = |count: u32| {
        wait_until(&format!("{count} acks"), || {
            let info = api("CONSUMER.INFO.LOG.journal", "");
            let info: serde_json::Value = serde_json::from_str(&info).unwrap_or_default();
            info["ack_floor"]["stream_seq"] == count
        });
    };
    let file = folder.path().join("journal");
    let path = file.to_str().unwrap();
    journal(&url, "LOG", path, "1").assert_died_of("stream not found");
    api("STREAM.CREATE.LOG", r#"{"name":"LOG","subjects":["log"]}"#);

    let program = Program::start("journal", &[&url, "LOG", path, "1001"]).noted("consuming");
    assert!(publish(&url, numbered("log ", 1000)).success);
    await_acked(1000);
    proxy.cut();
    let program = program.noted("reconnected");
    assert!(publish(&url, "log last\n").success);
    program.finish().assert_printed("");
    await_acked(1001);
    let expected = numbered("", 1000) + "last\n";
    assert_eq!(fs::read_to_string(file).unwrap(), expected);
}
