//! Blocked callers that take turns with the mio adapter's thread.

use std::convert::identity;
use std::future::ready;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::task::Waker;
use std::thread;
use std::time::Duration;

use exuvia_runtime::link::{Cause, Operation, Step, Token};
use exuvia_runtime::{Handle, Options, Waiting};

use crate::on_mio::connect;
use crate::raw::{Error, Raw, receive};
use crate::server::{bounded, echo, serve};

/// Sends some bytes, and is then done when the closure is.
struct Exchange<F>(Option<&'static str>, F);

impl<T, F: FnMut(&mut Raw) -> Step<T>> Operation<Raw> for Exchange<F> {
    type Output = Result<T, Error>;

    fn advance(&mut self, client: &mut Raw) -> Step<Self::Output> {
        self.0.take().into_iter().for_each(|it| client.send(it));
        self.1(client).map(Ok)
    }

    fn cancel(&mut self, _: &mut Raw) {}
}

fn exchange<T>(
    client: &Handle<Raw>,
    text: &'static str,
    until: impl FnMut(&mut Raw) -> Step<T>,
) -> T {
    client.call(Exchange(Some(text), until)).wait().unwrap()
}

/// Has the server echo single bytes until this thread has read one itself.
fn take_the_seat(client: &Handle<Raw>) {
    while client.inspect(|it| it.reader) != Some(thread::current().id()) {
        assert_eq!(exchange(client, "?", |it| it.take(1)), b"?");
    }
}

/// Has the server say "news", and waits for that without waking or driving the client.
fn hear_unattended(client: &Handle<Raw>, mut socket: &TcpStream) {
    socket.write_all(b"news").unwrap();
    while client.inspect(|it| it.received.len()) < 4 {
        thread::yield_now();
    }
    assert_eq!(client.update(|it| it.take(4).done()).unwrap(), b"news");
}

/// A client of an echoing server, and the server's socket.
fn echoed(options: impl FnOnce(Options<Raw>) -> Options<Raw>) -> (Handle<Raw>, TcpStream) {
    let (tell, sockets) = mpsc::channel();
    let (address, _server) = serve(move |accept| {
        let socket = accept();
        tell.send(socket.try_clone().unwrap()).unwrap();
        let _ = io::copy(&mut &socket, &mut &socket);
    });
    let client = connect(options(Options::new(address))).wait().unwrap();
    (client, sockets.recv().unwrap())
}

#[test]
fn the_client_reads_on_when_its_driving_caller_stops() {
    bounded(|| {
        let (client, socket) = echoed(identity);
        for _ in 0..20 {
            take_the_seat(&client);
            hear_unattended(&client, &socket);
        }
    });
}

#[test]
fn the_client_reads_on_after_a_panic_in_another_callers_operation() {
    bounded(|| {
        let (client, socket) = echoed(identity);
        let (tell, waits) = mpsc::channel();
        let mut waiting = Waiting::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                take_the_seat(&client);
                exchange(&client, "", |it| {
                    tell.send(()).unwrap();
                    it.take(1)
                })
            });
            waits.recv().unwrap();
            // Nothing shows when the client's own thread has stopped ticking.
            thread::sleep(Duration::from_millis(50));
            let never = |_: &mut Raw| Step::<()>::Wait(Token::new(2, 0));
            assert!((client.poll(&mut waiting, Waker::noop(), never)).is_pending());
            let faulty = scope.spawn(|| exchange::<()>(&client, "", |_| panic!("a fault")));
            faulty.join().unwrap_err();
            (&socket).write_all(b"!").unwrap();
        });
        hear_unattended(&client, &socket);
    });
}

#[test]
fn the_client_writes_on_when_its_driving_caller_stops() {
    bounded(|| {
        let client = connect(echo().0).wait().unwrap();
        for _ in 0..20 {
            take_the_seat(&client);
            client.update(|it| it.send("unattended"));
            while client.inspect(|it| it.received.len()) < 10 {
                thread::yield_now();
            }
            assert_eq!(
                client.update(|it| it.take(10).done()).unwrap(),
                b"unattended"
            );
        }
    });
}

#[test]
fn a_task_can_wait_after_a_caller_has_driven() {
    bounded(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let (runtime, client) = (runtime.unwrap(), connect(echo().0).wait().unwrap());
        for _ in 0..100 {
            take_the_seat(&client);
            client.update(|it| it.send("task"));
            assert_eq!(runtime.block_on(receive(&client, 4)), b"task");
        }
    });
}

#[test]
fn callers_on_many_threads_all_get_their_answers() {
    bounded(|| {
        let client = connect(echo().0).wait().unwrap();
        thread::scope(|scope| {
            for rounds in [100, 500, 1000, 2000] {
                let client = &client;
                scope.spawn(move || {
                    for _ in 0..rounds {
                        assert_eq!(exchange(client, "ab", |it| it.take(2)), b"ab");
                    }
                });
            }
        });
    });
}

#[test]
fn a_caller_whose_waits_all_end_with_a_write_still_reads() {
    bounded(|| {
        let (address, _server) = serve(|accept| {
            let (mut socket, mut byte) = (accept(), [0]);
            while socket.read_exact(&mut byte).is_ok() && &byte == b"?" {
                socket.write_all(&byte).unwrap();
            }
            socket.write_all(b"news").unwrap();
            let _ = io::copy(&mut socket, &mut io::sink());
        });
        let client = connect(address).wait().unwrap();
        take_the_seat(&client);
        let mut calls = 0..2_000_000;
        while client.inspect(|it| it.received.is_empty()) {
            calls.next().expect("it never reads");
            exchange(&client, "!", |it| it.poll_sent());
        }
    });
}

#[test]
fn a_provider_never_runs_on_a_callers_thread() {
    bounded(|| {
        let (address, _server) = serve(|accept| {
            let (mut socket, mut byte) = (accept(), [0]);
            while socket.read_exact(&mut byte).is_ok() && &byte == b"?" {
                socket.write_all(&byte).unwrap();
            }
            drop(socket);
            let mut second = accept();
            second.write_all(b"back").unwrap();
            let _ = io::copy(&mut second, &mut io::sink());
        });
        let (tell, threads) = mpsc::channel();
        let options = Options::new(address).credentials(move |_| {
            tell.send(thread::current().id()).unwrap();
            ready(Ok::<_, Cause>(String::new()))
        });
        let client = connect(options).wait().unwrap();
        take_the_seat(&client);
        assert_eq!(exchange(&client, "!", |it| it.take(4)), b"back");
        assert_eq!(threads.recv(), threads.recv());
    });
}

#[test]
fn the_thread_ends_with_a_client_that_a_caller_drove() {
    bounded(|| {
        let (alive, ended) = mpsc::channel::<()>();
        let provider = move |_| {
            let _held_by_the_thread = &alive;
            ready(Ok::<_, Cause>(String::new()))
        };
        let (client, _socket) = echoed(|options| options.credentials(provider));
        take_the_seat(&client);
        drop(client);
        ended.recv().unwrap_err();
    });
}
