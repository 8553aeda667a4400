//! `kv URL BUCKET put KEY VALUE`, `kv URL BUCKET get KEY` and `kv URL BUCKET watch`.
//!
//! A put creates the bucket if it is missing, and prints the revision. A get prints the value. A
//! watch prints `KEY VALUE` for each key and then for each put, and `KEY` alone for a delete.

use std::process::ExitCode;

use exuvia_examples::{Log, Result, arguments, note, print};
use exuvia_tokio::nats;
use exuvia_tokio::nats::kv::{Config, KeyValue, Kind, Select, Watched};

const USAGE: &str = "usage: kv URL BUCKET (put KEY VALUE | get KEY | watch)";

enum Command<'a> {
    Put(&'a str, &'a str),
    Get(&'a str),
    Watch,
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let arguments = arguments()?;
    let (url, bucket, command) = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [url, bucket, "put", key, value] => (url, bucket, Command::Put(key, value)),
        [url, bucket, "get", key] => (url, bucket, Command::Get(key)),
        [url, bucket, "watch"] => (url, bucket, Command::Watch),
        _ => return Err(USAGE.into()),
    };
    let client = nats::connect(url).await?;
    log.follow(client.events());
    let js = client.jetstream();
    match command {
        Command::Put(key, value) => {
            let bucket = js.get_or_create_key_value(&Config::new(bucket)).await?;
            print(&[bucket.put(key, value).await?.to_string().as_bytes()])?;
        }
        Command::Get(key) => match js.key_value(bucket).await?.get(key).await? {
            Some(entry) => print(&[&entry.value])?,
            None => return Err(format!("the key {key:?} does not exist").into()),
        },
        Command::Watch => watch(js.key_value(bucket).await?).await?,
    }
    Ok(client.close().await?)
}

async fn watch(bucket: KeyValue) -> Result {
    let mut watch = bucket.watch(Select::all()).await?;
    while let Some(item) = watch.next().await {
        match item? {
            Watched::Change(entry) if entry.kind == Kind::Put => {
                print(&[entry.key.as_bytes(), b" ", &entry.value])?;
            }
            Watched::Change(entry) => print(&[entry.key.as_bytes()])?,
            Watched::CaughtUp => note("watching for changes"),
        }
    }
    Ok(())
}
