//! The mio adapter, on the application's own `Poll` and on its thread.

use std::future::ready;
use std::io::Write;
use std::sync::{Arc, mpsc};
use std::thread;

use exuvia_mio::mio::{Events, Poll, Token, Waker};
use exuvia_mio::{Attached, launch};
use exuvia_runtime::link::{Cause, Deadlock, Lifecycle, Step};
use exuvia_runtime::{Connecting, Handle, Options};

use crate::pipe::pattern;
use crate::raw::{Raw, wait_for};
use crate::server::{bounded, echo, flapping, serve};

pub(crate) struct Loop<C: Lifecycle> {
    poll: Poll,
    events: Events,
    waker: Arc<Waker>,
    pub(crate) clients: Vec<Attached<C>>,
}

impl<C: Lifecycle<Credentials: Send>> Loop<C> {
    pub(crate) fn new(addresses: &[&str]) -> Self {
        let poll = Poll::new().unwrap();
        let waker = Arc::new(Waker::new(poll.registry(), Token(99)).unwrap());
        let attach = |(index, &address)| Attached::new(address, Token(index), &waker).unwrap();
        Self {
            clients: addresses.iter().enumerate().map(attach).collect(),
            poll,
            events: Events::with_capacity(8),
            waker,
        }
    }

    /// Goes round until `check` gives something for the client at `index`.
    pub(crate) fn until<T>(
        &mut self,
        index: usize,
        mut check: impl FnMut(&mut Attached<C>) -> Option<T>,
    ) -> T {
        loop {
            if let Some(found) = check(&mut self.clients[index]) {
                return found;
            }
            let clients = self.clients.iter_mut();
            let timeouts = clients.filter_map(|it| it.before_poll(self.poll.registry()));
            let timeout = timeouts.min();
            self.poll.poll(&mut self.events, timeout).unwrap();
            for client in &mut self.clients {
                client.after_poll(&self.events);
            }
        }
    }
}

pub(crate) fn connect(options: impl Into<Options<Raw>>) -> Connecting<Raw, Handle<Raw>> {
    Connecting::new(launch(options.into()))
}

#[test]
fn clients_share_a_poll_and_its_waker() {
    bounded(|| {
        let by_name = echo().0.replace("127.0.0.1", "localhost");
        let mut main = Loop::<Raw>::new(&[&echo().0, &by_name]);
        let bytes = pattern(12 << 20);
        main.clients[0].send(bytes.clone());
        main.clients[1].send("small");
        assert!(main.until(0, |it| it.take(bytes.len()).done()) == bytes);
        assert_eq!(main.until(1, |it| it.take(5).done()), b"small");
    });
}

#[test]
fn a_token_that_comes_ready_before_the_poll_is_not_slept_on() {
    bounded(|| {
        let mut main = Loop::<Raw>::new(&[&echo().0]);
        let Step::Wait(token) = main.clients[0].poll_connected() else {
            panic!("connected without a turn");
        };
        assert_eq!(main.until(0, Attached::poll_ready), token);
    });
}

#[test]
fn an_end_in_the_same_event_as_the_last_bytes_is_seen() {
    bounded(|| {
        let (go, wait) = mpsc::channel();
        let (address, server) = serve(move |accept| {
            let mut socket = accept();
            socket.write_all(b"first").unwrap();
            wait.recv().unwrap();
            socket.write_all(b"last").unwrap();
        });
        let mut main = Loop::<Raw>::new(&[&address]);
        main.until(0, |it| it.take(5).done());
        go.send(()).unwrap();
        server.join().unwrap();
        assert_eq!(main.until(0, |it| it.losses.pop()), Cause::Eof);
        assert_eq!(main.clients[0].received, b"last");
    });
}

#[test]
fn a_remote_closes_the_client_and_later_events_are_harmless() {
    bounded(|| {
        let (address, server) = flapping();
        let mut main = Loop::<Raw>::new(&[&address]);
        main.clients[0].send("?");
        assert_eq!(main.until(0, |it| it.take(12).done()), b"first second");

        let remote = main.clients[0].remote();
        let closer = thread::spawn(move || {
            remote.close();
            remote
        });
        main.until(0, |it| it.has_ended().then_some(()));
        assert_eq!(server.join().unwrap(), b"bye");

        let mut late = Attached::<Raw>::new(echo().0, Token(0), &main.waker).unwrap();
        let _ = late.before_poll(main.poll.registry());
        let _ = late.before_poll(main.poll.registry());
        while !main.events.iter().any(|event| event.token() == Token(0)) {
            main.poll.poll(&mut main.events, None).unwrap();
        }
        main.clients[0].after_poll(&main.events);
        assert_eq!(main.clients[0].before_poll(main.poll.registry()), None);
        drop(main);
        closer.join().unwrap().close();
    });
}

#[test]
fn the_thread_carries_more_than_the_sockets_hold() {
    bounded(|| {
        let (client, bytes) = (connect(echo().0).wait().unwrap(), pattern(12 << 20));
        client.update(|it| it.send(bytes.clone()));
        assert!(wait_for(&client, bytes.len()).unwrap() == bytes);
    });
}

#[test]
fn the_thread_reconnects_and_ends_with_its_client() {
    bounded(|| {
        let (address, server) = flapping();
        let (alive, ended) = mpsc::channel::<()>();
        let options = Options::new(address).credentials(move |_| {
            let _held_by_the_thread = &alive;
            ready(Ok::<_, Cause>(String::new()))
        });
        let client = connect(options).wait().unwrap();
        client.update(|it| it.send("?"));
        assert_eq!(wait_for(&client, 12).unwrap(), b"first second");
        drop(client);
        assert_eq!(server.join().unwrap(), b"bye");
        ended.recv().unwrap_err();
    });
}

#[test]
fn waiting_on_a_drivers_thread_is_a_deadlock_error() {
    bounded(|| {
        let other = connect(echo().0).wait().unwrap();
        let provider = move |_| ready(wait_for(&other, 1).map(|_| String::new()));
        let failed = connect(Options::new(echo().0).credentials(provider)).wait();
        let cause = Cause::Credentials(Deadlock.to_string());
        assert_eq!(failed.unwrap_err(), cause.into());
    });
}

#[test]
fn a_refused_connect_says_so() {
    bounded(|| {
        let unused = exuvia_tests::Port::reserve();
        let error = connect(unused.address().to_string()).wait();
        assert!(error.unwrap_err().to_string().contains("refused"));
    });
}
