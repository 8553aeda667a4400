//! lapin's codec, on a plain slice.

use amq_protocol::frame::{AMQPFrame, parse_frame};
use anyhow::{Result, anyhow};
use workload::{Client, Config, Job, Meter, Sample, Task};

pub const CLIENT: Client = Client {
    name: "amq-protocol",
    configs: &Config::ONE_THREAD,
    tasks: &[(Task::AmqpDecode, decode)],
    skips: |_| false,
};

fn decode(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        let mut rest = &transcript[..];
        while !rest.is_empty() {
            let frame;
            (rest, frame) = parse_frame(rest).map_err(|error| anyhow!("{error:?}"))?;
            if let AMQPFrame::Body(_, body) = &frame {
                meter.received(body);
            }
            std::hint::black_box(&frame);
        }
    }
    meter.stop()
}
