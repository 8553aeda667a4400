//! The built examples, run as a script would run them.

mod amqp;
mod bare;
mod jetstream;
mod journal;
mod nats;
mod program;
mod service;
mod stores;

use exuvia_tests::Port;

use program::{Program, assert_fatal};

#[test]
fn wrong_arguments_get_the_usage() {
    for name in program::NAMES {
        let ended = Program::start(name, &[]).finish();
        assert!(!ended.success && ended.stderr.contains(&format!("usage: {name} URL")));
    }
    let ended = Program::start("consume", &["nats://127.0.0.1:x", "a", "-1"]).finish();
    assert!(!ended.success && ended.stderr.contains("COUNT"));
}

#[test]
fn a_bad_url_is_fatal_and_its_password_is_not_shown() {
    assert_fatal("http://ann:hunter2@127.0.0.1", "scheme");
    for scheme in SCHEMES {
        assert_fatal(&format!("{scheme}://ann:hunter2@127.0.0.1:port"), "port");
        let url = format!("{scheme}://ann:hunter2@{}?colour=red", Port::reserve());
        assert_fatal(&url, "colour");
    }
}

#[test]
fn an_unreachable_broker_is_fatal_and_named() {
    let port = Port::reserve();
    for scheme in SCHEMES {
        let url = format!("{scheme}://ann:hunter2@{port}");
        assert_fatal(&url, &format!("could not connect to {port}"));
    }
}

const SCHEMES: [&str; 4] = ["amqp", "AMQPS", "nats", "WSS"];
