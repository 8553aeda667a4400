//! Private nats-server instances and clusters.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use crate::process::{find_program, run};
use crate::scratch::random_name;
use crate::{Identity, PATIENCE, Port, Process, Scratch, Version, certificates, wait_until};

/// A nats-server on loopback. One starts in milliseconds, so each test has its own.
#[derive(Debug)]
pub struct Nats {
    process: Option<Process>,
    port: Port,
    websocket_port: Option<Port>,
    _route_port: Option<Port>,
    /// The part of the configuration that a reload keeps.
    fixed_config: String,
    folder: Scratch,
}

impl Nats {
    /// Starts a server with default settings.
    #[must_use]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Starts a server with this text in its configuration file.
    #[must_use]
    pub fn with_config(text: &str) -> Self {
        Self::builder().config(text).start()
    }

    /// Prepares a server or a cluster with other settings.
    pub fn builder() -> NatsBuilder {
        NatsBuilder::default()
    }

    /// The version of the server that the tests run on.
    #[must_use]
    pub fn version() -> Version {
        static VERSION: LazyLock<Version> =
            LazyLock::new(|| Version::parse(&run(command().arg("--version"))));
        *VERSION
    }

    /// Whether the server is at least this version. If not, says that the running test is left out.
    #[must_use = "return from the test when this is false"]
    pub fn needs_version(major: u32, minor: u32) -> bool {
        Self::version().admits_test("nats-server", major, minor)
    }

    /// The port for clients.
    #[must_use]
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The port for WebSocket clients, if the builder asked for one.
    #[must_use]
    pub fn websocket_port(&self) -> u16 {
        self.websocket_port
            .as_ref()
            .expect("the server has no WebSocket listener")
            .number()
    }

    /// `nats://127.0.0.1:PORT`
    #[must_use]
    pub fn url(&self) -> String {
        format!("nats://{}", self.port)
    }

    /// `tls://localhost:PORT`
    #[must_use]
    pub fn tls_url(&self) -> String {
        format!("tls://localhost:{}", self.port())
    }

    /// The server's name, as JetStream reports it for leaders and replicas.
    #[must_use]
    pub fn name(&self) -> String {
        format!("n{}", self.port())
    }

    /// What the running server has logged since it last started.
    #[must_use]
    pub fn log(&self) -> String {
        self.process.as_ref().expect("the server is stopped").log()
    }

    /// Makes one request on a plain connection with no login, and returns the one-line reply.
    /// This lets a test set up and inspect JetStream without the client under test.
    pub fn request(&self, subject: &str, body: &str) -> String {
        self.try_request(subject, body, PATIENCE)
            .unwrap_or_else(|error| panic!("no reply on {subject}: {error}"))
    }

    fn try_request(&self, subject: &str, body: &str, limit: Duration) -> io::Result<String> {
        let mut socket = TcpStream::connect(self.port.address())?;
        socket.set_read_timeout(Some(limit))?;
        let (inbox, size) = (format!("_INBOX.{}", random_name()), body.len());
        let script = format!(
            "CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {size}\r\n{body}\r\n"
        );
        socket.write_all(script.as_bytes())?;
        let mut lines = BufReader::new(socket).lines();
        while let Some(line) = lines.next() {
            if line?.starts_with("MSG ") {
                return lines
                    .next()
                    .unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Replaces the text given to [`NatsBuilder::config`]. A running server loads it at once, and a
    /// stopped one when it starts again.
    pub fn reload(&mut self, text: &str) {
        const DONE: &str = "Reloaded server configuration";
        self.folder
            .write("nats.conf", format!("{}{text}\n", self.fixed_config));
        let Some(process) = &mut self.process else {
            return;
        };
        let seen = process.log().len();
        process.signal("HUP");
        process.wait_for(DONE, |process| {
            let log = process.log().split_off(seen);
            assert!(!log.contains("Failed to reload"), "{log}");
            log.contains(DONE).then_some(())
        });
    }

    /// Puts the server in lame duck mode. It stops listening, tells its clients, closes them after
    /// its `lame_duck_grace_period`, and exits.
    pub fn enter_lame_duck(&mut self) {
        let process = self.process.as_mut().expect("the server is stopped");
        process.signal("USR2");
        wait_for_line(process, "Entering lame duck mode");
    }

    /// Shuts the server down in good order.
    pub fn stop(&mut self) {
        self.process
            .take()
            .expect("the server is stopped")
            .stop("INT");
    }

    /// Kills the server without warning.
    pub fn kill(&mut self) {
        self.process
            .take()
            .expect("the server is stopped")
            .stop("KILL");
    }

    /// Starts a stopped or killed server on the same ports and store.
    pub fn start_again(&mut self) {
        assert!(self.process.is_none(), "the server is running");
        let folder = self.folder.path();
        let mut process = Process::spawn(
            command().arg("-c").arg(folder.join("nats.conf")),
            &folder.join("output"),
        );
        // The log is asked, not the port, because a probe would count against `max_connections`.
        wait_for_line(&mut process, "Server is ready");
        self.process = Some(process);
    }

    /// Stops the server and starts it again.
    pub fn restart(&mut self) {
        self.stop();
        self.start_again();
    }

    /// How many servers this one lists in its greeting.
    fn known_servers(&self) -> usize {
        let mut info = String::new();
        let socket = TcpStream::connect(self.port.address()).expect("connect to the server");
        socket
            .set_read_timeout(Some(PATIENCE))
            .expect("set a timeout");
        BufReader::new(socket)
            .read_line(&mut info)
            .expect("read the greeting");
        let urls = info
            .split_once("\"connect_urls\":[")
            .and_then(|(_, rest)| rest.split_once(']'));
        urls.map_or(0, |(urls, _)| urls.split(',').count())
    }
}

/// Settings for a server or a cluster.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NatsBuilder {
    config: String,
    tls: String,
    jetstream: Option<String>,
    websocket: Option<String>,
}

impl NatsBuilder {
    /// Adds text to the configuration file.
    pub fn config(mut self, text: &str) -> Self {
        self.config.extend([text, "\n"]);
        self
    }

    /// Turns JetStream on, with a store that survives restarts.
    pub fn jetstream(self) -> Self {
        self.jetstream_with("")
    }

    /// Turns JetStream on with more settings in its block, such as `domain: hub`.
    pub fn jetstream_with(mut self, settings: &str) -> Self {
        self.jetstream = Some(settings.to_owned());
        self
    }

    /// Requires TLS. `settings` go in its block, such as `verify: true` or `handshake_first: true`.
    pub fn tls(mut self, identity: &Identity, settings: &str) -> Self {
        self.tls = tls_block(identity, settings);
        self
    }

    /// Adds a plain WebSocket listener.
    pub fn websocket(mut self) -> Self {
        self.websocket = Some("no_tls: true".to_owned());
        self
    }

    /// Adds a WebSocket listener behind TLS.
    pub fn secure_websocket(mut self, identity: &Identity) -> Self {
        self.websocket = Some(tls_block(identity, ""));
        self
    }

    /// Starts one server.
    #[must_use]
    pub fn start(self) -> Nats {
        self.start_node(None, "")
    }

    /// Starts three servers and waits until they have found each other. With JetStream it also waits
    /// until a stream can have three replicas, and for that it needs plain connections with no login.
    #[must_use]
    pub fn cluster(self) -> [Nats; 3] {
        let ports = [(); 3].map(|()| Port::reserve());
        let routes = ports
            .each_ref()
            .map(|port| format!("\"nats://{port}\""))
            .join(", ");
        let nodes = ports.map(|port| self.start_node(Some(port), &routes));
        for node in &nodes {
            wait_until("routes to both other servers", || node.known_servers() == 3);
        }
        if self.jetstream.is_some() {
            // A request made before the election is never answered.
            let succeeds = |subject, body| {
                let reply = nodes[0].try_request(subject, body, Duration::from_secs(1));
                reply.is_ok_and(|reply| {
                    !reply.contains("\"error\"") || reply.contains("stream not found")
                })
            };
            let stream = r#"{"name":"READY","storage":"memory","num_replicas":3}"#;
            wait_until("a replicated stream", || {
                succeeds("$JS.API.STREAM.CREATE.READY", stream)
            });
            wait_until("its removal", || {
                succeeds("$JS.API.STREAM.DELETE.READY", "")
            });
        }
        nodes
    }

    fn start_node(&self, route_port: Option<Port>, routes: &str) -> Nats {
        let (port, folder) = (Port::reserve(), Scratch::create());
        let mut config = format!(
            "listen: \"{port}\"\nserver_name: n{}\n{}",
            port.number(),
            self.tls
        );
        if let Some(settings) = &self.jetstream {
            config += &format!(
                "jetstream {{\nstore_dir: {:?}\n{settings}\n}}\n",
                folder.path()
            );
        }
        let websocket_port = self.websocket.as_ref().map(|settings| {
            let port = Port::reserve();
            config += &format!("websocket {{\nlisten: \"{port}\"\n{settings}\n}}\n");
            port
        });
        if let Some(port) = &route_port {
            config +=
                &format!("cluster {{\nname: exuvia\nlisten: \"{port}\"\nroutes: [{routes}]\n}}\n");
        }
        let mut server = Nats {
            process: None,
            port,
            websocket_port,
            _route_port: route_port,
            fixed_config: config,
            folder,
        };
        server.reload(&self.config);
        server.start_again();
        server
    }
}

fn tls_block(identity: &Identity, settings: &str) -> String {
    let (Identity { certificate, key }, ca) = (identity, &certificates().ca);
    // The default of two seconds for a handshake is too short on a loaded machine.
    format!(
        "tls {{\ncert_file: {certificate:?}\nkey_file: {key:?}\nca_file: {ca:?}\ntimeout: 30\n{settings}\n}}\n"
    )
}

fn wait_for_line(process: &mut Process, text: &str) {
    process.wait_for(text, |process| process.log().contains(text).then_some(()));
}

fn command() -> Command {
    let program = env::var_os("NATS_SERVER")
        .map(PathBuf::from)
        .or_else(|| find_program("nats-server"));
    Command::new(program.and_then(|path| fs::canonicalize(path).ok()).expect(
        "no nats-server: install it (Debian: apt-get install nats-server), or set NATS_SERVER to its path",
    ))
}
