//! Broker versions, and tests that need a recent one.

use std::io::{self, Write};
use std::{fmt, thread};

/// A broker's major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads the first three numbers in `text`.
    pub(crate) fn parse(text: &str) -> Self {
        let mut numbers = text
            .split(|c: char| !c.is_ascii_digit())
            .flat_map(str::parse);
        let mut next = || {
            numbers
                .next()
                .unwrap_or_else(|| panic!("no version in {text:?}"))
        };
        Self(next(), next(), next())
    }

    /// Whether this version is recent enough. If not, says that the running test is left out.
    pub(crate) fn admits_test(self, broker: &str, major: u32, minor: u32) -> bool {
        let recent = self >= Self(major, minor, 0);
        if !recent {
            let thread = thread::current();
            let test = thread.name().unwrap_or("a test");
            let line = format!("LEFT OUT {test}: needs {broker} {major}.{minor}, found {self}\n");
            // The harness captures `eprintln!`, but not a direct write.
            io::stderr()
                .write_all(line.as_bytes())
                .expect("write to stderr");
        }
        recent
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
