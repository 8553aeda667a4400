//! The command-line side of the examples: arguments, output and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// An error is fatal, and becomes the last line on stderr.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What a list of URLs leads to.
#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    /// `amqp://` and `amqps://`.
    Amqp,
    /// `nats://`, `tls://`, `ws://`, `wss://` and a bare `host:port`.
    Nats,
}

impl Protocol {
    /// Goes by the first scheme in `urls`.
    pub fn of(urls: &str) -> Result<Self> {
        let (before, _) = urls.split_once("://").unwrap_or(("nats", ""));
        let scheme = before.rsplit(',').next().unwrap_or(before);
        match scheme.trim().to_ascii_lowercase().as_str() {
            "amqp" | "amqps" => Ok(Self::Amqp),
            "nats" | "tls" | "ws" | "wss" => Ok(Self::Nats),
            _ => Err("the URL's scheme must be amqp, amqps, nats, tls, ws or wss".into()),
        }
    }
}

/// The arguments after the program's name.
pub fn arguments() -> Result<Vec<String>> {
    let texts = std::env::args_os().skip(1).map(|it| it.into_string().ok());
    let texts: Option<_> = texts.collect();
    Ok(texts.ok_or("an argument is not valid UTF-8")?)
}

/// The `URL SOURCE [COUNT]` of a consumer. Without a count there is no end.
pub fn consumer_arguments(program: &str) -> Result<(String, String, u64)> {
    match &arguments()?[..] {
        [url, source] => Ok((url.clone(), source.clone(), u64::MAX)),
        [url, source, count] => Ok((url.clone(), source.clone(), parse_count(count)?)),
        _ => Err(format!("usage: {program} URL SOURCE [COUNT]").into()),
    }
}

/// Reads the argument COUNT.
pub fn parse_count(text: &str) -> Result<u64> {
    Ok(text.parse().map_err(|_| "COUNT must be a whole number")?)
}

/// Writes `parts` to stdout as one line, byte for byte. It has left the process on return.
pub fn print(parts: &[&[u8]]) -> Result {
    let mut line = parts.concat();
    line.push(b'\n');
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(&line).and_then(|()| stdout.flush());
    Ok(written.map_err(|error| format!("cannot write to stdout: {error}"))?)
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if nobody reads there.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// The exit status for `result`, whose error it writes to stderr.
pub fn exit(result: Result) -> ExitCode {
    result.map_or_else(
        |error| {
            note(format_args!("fatal: {error}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
