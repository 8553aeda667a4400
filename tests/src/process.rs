//! Child processes that cannot outlive the test process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::wait::poll;

/// Three Erlang nodes that boot at once on a loaded machine are the slowest case.
const START_OR_STOP: Duration = Duration::from_secs(180);

/// A server process with its output in a log file. Dropping it kills it.
///
/// It shares a process group with a shell that reads a pipe from us and kills the group when the
/// pipe closes. That covers statics, which are never dropped, and a test process that is killed.
#[derive(Debug)]
pub struct Process {
    child: Child,
    watchdog: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, replacing the file `log` with its output.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let watchdog = shell_on_a_pipe("read -r _; kill -s KILL 0", log);
        let output = File::create(log).expect("create the log");
        command
            .process_group(watchdog.id().cast_signed())
            .stdin(Stdio::null())
            .stdout(output.try_clone().expect("share the log"))
            .stderr(output);
        Self {
            child: spawn(command),
            watchdog,
            log: log.to_owned(),
        }
    }

    /// Everything the process has printed.
    #[must_use]
    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.log).expect("read the log"))
    }

    /// Sends the signal of this name, such as `HUP`, unless the process has ended.
    pub fn signal(&mut self, name: &str) {
        if self.is_running() {
            let id = self.child.id().to_string();
            run(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &id]));
        }
    }

    /// Polls until `attempt` gives a value. Panics with the log if the process ends or takes too long.
    pub fn wait_for<T>(&mut self, what: &str, mut attempt: impl FnMut(&Self) -> Option<T>) -> T {
        let outcome = poll(START_OR_STOP, || {
            let running = self.is_running();
            let value = attempt(self);
            (value.is_some() || !running).then_some(value)
        });
        outcome
            .flatten()
            .unwrap_or_else(|| panic!("never saw: {what}. The log:\n{}", self.log()))
    }

    /// Sends the signal of this name and waits for the process to end.
    pub fn stop(mut self, signal: &str) {
        self.signal(signal);
        let ended = poll(START_OR_STOP, || (!self.is_running()).then_some(()));
        assert!(
            ended.is_some(),
            "still running after SIG{signal}. The log:\n{}",
            self.log()
        );
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the watchdog's pipe first.
        let _ = self.watchdog.wait();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `script` with `argument` as `$0`, reading from us, in a group that Ctrl-C does not reach.
pub(crate) fn shell_on_a_pipe(script: &str, argument: &Path) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(argument).process_group(0);
    spawn(
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
    )
}

/// Runs `command` to its end and returns what it printed. Panics if it fails.
pub(crate) fn run(command: &mut Command) -> String {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let Output {
        status,
        stdout,
        stderr,
    } = spawn(command)
        .wait_with_output()
        .expect("read a command's output");
    let [stdout, stderr] = [stdout, stderr].map(String::from_utf8_lossy_owned);
    assert!(
        status.success(),
        "{command:?} ended with {status}:\n{stdout}{stderr}"
    );
    stdout
}

fn spawn(command: &mut Command) -> Child {
    let _spawns = hold_spawns();
    command
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()))
}

/// A child holds a copy of each of our sockets between fork and exec. Holding this guard while
/// closing a listener makes sure that its port is free afterwards.
pub(crate) fn hold_spawns() -> MutexGuard<'static, ()> {
    static SPAWNS: Mutex<()> = Mutex::new(());
    SPAWNS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The first file called `program` in `PATH`, or else in `/usr/sbin`, where Debian keeps servers.
pub(crate) fn find_program(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .chain([PathBuf::from("/usr/sbin")])
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
