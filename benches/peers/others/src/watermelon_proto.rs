//! watermelon's codec, through the stream decoder that its client uses on TCP.

use anyhow::Result;
use bytes::BufMut;
use watermelon_proto::proto::{ServerOp, StreamDecoder};
use workload::{Client, Config, Job, Meter, Sample, Task};

pub const CLIENT: Client = Client {
    name: "watermelon-proto",
    configs: &Config::ONE_THREAD,
    tasks: &[(Task::NatsDecode, decode)],
    skips: |_| false,
};

fn decode(job: &Job) -> Result<Sample> {
    let transcript = job.transcript()?;
    let mut decoder = StreamDecoder::new();
    let mut meter = Meter::start(job)?;
    while meter.wants_more() {
        decoder.read_buf().put_slice(&transcript);
        while let Some(ServerOp::Message { message }) = decoder.decode()? {
            meter.received(&message.base.payload);
        }
    }
    meter.stop()
}
