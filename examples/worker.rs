//! `worker URL QUEUE DEAD_QUEUE` works on the jobs in an existing queue until SIGTERM or Ctrl-C.
//!
//! A job's body is the number of milliseconds that it takes, and any other body goes to
//! DEAD_QUEUE, which is declared. It prints `start BODY` and `done BODY`. At a signal it finishes
//! the jobs that it has started, and leaves the others in the queue.

use std::process::ExitCode;
use std::time::Duration;

use exuvia_examples::{Log, Result, arguments, note, print};
use exuvia_tokio::amqp::{self, DeadLetter, Job, Policy, Queue, Verdict};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> ExitCode {
    let mut log = Log::default();
    let result = run(&mut log).await;
    log.finish(result)
}

async fn run(log: &mut Log) -> Result {
    let [url, queue, dead] = &arguments()?[..] else {
        return Err("usage: worker URL QUEUE DEAD_QUEUE".into());
    };
    let client = amqp::connect(url).await?;
    log.follow(client.events());
    client.declare(Queue::durable(dead)).await?;

    let policy = Policy::default().concurrency(4);
    let worker = client.worker(queue, DeadLetter::queue(dead)).policy(policy);
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, stopper) = (signal(kind)?, worker.stopper());
        tokio::spawn(async move {
            signal.recv().await;
            stopper.stop();
        });
    }

    let report = worker.run(handle).await?;
    client.close().await?;
    note(format_args!("stopped: {report:?}"));
    match report.unfinished {
        0 => Ok(()),
        count => Err(format!("jobs that did not finish in time, and come again: {count}").into()),
    }
}

async fn handle(job: Job) -> Verdict {
    let Ok(Ok(millis)) = str::from_utf8(job.body()).map(str::parse) else {
        return Verdict::dead_letter("the body is no number of milliseconds");
    };
    match work(job.body(), Duration::from_millis(millis)).await {
        Ok(()) => Verdict::Ack,
        Err(error) => Verdict::retry(error),
    }
}

async fn work(name: &[u8], span: Duration) -> Result {
    print(&[b"start ", name])?;
    tokio::time::sleep(span).await;
    print(&[b"done ", name])
}
