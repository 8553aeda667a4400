//! The Rust side of `task.h`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::time::Instant;
use std::{process, ptr, slice};

use anyhow::Result;
use workload::{BACKLOG, HEADERS, Input, Job, Meter, Sample, Settled, Task, Transport, WINDOW};

/// A client whose tasks are these C functions.
macro_rules! client {
    ($name:literal, $($task:ident => $function:ident,)+) => {
        workload::Client {
            name: $name,
            configs: &[workload::Config::PLAIN],
            tasks: &[$((workload::Task::$task, |job| {
                unsafe extern "C" {
                    fn $function(job: &bridge::CJob);
                }
                bridge::run(job, $function)
            })),+],
            skips: bridge::skips,
        }
    };
}
pub(crate) use client;

#[repr(C)]
pub struct CJob {
    meter: *mut c_void,
    url: *const c_char,
    address: *const c_char,
    body: *const u8,
    headers: *const *const c_char,
    count: u64,
    backlog: u64,
    size: c_int,
    port: u16,
    window: u16,
}

struct CMeter {
    meter: Meter<'static>,
    asked: Instant,
    confirms: Settled,
}

pub fn skips(job: &Job) -> bool {
    let is_known = matches!(job.input, Input::Plain | Input::SlidingWindow)
        || job.has_headers() && job.task == Task::NatsSubscribe;
    !is_known || job.transport != Transport::Tcp
}

pub fn run(job: &'static Job, task: unsafe extern "C" fn(&CJob)) -> Result<Sample> {
    let text = |text: &str| CString::new(text).map(|text| text.into_raw().cast_const());
    let names = HEADERS.iter().filter(|_| job.has_headers());
    let names = names.map(|(name, _)| text(name)).chain([Ok(ptr::null())]);
    let names: Vec<_> = names.collect::<Result<_, _>>()?;
    let mut meter = CMeter {
        meter: Meter::start(job)?,
        asked: Instant::now(),
        confirms: Settled::default(),
    };
    let job = CJob {
        meter: (&raw mut meter).cast(),
        url: text(&job.nats_url())?,
        address: text(job.addresses()[0])?,
        body: job.body().as_ptr(),
        headers: names.as_ptr(),
        count: job.count,
        backlog: BACKLOG,
        size: job.size.try_into()?,
        port: job.port,
        window: WINDOW,
    };
    // SAFETY: every pointer outlives the call, and a task uses the meter on this thread alone.
    unsafe { task(&job) };
    meter.meter.stop()
}

#[unsafe(no_mangle)]
extern "C" fn meter_restart(it: &mut CMeter) {
    it.meter.restart().expect("the CPU time is readable");
}

#[unsafe(no_mangle)]
extern "C" fn meter_pace(it: &mut CMeter, capacity: u64) {
    it.meter.pace(capacity).expect("the credit can be mapped");
}

#[unsafe(no_mangle)]
extern "C" fn meter_top_up(it: &mut CMeter, capacity: u64) -> u64 {
    it.meter.top_up(capacity)
}

#[unsafe(no_mangle)]
extern "C" fn meter_wants_more(it: &mut CMeter) -> bool {
    it.meter.wants_more()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn meter_received(it: &mut CMeter, body: *const u8, size: usize) {
    // SAFETY: the caller passes a body and its size, and none here is empty.
    it.meter
        .received(unsafe { slice::from_raw_parts(body, size) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn meter_header(it: &mut CMeter, value: *const c_char) {
    // SAFETY: the caller passes a C string.
    it.meter.header(unsafe { CStr::from_ptr(value) }.to_bytes());
}

#[unsafe(no_mangle)]
extern "C" fn meter_asking(it: &mut CMeter) {
    it.asked = Instant::now();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn meter_replied(it: &mut CMeter, body: *const u8, size: usize) {
    // SAFETY: as in `meter_received`.
    it.meter
        .replied(it.asked, unsafe { slice::from_raw_parts(body, size) });
}

#[unsafe(no_mangle)]
extern "C" fn meter_published(it: &mut CMeter, messages: u64) {
    it.meter.published(messages);
}

#[unsafe(no_mangle)]
extern "C" fn meter_confirmed(it: &mut CMeter, tag: u64, multiple: bool) {
    let before = it.confirms.count();
    it.confirms.ack(tag, multiple);
    it.meter.published(it.confirms.count() - before);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fail(reason: *const c_char) -> ! {
    // SAFETY: the caller passes a C string.
    eprintln!("{}", unsafe { CStr::from_ptr(reason) }.to_string_lossy());
    process::exit(1)
}
