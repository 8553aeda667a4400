//! `object URL BUCKET put NAME` stores stdin, and `object URL BUCKET get NAME` writes to stdout.
//!
//! A put creates the bucket if it is missing, and prints the size and the digest. Neither holds more
//! than a few megabytes, and a get fails unless all that it wrote matches the digest.

use std::io::{self, BufRead, Write};
use std::process::ExitCode;

use exuvia_examples::{Log, Result, arguments, print};
use exuvia_mio::nats;
use exuvia_mio::nats::object::{Config, Reader, Writer};

fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log);
    log.finish(result)
}

fn run(log: &mut Log) -> Result {
    let arguments = arguments()?;
    let [url, bucket, verb @ ("put" | "get"), name] =
        Vec::from_iter(arguments.iter().map(String::as_str))[..]
    else {
        return Err("usage: object URL BUCKET (put NAME | get NAME)".into());
    };
    let client = nats::connect(url).wait()?;
    log.follow(client.events());
    let js = client.jetstream();
    if verb == "put" {
        let store = js.get_or_create_object_store(&Config::new(bucket)).wait()?;
        put(store.writer(name))?;
    } else {
        get(js.object_store(bucket).wait()?.get(name).wait()?)?;
    }
    Ok(client.close().wait()?)
}

fn put(mut writer: Writer) -> Result {
    let mut stdin = io::BufReader::with_capacity(128 << 10, io::stdin().lock());
    if let Err(error) = io::copy(&mut stdin, &mut writer) {
        writer.abort().wait()?;
        return Err(error.into());
    }
    let info = writer.finish().wait()?;
    print(&[format!("{} {}", info.size, info.digest).as_bytes()])
}

fn get(mut reader: Reader) -> Result {
    let mut stdout = io::stdout().lock();
    loop {
        let chunk = reader.fill_buf()?;
        let written = stdout.write_all(chunk).and_then(|()| stdout.flush());
        written.map_err(|error| format!("cannot write to stdout: {error}"))?;
        match chunk.len() {
            0 => return Ok(()),
            count => reader.consume(count),
        }
    }
}
