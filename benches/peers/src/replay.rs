//! The runner's part in a replay: cutting the link, and sending a message to every queue.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use exuvia_tests::Proxy;
use workload::{Credit, Job, QUEUE, Sample};

use crate::floor::amqp::{CHANNEL, call, connect, on_queue};
use crate::live::{declare, settle};
use crate::wire::amqp::{Method, short_string, write_content, write_method};

/// `job` has the broker's port.
pub fn run(mut job: Job, client: impl FnOnce(&Job) -> Result<Sample> + Send) -> Result<Sample> {
    const NO_PROPERTIES: &[u8] = &[0, 0];
    let mut socket = connect(&job)?;
    // What an earlier run did not ack would end this one early.
    for queue in job.addresses() {
        settle("consumers left", 0, || Ok(declare(&mut socket, queue)?.1))?;
        call(
            &mut socket,
            CHANNEL,
            Method::QUEUE_PURGE,
            &on_queue(queue, &[0]),
        )?;
    }
    let proxy = Proxy::start(job.port);
    proxy.stop_recording();
    job.port = proxy.port();
    let asked = Credit::open(&job)?;
    asked.set(0);
    thread::scope(|scope| {
        let client = scope.spawn(|| client(&job));
        while asked.get() == 0 && !client.is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
        if asked.get() != 0 {
            proxy.cut();
            let to_exchange = [&[0, 0], &short_string(QUEUE.as_bytes())[..], &[0, 0]].concat();
            write_method(&mut socket.output, CHANNEL, Method::PUBLISH, &to_exchange);
            write_content(&mut socket.output, CHANNEL, NO_PROPERTIES, job.body());
            socket.flush()?;
        }
        client.join().map_err(|_| anyhow!("panicked"))?
    })
}
