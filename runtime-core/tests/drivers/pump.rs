//! Plain bytes through the pump.

use std::io::{ErrorKind, Read, Write};

use exuvia_runtime::link::{Cause, Lifecycle};
use exuvia_runtime::{EdgeTriggered, Turn};

use crate::pipe::{Bench, Pipe, pattern};

const SERVER: &str = "127.0.0.1:9";

#[test]
fn short_writes_of_any_size_keep_every_byte_in_order() {
    let bytes = pattern(600);
    for room in 1..40 {
        let mut bench = Bench::start(SERVER);
        for piece in bytes.chunks(3) {
            bench.client.send(piece.to_vec());
        }
        for _ in 0..bytes.len().div_ceil(room) {
            bench.pipe().far().room = Some(room);
            bench.settle();
        }
        assert_eq!(bench.pipe().hear(), bytes);
    }
}

#[test]
fn many_pieces_go_out_in_one_write() {
    let mut bench = Bench::start(SERVER);
    (0..100).for_each(|_| bench.client.send("piece"));
    assert_eq!(bench.turn(), Turn::Sleep(None));
    assert_eq!(bench.pipe().far().writes, 1);
    assert_eq!(bench.pipe().hear().len(), 500);
}

#[test]
fn a_lone_message_takes_one_turn() {
    let mut bench = Bench::start(SERVER);
    bench.pipe().say(b"one");
    assert_eq!(bench.turn(), Turn::Sleep(None));
    assert_eq!(bench.client.received, b"one");
}

#[test]
fn a_flood_is_moved_over_several_turns_in_both_directions() {
    let (mut bench, bytes) = (Bench::start(SERVER), pattern(3 << 20));
    bench.pipe().say(&bytes);
    for piece in bytes.chunks(64 << 10) {
        bench.client.send(piece.to_vec());
    }
    assert_eq!(bench.turn(), Turn::Yield);
    assert!(bench.client.received.len() <= 256 << 10);
    assert!(bench.pipe().far().from_client.len() < 2 << 20);
    bench.settle();
    assert!(bench.client.received == bytes && bench.pipe().hear() == bytes);
}

#[test]
fn the_last_bytes_arrive_before_the_end() {
    let (mut bench, bytes) = (Bench::start(SERVER), pattern(100_000));
    bench.pipe().say(&bytes);
    bench.pipe().far().ended = true;
    bench.settle();
    assert!(bench.client.received == bytes);
    assert_eq!(bench.client.losses, [Cause::Eof]);
}

#[test]
fn a_write_error_waits_for_the_servers_last_words() {
    let mut bench = Bench::start(SERVER);
    bench.pipe().far().broken = true;
    bench.client.send("in vain");
    bench.client.paused = true;
    let deadline = bench.settle().unwrap();
    assert_eq!(bench.client.losses, []);

    bench.pipe().say(b"the reason");
    bench.now = deadline;
    bench.assert_lost("broken pipe");
    assert_eq!(bench.client.received, b"the reason");
}

#[test]
fn a_paused_client_is_not_read_to_but_still_writes() {
    let mut bench = Bench::start(SERVER);
    bench.client.paused = true;
    bench.pipe().say(b"later");
    bench.client.send("now");
    bench.settle();
    assert_eq!(bench.client.received, b"");
    assert_eq!(bench.pipe().hear(), b"now");

    bench.client.paused = false;
    bench.settle();
    assert_eq!(bench.client.received, b"later");
}

#[test]
fn a_last_frame_goes_out_before_the_hangup() {
    let mut bench = Bench::start(SERVER);
    bench.client.shut_down();
    assert_eq!(bench.turn(), Turn::Exit);
    assert_eq!(bench.pipe().hear(), b"bye");
}

#[test]
fn the_rest_of_a_cut_write_never_reaches_the_next_socket() {
    let mut bench = Bench::start(SERVER);
    bench.pipe().far().room = Some(4);
    bench.client.send("half of this");
    bench.settle();
    bench.pipe().far().ended = true;
    bench.run_out();
    bench.client.send("whole");
    bench.settle();
    assert_eq!(bench.network.dialled.len(), 2);
    assert_eq!(bench.pipe().hear(), b"whole");
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
#[test]
fn a_short_read_or_write_saves_the_call_that_would_block() {
    let pipe = Pipe::default();
    let (mut socket, mut space) = (EdgeTriggered::new(pipe.clone()), [0; 64]);
    socket.read(&mut space).unwrap_err();
    pipe.say(b"short");
    pipe.far().room = Some(2);
    socket.note_readable();

    assert_eq!(socket.read(&mut space).unwrap(), 5);
    assert_eq!(socket.write(b"long").unwrap(), 2);
    for error in [socket.read(&mut space), socket.write(b"ng")] {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    let far = pipe.far();
    assert_eq!((far.reads, far.writes), (2, 1));
}

#[test]
fn an_end_that_comes_with_the_last_bytes_is_seen() {
    let pipe = Pipe::default();
    let (mut socket, mut space) = (EdgeTriggered::new(pipe.clone()), [0; 64]);
    socket.read(&mut space).unwrap_err();
    pipe.say(b"last");
    pipe.far().ended = true;
    socket.note_closed();
    socket.note_readable();

    assert_eq!(socket.read(&mut space).unwrap(), 4);
    assert_eq!(socket.read(&mut space).unwrap(), 0);
}
