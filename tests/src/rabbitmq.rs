//! Private RabbitMQ nodes and clusters.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, thread};

use crate::erlang::Erlang;
use crate::process::run;
use crate::{Identity, PATIENCE, Port, Process, Scratch, Version, certificates};

/// A RabbitMQ node on loopback, with a plain and a TLS listener. Log in as `guest`/`guest`.
///
/// It offers PLAIN, AMQPLAIN, RABBIT-CR-DEMO, EXTERNAL (the common name is the user) and, from 4.0 on,
/// ANONYMOUS. The TLS listener checks a client certificate but does not demand one.
#[derive(Debug)]
pub struct RabbitMq {
    process: Option<Process>,
    version: Version,
    port: Port,
    tls_port: Port,
    distribution_port: Port,
    folder: Scratch,
    erlang: Arc<Erlang>,
}

/// What a user may do in a virtual host, as patterns over queue and exchange names.
#[derive(Clone, Copy, Debug)]
pub struct Permissions<'a> {
    /// What it may declare and delete.
    pub configure: &'a str,
    /// Where it may publish.
    pub write: &'a str,
    /// What it may consume.
    pub read: &'a str,
}

impl Permissions<'_> {
    /// No restriction.
    pub const ALL: Self = Self {
        configure: ".*",
        write: ".*",
        read: ".*",
    };
}

impl RabbitMq {
    /// The largest body that a node accepts, unless its configuration says otherwise.
    pub const MAX_MESSAGE_SIZE: usize = 16 << 20;

    /// The node that all tests of this process share, since one takes seconds to start.
    ///
    /// Use names of your own on it, and break links with a [`Proxy`](crate::Proxy). Whatever
    /// disturbs a whole node takes `&mut self`, and so needs a node from [`start`](Self::start).
    #[must_use]
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<RabbitMq> = LazyLock::new(RabbitMq::start);
        &SHARED
    }

    /// Starts a node for the caller alone.
    #[must_use]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Prepares a node or a cluster with other settings.
    pub fn builder() -> RabbitMqBuilder {
        RabbitMqBuilder {
            config: String::new(),
            advanced_config: "[].".to_owned(),
            identity: certificates().server.clone(),
        }
    }

    /// The plain listener's port.
    #[must_use]
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The TLS listener's port.
    #[must_use]
    pub fn tls_port(&self) -> u16 {
        self.tls_port.number()
    }

    /// `amqp://guest:guest@127.0.0.1:PORT`
    #[must_use]
    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{}", self.port)
    }

    /// `amqps://guest:guest@localhost:PORT`
    #[must_use]
    pub fn tls_url(&self) -> String {
        format!("amqps://guest:guest@localhost:{}", self.tls_port())
    }

    /// The node's name within its cluster.
    #[must_use]
    pub fn name(&self) -> String {
        format!("r{}@localhost", self.port())
    }

    /// The version that the node announces.
    #[must_use]
    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether the node is at least this version. If not, says that the running test is left out.
    #[must_use = "return from the test when this is false"]
    pub fn needs_version(&self, major: u32, minor: u32) -> bool {
        self.version.admits_test("RabbitMQ", major, minor)
    }

    /// Whether a queue may be neither durable nor exclusive.
    #[must_use]
    pub fn allows_transient_queues(&self) -> bool {
        self.version < Version(4, 3, 0) && !wants_4_3_defaults()
    }

    /// What the running node has logged since it last started.
    #[must_use]
    pub fn log(&self) -> String {
        self.process.as_ref().expect("the node is stopped").log()
    }

    /// Runs `rabbitmqctl` on this node and returns its output, without headings. Takes about a second.
    pub fn ctl(&self, arguments: &[&str]) -> String {
        run(self
            .command("rabbitmqctl")
            .args(["--silent", "-n", &self.name()])
            .args(arguments))
    }

    /// Adds a virtual host in which `guest` may do anything.
    pub fn add_vhost(&self, vhost: &str) {
        self.ctl(&["add_vhost", vhost]);
        self.permit("guest", vhost, Permissions::ALL);
    }

    /// Adds a user who may do anything in the default virtual host.
    pub fn add_user(&self, user: &str, password: &str) {
        self.ctl(&["add_user", "--", user, password]);
        self.permit(user, "/", Permissions::ALL);
    }

    /// Replaces a user's permissions in a virtual host.
    pub fn permit(&self, user: &str, vhost: &str, permissions: Permissions<'_>) {
        let Permissions {
            configure,
            write,
            read,
        } = permissions;
        self.ctl(&[
            "set_permissions",
            "-p",
            vhost,
            "--",
            user,
            configure,
            write,
            read,
        ]);
    }

    /// Raises the memory alarm, which blocks every connection that publishes.
    pub fn raise_alarm(&mut self) {
        self.ctl(&["set_vm_memory_high_watermark", "0"]);
    }

    /// Clears the memory alarm.
    pub fn clear_alarm(&mut self) {
        self.ctl(&["set_vm_memory_high_watermark", "0.6"]);
    }

    /// Closes every connection to the default virtual host with code 320 and this text.
    pub fn close_all_connections(&mut self, reason: &str) {
        self.ctl(&["close_all_connections", reason]);
    }

    /// Restarts the broker inside its Erlang VM: an orderly restart to clients, and the quickest.
    pub fn restart(&mut self) {
        self.ctl(&["stop_app"]);
        self.ctl(&["start_app"]);
    }

    /// Shuts the node down in good order.
    pub fn stop(&mut self) {
        self.process
            .take()
            .expect("the node is stopped")
            .stop("TERM");
    }

    /// Kills the node without warning.
    pub fn kill(&mut self) {
        self.process
            .take()
            .expect("the node is stopped")
            .stop("KILL");
    }

    /// Starts a stopped or killed node on the same ports and data.
    pub fn start_again(&mut self) {
        assert!(self.process.is_none(), "the node is running");
        let mut command = self.command("rabbitmq-server");
        // With this the start script becomes the VM, so that signals reach the VM itself.
        command.env("RUNNING_UNDER_SYSTEMD", "true");
        let mut process = Process::spawn(&mut command, &self.folder.path().join("output"));
        process.wait_for("RabbitMQ starting", |process| {
            process
                .log()
                .contains("Server startup complete")
                .then_some(())
        });
        self.version =
            process.wait_for("RabbitMQ answering", |_| announced_version(&self.port).ok());
        self.process = Some(process);
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.erlang.command(program);
        for (variable, name) in [
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
            ("RABBITMQ_CONF_ENV_FILE", "env"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
            ("RABBITMQ_PID_FILE", "pid"),
        ] {
            command.env(variable, self.folder.path().join(name));
        }
        command
            .env("RABBITMQ_LOGS", "-")
            .env("RABBITMQ_NODENAME", self.name())
            .env(
                "RABBITMQ_DIST_PORT",
                self.distribution_port.number().to_string(),
            );
        command
    }
}

/// Settings for a node or a cluster.
#[derive(Clone, Debug)]
#[must_use]
pub struct RabbitMqBuilder {
    config: String,
    advanced_config: String,
    identity: Identity,
}

impl RabbitMqBuilder {
    /// Adds lines to `rabbitmq.conf`. They override the rig's own.
    pub fn config(mut self, lines: &str) -> Self {
        self.config.extend([lines, "\n"]);
        self
    }

    /// Sets the Erlang term in `advanced.config`, with its full stop.
    pub fn advanced_config(mut self, term: &str) -> Self {
        term.clone_into(&mut self.advanced_config);
        self
    }

    /// Sets the certificate that the TLS listener presents.
    pub fn identity(mut self, identity: &Identity) -> Self {
        self.identity = identity.clone();
        self
    }

    /// Starts one node.
    #[must_use]
    pub fn start(self) -> RabbitMq {
        self.start_on(Arc::new(Erlang::start()))
    }

    /// Starts three nodes and joins them.
    #[must_use]
    pub fn cluster(self) -> [RabbitMq; 3] {
        let erlang = Arc::new(Erlang::start());
        let nodes = thread::scope(|scope| {
            [(); 3]
                .map(|()| scope.spawn(|| self.start_on(Arc::clone(&erlang))))
                .map(|starting| starting.join().expect("start a node"))
        });
        for node in &nodes[1..] {
            node.ctl(&["stop_app"]);
            node.ctl(&["join_cluster", &nodes[0].name()]);
            node.ctl(&["start_app"]);
        }
        nodes
    }

    fn start_on(&self, erlang: Arc<Erlang>) -> RabbitMq {
        let mut node = RabbitMq {
            process: None,
            version: Version(0, 0, 0),
            port: Port::reserve(),
            tls_port: Port::reserve(),
            distribution_port: Port::reserve(),
            folder: Scratch::create(),
            erlang,
        };
        node.folder.write("rabbitmq.conf", self.config_for(&node));
        node.folder.write("advanced.config", &self.advanced_config);
        node.folder
            .write("plugins", "[rabbitmq_auth_mechanism_ssl].");
        node.folder.write("env", "");
        node.start_again();
        node
    }

    fn config_for(&self, node: &RabbitMq) -> String {
        let mut config = format!(
            "listeners.tcp.1 = {}
listeners.ssl.1 = {}
distribution.listener.interface = 127.0.0.1
ssl_options.cacertfile = {}
ssl_options.certfile = {}
ssl_options.keyfile = {}
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = EXTERNAL
auth_mechanisms.4 = ANONYMOUS
auth_mechanisms.5 = RABBIT-CR-DEMO
max_message_size = {}
",
            node.port,
            node.tls_port,
            certificates().ca.display(),
            self.identity.certificate.display(),
            self.identity.key.display(),
            RabbitMq::MAX_MESSAGE_SIZE,
        );
        if wants_4_3_defaults() {
            config += "deprecated_features.permit.transient_nonexcl_queues = false\n";
            config += "deprecated_features.permit.global_qos = false\n";
        }
        config + &self.config
    }
}

fn wants_4_3_defaults() -> bool {
    env::var_os("EXUVIA_RABBITMQ_4_3_DEFAULTS").is_some_and(|value| value == "1")
}

/// Opens a connection as far as `connection.start`, and reads the version in it.
fn announced_version(port: &Port) -> io::Result<Version> {
    let mut socket = TcpStream::connect(port.address())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(b"AMQP\0\0\x09\x01")?;
    let mut header = [0; 7];
    socket.read_exact(&mut header)?;
    let [_, _, _, size @ ..] = header;
    let mut start = Vec::new();
    socket
        .take(u32::from_be_bytes(size).into())
        .read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let (_, version) = start
        .split_once("\x07versionS")
        .ok_or(io::ErrorKind::InvalidData)?;
    Ok(Version::parse(version))
}
