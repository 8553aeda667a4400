//! `service URL [NAME]` runs a NATS service, by default `text`, until it is asked to stop.
//!
//! `NAME.upper` answers with the request in capitals, or with error 400 if that is not UTF-8.
//! `NAME.stop` stops every instance once it has answered what it was sent. Once the server has the
//! subscriptions, it writes `serving NAME` to stderr. Try `request URL '$SRV.STATS' ''`.

use std::process::ExitCode;

use exuvia_examples::{Log, Result, arguments, note};
use exuvia_tokio::nats::service::{Config, Endpoint, Group};
use exuvia_tokio::nats::{self, Error};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let arguments = arguments()?;
    let (url, name) = match &arguments[..] {
        [url] => (url, "text"),
        [url, name] => (url, name.as_str()),
        _ => return Err("usage: service URL [NAME]".into()),
    };
    let client = nats::connect(url).await?;
    log.follow(client.events());

    let group = Group::new(name);
    let config = Config::new(name, "1.0.0")
        .description("Puts text in capitals")
        .endpoint(group.endpoint("upper"))
        .endpoint(group.endpoint(Endpoint::new("stop").no_queue()));
    let mut service = client.service(config).await?;
    note(format_args!("serving {name}"));

    while let Some(request) = service.next().await {
        let request = match request {
            Ok(request) => request,
            Err(gap @ (Error::Dropped(_) | Error::TooLarge { .. })) => {
                note(gap);
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let answer = match (&*request.endpoint().name, str::from_utf8(request.body())) {
            ("stop", _) => {
                service.stop();
                request.respond("stopping")
            }
            (_, Ok(text)) => request.respond(text.to_uppercase()),
            (_, Err(problem)) => request.fail(400, problem),
        };
        answer.await.unwrap_or_else(note);
    }
    Ok(client.close().await?)
}
