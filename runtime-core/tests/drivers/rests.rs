//! Leaving the socket alone while the client says so.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use exuvia_runtime::Handle;
use exuvia_runtime::link::Instant;

use crate::on_tokio::on_each_flavour;
use crate::pipe::pattern;
use crate::raw::{Raw, wait_for};
use crate::server::{bounded, echo, serve};
use crate::{on_mio, on_tokio};

type Connect<'a> = &'a dyn Fn(&str) -> Handle<Raw>;

/// Runs `test` on a thread of its own, with a way to connect through each adapter.
fn on_each_adapter(test: fn(Connect<'_>)) {
    bounded(move || test(&|address| on_mio::connect(address).wait().unwrap()));
    on_each_flavour(move |runtime| {
        let handle = runtime.handle().clone();
        let connect = move |address: &str| {
            let _inside = handle.enter();
            on_tokio::connect(address).in_background().unwrap()
        };
        let done = runtime.block_on(runtime.spawn_blocking(move || test(&connect)));
        done.unwrap();
    });
}

#[test]
fn a_rest_holds_back_reads_and_not_writes() {
    on_each_adapter(|connect| {
        let (tell, answered) = mpsc::channel();
        let (address, _server) = serve(move |accept| {
            let (mut socket, mut byte) = (accept(), [0]);
            while socket.read_exact(&mut byte).is_ok() && byte[0].is_ascii_digit() {
                socket.write_all(&byte).unwrap();
                tell.send(()).unwrap();
            }
        });
        let client = connect(&address);
        let say = |text| {
            client.update(|it| it.send(text));
            answered.recv().unwrap();
        };
        client.update(|it| it.rest = Some(Instant::NEVER));
        // The turns of the first few may have begun before the rest, or found more to do.
        let mut calls = 0..20;
        while {
            let before = client.inspect(|it| it.received.len());
            ["1"; 50].into_iter().for_each(say);
            client.inspect(|it| it.received.len()) > before
        } {
            calls.next().expect("it never rests");
        }
        client.update(|it| it.rest = None);
        say("4");
        while wait_for(&client, 1).unwrap() != b"4" {}
    });
}

#[test]
fn a_rest_ends_at_its_time() {
    on_each_adapter(|connect| {
        let client = connect(&echo().0);
        client.update(|it| {
            it.rest = Some(Instant::ZERO + Duration::from_millis(200));
            it.send("late");
        });
        assert_eq!(wait_for(&client, 4).unwrap(), b"late");
    });
}

#[test]
fn a_full_socket_ends_a_rest() {
    on_each_adapter(|connect| {
        let bytes = pattern(12 << 20);
        let size = bytes.len();
        let (address, server) = serve(move |accept| {
            let mut heard = vec![0; size];
            accept().read_exact(&mut heard).map(|()| heard)
        });
        let client = connect(&address);
        client.update(|it| it.rest = Some(Instant::NEVER));
        for piece in bytes.chunks(1 << 16) {
            client.update(|it| it.send(piece.to_vec()));
        }
        assert!(server.join().unwrap().unwrap() == bytes);
    });
}
