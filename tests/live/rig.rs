//! The rig does what the other tests rely on.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use exuvia_tests::{
    Direction, Fault, Nats, PATIENCE, Port, Process, Proxy, RabbitMq, Scratch, Version,
    certificates, wait_until,
};

#[test]
fn shared_rabbitmq_has_both_listeners_and_obeys_rabbitmqctl() {
    let broker = RabbitMq::shared();
    assert!(broker.version() >= Version(3, 10, 0));
    assert!(listens(broker.port()) && listens(broker.tls_port()));
    assert!(broker.ctl(&["list_users"]).contains("guest"));
}

#[test]
fn nats_keeps_its_port_and_streams_across_a_restart() {
    let mut server = Nats::builder().jetstream().start();
    server.request("$JS.API.STREAM.CREATE.S", r#"{"name":"S"}"#);
    server.request("S", "kept");
    server.restart();
    assert!(
        server
            .request("$JS.API.STREAM.INFO.S", "")
            .contains(r#""messages":1"#)
    );
}

#[test]
fn nats_reloads_and_leaves_as_a_lame_duck() {
    let mut server = Nats::builder()
        .tls(&certificates().server, "")
        .websocket()
        .start();
    assert!(listens(server.websocket_port()));
    server.reload("max_payload: 1000");
    assert!(server.log().contains("max_payload = 1000"));
    server.enter_lame_duck();
    wait_until("the listener closing", || !listens(server.port()));
}

#[test]
fn brokers_and_their_files_go_when_the_test_process_is_killed() {
    const REPORT: &str = "EXUVIA_RIG_REPORT";
    if let Some(report) = std::env::var_os(REPORT) {
        let (server, folder) = (Nats::start(), Scratch::create());
        std::fs::write(
            report,
            format!("{} {}\n", server.port(), folder.path().display()),
        )
        .unwrap();
        wait_until("being killed", || false);
    }
    let folder = Scratch::create();
    let report = folder.write("report", "");
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(REPORT, &report);
    let mut victim = Process::spawn(&mut command, &folder.path().join("log"));
    let report = victim.wait_for("its report", |_| {
        std::fs::read_to_string(&report)
            .ok()
            .filter(|text| text.ends_with('\n'))
    });
    let (port, path) = report.trim_end().split_once(' ').unwrap();
    let port = port.parse().unwrap();
    assert!(listens(port));

    victim.stop("KILL");
    wait_until("the broker ending", || !listens(port));
    wait_until("the folder going", || !std::path::Path::new(path).exists());
}

#[test]
fn proxy_cuts_after_exactly_the_given_bytes() {
    let route = Route::new();
    for direction in [Direction::ToBroker, Direction::ToClient] {
        route.proxy.on_next(Fault::CutAfter(direction, 4));
        let (client, broker) = route.connect();
        let (mut from, to) = match direction {
            Direction::ToBroker => (client, broker),
            Direction::ToClient => (broker, client),
        };
        from.write_all(b"0123456789").unwrap();
        assert_eq!(rest(to), "0123");
        assert_eq!(rest(from), "");
    }
    let transcripts = route.proxy.transcripts();
    assert_eq!(transcripts[0].to_broker, b"0123");
    assert_eq!(transcripts[1].to_client, b"0123");
    assert_eq!((route.proxy.accepted(), route.proxy.open()), (2, 0));
}

#[test]
fn proxy_holds_back_what_follows_a_silence_until_it_heals() {
    let route = Route::new();
    let (mut client, mut broker) = route.connect();
    route.proxy.inject(Fault::Dribble(1));
    route
        .proxy
        .inject(Fault::SilenceAfter(Direction::ToBroker, 2));
    client.write_all(b"abcd").unwrap();
    drop(client);
    broker.read_exact(&mut [0; 2]).unwrap();
    assert!(is_open_and_quiet(&broker));
    route.proxy.heal();
    assert_eq!(rest(broker), "cd");
}

#[test]
fn proxy_can_leave_the_broker_side_open() {
    let route = Route::new();
    let (client, broker) = route.connect();
    route.proxy.inject(Fault::CutClientSide);
    assert_eq!(rest(client), "");
    assert!(is_open_and_quiet(&broker));
    route.proxy.cut();
    assert_eq!(rest(broker), "");
}

#[test]
fn proxy_refuses_during_an_outage_and_comes_back_on_the_same_port() {
    let route = Route::new();
    let (client, _broker) = route.connect();
    route.proxy.outage();
    assert_eq!(rest(client), "");
    assert!(!listens(route.proxy.port()));
    route.proxy.heal();
    let (_client, _broker) = route.connect();
    assert_eq!((route.proxy.accepted(), route.proxy.open()), (2, 1));
}

/// A proxy in front of a bare listener.
struct Route {
    proxy: Proxy,
    listener: TcpListener,
    _port: Port,
}

impl Route {
    fn new() -> Self {
        let port = Port::reserve();
        Self {
            proxy: Proxy::start(port.number()),
            listener: TcpListener::bind(port.address()).unwrap(),
            _port: port,
        }
    }

    /// The client's end and the broker's.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(("127.0.0.1", self.proxy.port())).unwrap();
        (client, self.listener.accept().unwrap().0)
    }
}

fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

fn rest(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.read_to_string(&mut text).unwrap();
    text
}

fn is_open_and_quiet(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let outcome = socket.peek(&mut [0]);
    socket.set_nonblocking(false).unwrap();
    outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
