//! The real NATS client on every driver, against a scripted server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::JoinHandle;

use exuvia_runtime::Options;
use exuvia_runtime::link::{Lifecycle, Source};
use exuvia_runtime::nats::{Client, Connecting, Error, proto};

use crate::hosts::on_each_host;
use crate::on_mio::Loop;
use crate::server::{bounded, serve};

pub(crate) struct Peer {
    socket: BufReader<TcpStream>,
    login: String,
}

impl Peer {
    pub(crate) fn greet(socket: TcpStream) -> Self {
        let (socket, login) = (BufReader::new(socket), String::new());
        let mut peer = Self { socket, login };
        peer.say("INFO {\"nonce\":\"nonce\",\"max_payload\":67108864}\r\n");
        peer.login = peer.line("CONNECT");
        peer.line("PING");
        peer.say("PONG\r\n");
        peer
    }

    fn say(&mut self, text: &str) {
        self.socket.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// The next line that starts with `verb`. Only a `PING` may come before it.
    pub(crate) fn line(&mut self, verb: &str) -> String {
        let mut lines = self.socket.by_ref().lines().map(Result::unwrap);
        let line = lines.find(|line| verb == "PING" || line != "PING").unwrap();
        assert!(line.starts_with(verb), "{line:.60}");
        line
    }

    fn sid(&mut self) -> String {
        self.line("SUB").rsplit(' ').next().unwrap().into()
    }
}

/// Announces 12 bytes, sends 4 and drops. The next socket brings a whole message.
fn half_a_payload() -> String {
    let script = serve(|accept| {
        for rest in ["12\r\nhalf", "5\r\nwhole\r\n"] {
            let mut peer = Peer::greet(accept());
            let sid = peer.sid();
            peer.say(&format!("MSG foo {sid} {rest}"));
        }
    });
    script.0
}

#[test]
fn half_a_payload_is_forgotten_on_tokio_and_on_mios_thread() {
    on_each_host(|launch| {
        let connecting = Connecting::new(launch(half_a_payload().into()));
        let client = connecting.wait().unwrap();
        let mut messages = client.subscribe("foo").wait().unwrap();
        let message = messages.blocking().next().unwrap().unwrap();
        assert_eq!(message.body(), b"whole");
    });
}

#[test]
fn half_a_payload_is_forgotten_on_the_applications_poll() {
    bounded(|| {
        let mut main = Loop::<proto::Client>::new(&[&half_a_payload()]);
        let mut messages = main.clients[0].subscribe("foo").unwrap();
        let message = main.until(0, |client| messages.next(client).done());
        assert_eq!(message.unwrap().unwrap().body(), b"whole");
    });
}

/// Sends a message and a half, and the other half once the client is on its next socket.
fn the_rest_comes_late() -> String {
    let script = serve(|accept| {
        let mut old = Peer::greet(accept());
        let sid = old.sid();
        old.say(&format!(
            "MSG foo {sid} 5\r\nfirst\r\nMSG foo {sid} 12\r\nhalf"
        ));
        let mut new = Peer::greet(accept());
        new.sid();
        // That fails if the old socket has been reset by now.
        let _ = old.socket.get_mut().write_all(b" and all\r\n");
        new.say(&format!("MSG foo {sid} 5\r\nwhole\r\n"));
    });
    script.0
}

#[test]
fn late_input_from_the_old_socket_is_ignored_on_tokio_and_on_mios_thread() {
    on_each_host(|launch| {
        let connecting = Connecting::new(launch(the_rest_comes_late().into()));
        let client = connecting.wait().unwrap();
        let mut messages = client.subscribe("foo").wait().unwrap();
        let mut bodies = messages.blocking().map(|it| it.unwrap().body().to_vec());
        assert_eq!(bodies.next().unwrap(), b"first");
        client.reconnect();
        assert_eq!(bodies.next().unwrap(), b"whole");
    });
}

#[test]
fn late_input_from_the_old_socket_is_ignored_on_the_applications_poll() {
    bounded(|| {
        let mut main = Loop::<proto::Client>::new(&[&the_rest_comes_late()]);
        let mut messages = main.clients[0].subscribe("foo").unwrap();
        for expected in [b"first", b"whole"] {
            let message = main.until(0, |client| messages.next(client).done());
            assert_eq!(message.unwrap().unwrap().body(), expected);
            main.clients[0].reconnect();
        }
    });
}

/// Drops the socket under a large publish. The next must begin with the publish after that.
fn half_a_publish() -> (String, JoinHandle<()>) {
    serve(|accept| {
        Peer::greet(accept()).line("PUB large");
        Peer::greet(accept()).line("PUB small 2");
    })
}

#[test]
fn the_rest_of_a_half_written_publish_is_dropped_on_tokio_and_on_mios_thread() {
    on_each_host(|launch| {
        let (address, server) = half_a_publish();
        let client = Connecting::new(launch(address.into())).wait().unwrap();
        client
            .publish("large", vec![b'x'; 15 << 20])
            .wait()
            .unwrap();
        client.publish("small", "ok").wait().unwrap();
        server.join().unwrap();
    });
}

#[test]
fn the_rest_of_a_half_written_publish_is_dropped_on_the_applications_poll() {
    bounded(|| {
        let (address, server) = half_a_publish();
        let mut main = Loop::<proto::Client>::new(&[&address]);
        main.until(0, |client| client.poll_connected().done())
            .unwrap();
        main.clients[0]
            .publish("large", vec![b'x'; 15 << 20])
            .unwrap();
        main.clients[0].publish("small", "ok").unwrap();
        main.until(0, |_| server.is_finished().then_some(()));
        server.join().unwrap();
    });
}

#[test]
fn the_flush_of_one_clone_does_not_use_up_the_loss_of_another() {
    on_each_host(|launch| {
        let (address, _) = serve(|accept| {
            let mut peer = Peer::greet(accept());
            peer.line("PUB secret");
            peer.say("-ERR 'Permissions Violation for Publish to \"secret\"'\r\n");
            while let Some(Ok(line)) = peer.socket.by_ref().lines().next() {
                if line == "PING" {
                    peer.say("PONG\r\n");
                }
            }
        });
        let denied = |client: &Client| match client.flush().wait() {
            Ok(()) => 0,
            Err(Error::Lost { losses, .. }) => losses.denied,
            Err(error) => panic!("{error}"),
        };
        let root = Connecting::new(launch(address.into())).wait().unwrap();
        let (publisher, other) = (root.clone(), root.clone());
        publisher.publish("secret", "").wait().unwrap();
        assert_eq!([&other, &other].map(denied), [1, 0]);
        assert_eq!([&publisher, &publisher].map(denied), [1, 0]);
        assert_eq!([&root.clone(), &root].map(denied), [0, 1]);
    });
}

#[test]
fn options_show_no_password() {
    let options = Options::<proto::Client>::new("nats://alice:hunter2@127.0.0.1");
    let shown = format!("{options:?}");
    assert!(shown.contains("127.0.0.1") && !shown.contains("hunter2"));
}

#[cfg(feature = "nkeys")]
#[test]
fn a_credentials_file_is_read_again_at_each_attempt() {
    const SEED: &str = "SUAAAAICAMCAKBQHBAEQUCYMBUHA6EARCIJRIFIWC4MBSGQ3DQOR4H776Y";
    on_each_host(|launch| {
        let folder = exuvia_tests::Scratch::create();
        let file = folder.write("user.creds", SEED);
        let (address, server) = serve(move |accept| {
            let Peer { socket, login } = Peer::greet(accept());
            folder.write("user.creds", format!("eyJh.eyJi.c2ln\n{SEED}"));
            drop(socket);
            (login, Peer::greet(accept()).login)
        });
        let options = Options::new(address).credentials_file(&file);
        let _client = Connecting::new(launch(options)).wait().unwrap();
        let (first, second) = server.join().unwrap();
        assert!(first.contains("\"nkey\":\"UAB2CB") && !first.contains("jwt"));
        assert!(second.contains("\"jwt\":\"eyJh.eyJi.c2ln\""));

        let (address, _) = serve(|accept| {
            let mut socket = accept();
            socket.write_all(b"INFO {}\r\n").unwrap();
            socket.read_to_end(&mut Vec::new())
        });
        let options = Options::new(address).credentials_file(file);
        let error = Connecting::new(launch(options)).wait().unwrap_err();
        assert!(
            error
                .to_string()
                .contains("cannot read the credentials file")
        );
    });
}
