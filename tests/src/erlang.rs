//! What the nodes of one RabbitMQ cluster share: a port mapper, a cookie and an installation.

use std::env;
use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::process::find_program;
use crate::scratch::random_name;
use crate::{Port, Process, Scratch};

/// For every Erlang VM, the short-lived ones included: start no `epmd` daemon (it would outlive us),
/// listen on loopback alone, and sleep rather than spin when idle.
const FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} \
                     +sbwt none +sbwtdcpu none +sbwtdio none";

#[derive(Debug)]
pub(crate) struct Erlang {
    bin: PathBuf,
    _epmd: Process,
    epmd_port: Port,
    home: Scratch,
}

impl Erlang {
    pub(crate) fn start() -> Self {
        // Debian's wrappers in /usr/sbin switch to the system's broker account, so go past them.
        let bin =
            PathBuf::from(env::var_os("RABBITMQ_BIN").unwrap_or("/usr/lib/rabbitmq/bin".into()));
        assert!(
            bin.join("rabbitmq-server").is_file(),
            "no rabbitmq-server in {}: install RabbitMQ (Debian: apt-get install rabbitmq-server), \
             or set RABBITMQ_BIN to the folder that holds it",
            bin.display()
        );
        let program = Some(bin.join("epmd"))
            .filter(|path| path.is_file())
            .or_else(|| find_program("epmd"))
            .expect("Erlang's epmd must be in RABBITMQ_BIN or on PATH");

        let home = Scratch::create();
        let cookie = home.write(".erlang.cookie", random_name());
        fs::set_permissions(cookie, Permissions::from_mode(0o400)).expect("protect the cookie");

        let epmd_port = Port::reserve();
        let mut command = Command::new(program);
        command.args([
            "-address",
            "127.0.0.1",
            "-port",
            &epmd_port.number().to_string(),
        ]);
        let mut epmd = Process::spawn(&mut command, &home.path().join("epmd.log"));
        epmd.wait_for("epmd listening", |_| {
            TcpStream::connect(epmd_port.address()).ok()
        });
        Self {
            bin,
            _epmd: epmd,
            epmd_port,
            home,
        }
    }

    /// One of RabbitMQ's programs, cut off from any other RabbitMQ on this machine.
    pub(crate) fn command(&self, program: &str) -> Command {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [self.bin.clone()]
            .into_iter()
            .chain(env::split_paths(&path));
        let mut command = Command::new(self.bin.join(program));
        command
            .env_clear()
            .current_dir(self.home.path())
            .env("PATH", env::join_paths(path).expect("a valid RABBITMQ_BIN"))
            .env("HOME", self.home.path())
            .env("LANG", "C.UTF-8")
            .env("ERL_AFLAGS", FLAGS)
            .env("ERL_CRASH_DUMP_SECONDS", "0")
            .env("ERL_EPMD_PORT", self.epmd_port.number().to_string());
        command
    }
}
