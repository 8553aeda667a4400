//! Running a test in a process of its own, for limits and counts that apply to a whole process.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

use crate::process::run;

const INPUT: &str = "EXUVIA_ISOLATED_INPUT";

/// The running test once more, alone in a process that may have 256 MiB of data.
#[derive(Debug)]
#[must_use]
pub struct Isolated(Command);

impl Isolated {
    /// What [`new`](Self::new) was given, if this is such a process.
    #[must_use]
    pub fn input() -> Option<String> {
        env::var(INPUT).ok()
    }

    /// Prepares the process. `input` is for the URL of a broker that this process keeps, say.
    pub fn new(input: &str) -> Self {
        let test = thread::current();
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"ulimit -d 262144 && exec "$@""#, "sh"])
            .arg(env::current_exe().expect("the test program's path"))
            .args(["--exact", test.name().expect("the thread of a test")])
            .env(INPUT, input);
        Self(command)
    }

    /// Sets one of its environment variables.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Runs it, and panics with its output unless the test passes.
    pub fn run(mut self) {
        let output = run(&mut self.0);
        assert!(output.contains(" 1 passed"), "{output}");
    }
}
