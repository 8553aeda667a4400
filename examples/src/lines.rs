//! The `TARGET BODY` lines that the publishing examples read, and what they print for each.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader};
use std::thread;

use tokio::sync::mpsc;

use crate::{Result, arguments, print};

/// Stdin is read in chunks of this many bytes, or of one longer line.
const CHUNK: usize = 64 << 10;
/// The most chunks that are in flight at once.
const BATCH: usize = 16;

/// The `URL` of a publisher.
pub fn publisher_arguments(program: &str) -> Result<String> {
    match &arguments()?[..] {
        [url] => Ok(url.clone()),
        _ => Err(format!("usage: {program} URL, with lines of TARGET BODY on stdin").into()),
    }
}

/// Has `enqueue` queue each line's target and body, and prints each outcome once its confirm is
/// in. Returns how many lines failed.
pub async fn publish_lines<Confirm, T, E: Display>(
    enqueue: impl AsyncFn(&[u8], &[u8]) -> std::result::Result<Confirm, E>,
) -> Result<u64>
where
    Confirm: Future<Output = std::result::Result<T, E>>,
{
    let (mut input, mut failed) = (Input::start(), 0);
    while let Some(lines) = input.next_batch().await? {
        let mut confirms = Vec::new();
        for line in &lines {
            confirms.push(match &line.target {
                Some(target) => Some(enqueue(target, &line.body).await),
                None => None,
            });
        }
        for (line, confirm) in lines.iter().zip(confirms) {
            failed += match confirm {
                Some(Ok(confirm)) => match confirm.await {
                    Ok(_) => line.ok()?,
                    Err(error) => line.error(error)?,
                },
                Some(Err(error)) => line.error(error)?,
                None => line.error(MALFORMED)?,
            };
        }
    }
    Ok(failed)
}

/// The result of a publisher that had `count` lines fail.
pub fn failures(count: u64) -> Result {
    match count {
        0 => Ok(()),
        _ => Err(format!("messages that failed: {count}").into()),
    }
}

/// What is wrong with a line that has no target.
pub const MALFORMED: &str = "expected TARGET, a space and BODY";

/// One line of input.
#[derive(Debug)]
pub struct Line {
    /// A malformed line has none, and is all body.
    pub target: Option<Vec<u8>>,
    /// The rest of the line.
    pub body: Vec<u8>,
}

impl Line {
    /// A blank line gives `None`.
    fn parse(text: &[u8]) -> Option<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let (target, body) = match text.iter().position(|byte| b" \t".contains(byte)) {
            Some(gap @ 1..) => (Some(text[..gap].to_vec()), text[gap + 1..].to_vec()),
            _ => (None, text.to_vec()),
        };
        (!text.trim_ascii().is_empty()).then_some(Self { target, body })
    }

    /// Prints the success, and counts no failure.
    pub fn ok(&self) -> Result<u64> {
        print(&[b"ok ", &self.body]).map(|()| 0)
    }

    /// Prints the failure, and counts one.
    pub fn error(&self, reason: impl Display) -> Result<u64> {
        print(&[b"error ", &self.body, b": ", reason.to_string().as_bytes()]).map(|()| 1)
    }
}

/// Stdin, read ahead on a thread of its own.
#[derive(Debug)]
pub struct Input(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Input {
    /// Starts the thread.
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::channel(BATCH);
        thread::spawn(move || {
            let mut stdin = BufReader::with_capacity(CHUNK, io::stdin());
            let mut chunks = std::iter::from_fn(|| read_chunk(&mut stdin).transpose());
            chunks.try_for_each(|chunk| sender.blocking_send(chunk))
        });
        Self(receiver)
    }

    /// Waits for one line, and takes along those that are there already.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Line>>> {
        let (mut chunks, mut lines) = (Vec::new(), Vec::new());
        if self.0.recv_many(&mut chunks, BATCH).await == 0 {
            return Ok(None);
        }
        for chunk in chunks {
            let chunk = chunk.map_err(|error| format!("cannot read stdin: {error}"))?;
            lines.extend(chunk.split(|byte| *byte == b'\n').filter_map(Line::parse));
        }
        Ok(Some(lines))
    }
}

/// Whole lines, without waiting for more than the first.
fn read_chunk(stdin: &mut BufReader<io::Stdin>) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = Vec::new();
    while stdin.read_until(b'\n', &mut chunk)? > 0 && stdin.buffer().contains(&b'\n') {}
    Ok((!chunk.is_empty()).then_some(chunk))
}
