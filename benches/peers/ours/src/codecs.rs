//! The codecs alone, on a plain slice.

use std::hint::black_box;

use anyhow::Result;
use exuvia_mio::amqp::proto::codec::frame::Frame;
use exuvia_mio::nats::proto::codec::ServerOp;
use workload::{Client, Config, Job, Meter, Sample, Task};

pub const CLIENT: Client = Client {
    name: "exuvia-codec",
    configs: &[Config::PLAIN],
    tasks: &[(Task::NatsDecode, nats), (Task::AmqpDecode, amqp)],
    skips: |_| false,
};

fn nats(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let mut rest = &transcript[..];
        while let Some((op, length)) = ServerOp::parse(rest)? {
            if let ServerOp::Msg(message) = op {
                meter.received(message.body);
            }
            black_box(&op);
            rest = &rest[length..];
        }
    }
    meter.stop()
}

fn amqp(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let mut rest = &transcript[..];
        while let Some((frame, length)) = Frame::parse(rest)? {
            if let Frame::Body(_, body) = frame {
                meter.received(body);
            }
            black_box(&frame);
            rest = &rest[length..];
        }
    }
    meter.stop()
}
