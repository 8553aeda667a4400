//! Building an example, and talking to it through pipes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{env, thread};

use exuvia_tests::{PATIENCE, wait_for};

pub(crate) const NAMES: [&str; 5] = ["publish", "consume", "consume-mio", "request", "reply"];
pub(crate) const CONSUMERS: [&str; 2] = ["consume", "consume-mio"];

/// The executable of each example, by name, as Cargo reports it.
static EXECUTABLES: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    // A relative `CARGO_TARGET_DIR` is resolved from the workspace root, as in `tests/run`.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // The selection of `tests/run`, so that only the examples themselves are left to build.
    cargo.args(["build", "--workspace", "--all-features", "--examples"]);
    cargo.args(["--quiet", "--message-format=json-render-diagnostics"]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Some build scripts run again if they see what cargo has set for this test.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{cargo:?}");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .map(Result::unwrap)
        .filter_map(|message| {
            let name = message["target"]["name"].as_str()?;
            Some((name.into(), message["executable"].as_str()?.into()))
        })
        .collect()
});

/// Returns the executable of the example `name`. The first call builds all the examples.
pub(crate) fn find_example(name: &str) -> &'static Path {
    EXECUTABLES
        .get(name)
        .unwrap_or_else(|| panic!("cargo built no example named {name:?}"))
}

/// A running example. Dropping it kills it.
pub(crate) struct Program {
    child: Child,
    stdout: Receiver<Vec<u8>>,
    stderr: Receiver<Vec<u8>>,
}

/// How a program ended, with the output that had not been taken.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) success: bool,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Program {
    pub(crate) fn start(name: &str, arguments: &[&str]) -> Self {
        Self::start_with_stdout(name, arguments, Stdio::piped())
    }

    /// Starts it with a stdout that refuses every write.
    pub(crate) fn start_unheard(name: &str, arguments: &[&str]) -> Self {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        // Unlike closing a pipe, this holds while another test's child has a copy of our end.
        theirs.shutdown(std::net::Shutdown::Write).unwrap();
        drop(ours);
        Self::start_with_stdout(name, arguments, std::os::fd::OwnedFd::from(theirs).into())
    }

    fn start_with_stdout(name: &str, arguments: &[&str], stdout: Stdio) -> Self {
        let mut command = Command::new(find_example(name));
        command.args(arguments).stdin(Stdio::piped());
        let mut child = command
            .stdout(stdout)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            stdout: lines_of(child.stdout.take()),
            stderr: lines_of(child.stderr.take()),
            child,
        }
    }

    pub(crate) fn terminate(&self) {
        let mut kill = Command::new("sh");
        kill.args(["-c", &format!("kill -TERM {}", self.child.id())]);
        assert!(kill.status().unwrap().success());
    }

    pub(crate) fn write(&mut self, input: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(input).unwrap();
    }

    #[track_caller]
    pub(crate) fn line(&self) -> Vec<u8> {
        self.stdout
            .recv_timeout(PATIENCE)
            .expect("a line on stdout")
    }

    /// Waits for a line on stderr that starts with `start`.
    #[track_caller]
    pub(crate) fn noted(self, start: &str) -> Self {
        let line = || self.stderr.recv_timeout(PATIENCE).expect(start);
        while !line().starts_with(start.as_bytes()) {}
        self
    }

    /// Ends its input and waits for it to exit.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Ended {
        drop(self.child.stdin.take());
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|lines| {
            let mut text = Vec::new();
            loop {
                match lines.recv_timeout(PATIENCE) {
                    Ok(line) => text.extend(line),
                    Err(RecvTimeoutError::Disconnected) => return text,
                    Err(RecvTimeoutError::Timeout) => panic!("the program does not end"),
                }
            }
        });
        Ended {
            success: wait_for("its exit", || self.child.try_wait().unwrap()).success(),
            stdout,
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn assert_printed(&self, expected: impl AsRef<[u8]>) {
        assert!(self.success, "{}", self.stderr);
        let printed = self.stdout.escape_ascii().to_string();
        assert!(self.stdout == expected.as_ref(), "{printed:.500}");
    }

    #[track_caller]
    pub(crate) fn assert_died_of(&self, words: &str) {
        let last = self.stderr.lines().last().unwrap_or_default();
        assert!(!self.success && last.starts_with("fatal: "), "{self:?}");
        assert!(last.contains(words), "{last}");
    }

    #[track_caller]
    pub(crate) fn assert_lines_start_with(&self, starts: &[&str]) {
        let text = str::from_utf8(&self.stdout).unwrap();
        assert_eq!(text.lines().count(), starts.len(), "{text}");
        for (line, start) in text.lines().zip(starts) {
            assert!(line.starts_with(start), "{line}");
        }
    }
}

pub(crate) fn publish(url: &str, input: impl AsRef<[u8]>) -> Ended {
    let mut program = Program::start("publish", &[url]);
    program.write(input.as_ref());
    program.finish()
}

/// One line for each number below `count`, after `prefix`.
pub(crate) fn numbered(prefix: &str, count: u32) -> String {
    (0..count)
        .map(|number| format!("{prefix}message {number}\n"))
        .collect()
}

/// Every example ends with one line that has `words`, and shows no password.
#[track_caller]
pub(crate) fn assert_fatal(url: &str, words: &str) {
    for (name, count) in NAMES.into_iter().zip([1, 2, 2, 3, 2]) {
        let ended = Program::start(name, &[url, "target", "body"][..count]).finish();
        ended.assert_died_of(words);
        assert_eq!((ended.stdout.len(), ended.stderr.lines().count()), (0, 1));
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
}

fn lines_of(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    if let Some(mut pipe) = pipe.map(BufReader::new) {
        thread::spawn(move || {
            let mut line = Vec::new();
            while let Ok(1..) = pipe.read_until(b'\n', &mut line) {
                let _ = sender.send(std::mem::take(&mut line));
            }
        });
    }
    receiver
}
