//! The `kv` and `object` examples.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use exuvia_tests::{Direction, Fault, Nats, Proxy};

use super::program::{Program, find_example};

const MIB: usize = 1 << 20;

#[test]
fn kv_puts_gets_and_watches() {
    let server = Nats::builder().jetstream().start();
    let url = server.url();
    let kv = |rest: &[&str]| Program::start("kv", &[&[&url, "B"], rest].concat());
    kv(&["get"]).finish().assert_died_of("usage: kv URL");
    kv(&["get", "a"])
        .finish()
        .assert_died_of("bucket \"B\" does not exist");
    kv(&["put", "a", "one two"]).finish().assert_printed("1\n");
    kv(&["get", "a"]).finish().assert_printed("one two\n");
    kv(&["get", "b"])
        .finish()
        .assert_died_of("key \"b\" does not exist");
    kv(&["put", "a b", "x"]).finish().assert_died_of("letters");
    let watch = kv(&["watch"]).noted("watching");
    assert_eq!(watch.line(), b"a one two\n");
    kv(&["put", "b", "three"]).finish().assert_printed("2\n");
    assert_eq!(watch.line(), b"b three\n");
}

#[test]
fn object_puts_stdin_and_gets_to_stdout() {
    let server = Nats::builder().jetstream().start();
    let object = |verb, name| Program::start("object", &[&server.url(), "B", verb, name]);
    object("list", "a")
        .finish()
        .assert_died_of("usage: object URL");
    let mut put = object("put", "a");
    put.write(b"hello");
    put.finish().assert_lines_start_with(&["5 SHA-256=LPJNul"]);
    object("get", "a").finish().assert_printed("hello");
    object("get", "b")
        .finish()
        .assert_died_of("object \"b\" does not exist");
}

/// `EXUVIA_OBJECT_MIB` sets the size. The default is above the bound on memory.
#[test]
fn a_large_object_goes_in_and_out_in_bounded_memory_across_a_cut_link() {
    let size = env::var("EXUVIA_OBJECT_MIB").map_or(96, |it| it.parse::<usize>().unwrap());
    let server = Nats::builder().jetstream().start();
    let proxy = Proxy::start(server.port());
    proxy.stop_recording();
    let start = |verb, direction| {
        proxy.on_next(Fault::CutAfter(direction, size * MIB / 2));
        let mut command = Command::new(find_example("object"));
        command.args([&proxy.nats_url(), "B", verb, "large"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::null()).spawn().unwrap()
    };
    let pattern = Vec::from_iter(0..251).repeat(MIB / 251 + 2);
    let piece = |index: usize| &pattern[index % 251..][..MIB];

    let mut put = start("put", Direction::ToBroker);
    for index in 0..size {
        put.stdin.as_mut().unwrap().write_all(piece(index)).unwrap();
    }
    assert_small("put", &put);
    assert!(put.wait_with_output().unwrap().status.success());

    let (mut get, mut buffer) = (start("get", Direction::ToClient), vec![0; MIB]);
    for index in 0..size {
        if index == size - 1 {
            assert_small("get", &get);
        }
        get.stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut buffer)
            .unwrap();
        assert!(buffer == piece(index), "piece {index}");
    }
    let rest = get.wait_with_output().unwrap();
    assert!(rest.status.success() && rest.stdout.is_empty());
    assert_eq!(proxy.accepted(), 4);
}

#[track_caller]
fn assert_small(verb: &str, child: &Child) {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmHWM:");
    let peak: usize = words.nth(1).unwrap().parse().unwrap();
    println!("the {verb} took at most {peak} KiB");
    assert!(peak << 10 < 64 * MIB, "{peak} KiB");
}
