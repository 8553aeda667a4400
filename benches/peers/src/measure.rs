//! Measuring one row: finding each client's best configuration, then interleaving the runs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use exuvia_tests::{Scratch, certificates};
use workload::{Config, Input, Job, LIST, Latency, Offer, RUN, Sample, Transport};

use crate::cases::Case;
use crate::report::Record;

/// How long a measured run should last, and a run that only compares configurations.
const RUN_SECONDS: f64 = 0.3;
const TRIAL_SECONDS: f64 = 0.05;
/// With mixed sizes a client first touches some 20 MB of new memory. Only a run of gigabytes is not
/// ruled by those page faults.
const MIXED_COUNT: u64 = 8000;
/// Runs on several threads vary widely, so one lucky trial must not choose the configuration.
const TRIALS: usize = 3;
/// A configuration that costs this many times the best one gets no more trials.
const BEATEN: f64 = 1.3;

/// A client, and the program that holds it.
pub struct Contender {
    program: PathBuf,
    offer: Offer,
}

impl Contender {
    pub fn name(&self) -> &str {
        &self.offer.name
    }

    /// The clients in `program` that can do `row`.
    pub fn all_in(program: &Path, row: &Row<'_>) -> Result<Vec<Self>> {
        let job = serde_json::to_string(&row.job("", Config::PLAIN, 0))?;
        let offers: Vec<Offer> =
            serde_json::from_slice(&output(Command::new(program).args([LIST, &job]))?)?;
        Ok(offers
            .into_iter()
            .map(|offer| Self {
                program: program.to_owned(),
                offer,
            })
            .collect())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// One short run of each client, which only shows that it works.
    Once,
    /// The medians of this many runs.
    Medians(usize),
}

/// A case at one size.
pub struct Row<'a> {
    pub case: Case,
    pub size: usize,
    pub folder: &'a Scratch,
    pub effort: Effort,
}

/// A contender's best configuration, and its valid runs so far.
struct Series {
    config: Config,
    count: u64,
    samples: Vec<Sample>,
}

impl Row<'_> {
    /// Runs each contender, in turns so that drift affects all alike.
    /// One with too many void runs has no record.
    pub fn measure(&self, contenders: &[Contender]) -> Vec<Record> {
        // Each void run is made up for, as long as they are no more than the valid ones.
        let (runs, tries) = match self.effort {
            Effort::Once => (1, 1),
            // Memory and wake-ups hardly vary.
            Effort::Medians(_) if matches!(self.case.input, Input::Idle(_)) => (1, 2),
            Effort::Medians(runs) if self.case.task.is_slow() => (runs.min(3), 2 * runs.min(3)),
            Effort::Medians(runs) => (runs, 2 * runs),
        };
        let mut entries: Vec<_> = contenders
            .iter()
            .map(|contender| (contender, self.tune(contender)))
            .collect();
        for _ in 0..tries {
            for (contender, series) in &mut entries {
                if let Some(series) = series.as_mut().filter(|series| series.samples.len() < runs) {
                    series
                        .samples
                        .extend(self.run(contender, series.config, series.count));
                }
            }
        }
        let record = |(contender, series): (&Contender, Option<Series>)| {
            let series = series.filter(|series| series.samples.len() == runs)?;
            let sample = medians(&series.samples);
            Some(Record {
                case: self.case.name.to_owned(),
                size: self.size,
                client: contender.name().to_owned(),
                config: series.config.to_string(),
                count: series.count,
                cpu_ns: sample.cpu_ns,
                msgs_per_s: sample.msgs_per_s,
                latency: sample.latency,
                footprint: sample.footprint,
            })
        };
        entries.into_iter().filter_map(record).collect()
    }

    /// Clients differ a hundredfold, so each gets the count that fills a run at its own rate.
    fn tune(&self, contender: &Contender) -> Option<Series> {
        let configs = &contender.offer.configs;
        if self.effort == Effort::Once || self.case.task.is_slow() {
            return Some(Series {
                config: *configs.first()?,
                count: self.case.unit(),
                samples: Vec::new(),
            });
        }
        let mut count = self.case.unit();
        let rate = loop {
            let rate = configs
                .iter()
                .find_map(|&config| self.run(contender, config, count))?
                .msgs_per_s;
            if count as f64 / rate > TRIAL_SECONDS / 2.0 {
                break rate;
            }
            count = (2 * count).max(self.count_for(rate, TRIAL_SECONDS));
        };
        // Latency is what a request is judged by.
        let cost = |sample: &Sample| {
            sample
                .latency
                .map_or(sample.cpu_ns, |latency| latency.p50_us)
        };
        let mut trials: Vec<_> = configs.iter().map(|&it| (it, Vec::new())).collect();
        for _ in 0..TRIALS {
            trials.retain_mut(|(config, samples)| {
                let sample = self.run(contender, *config, self.count_for(rate, TRIAL_SECONDS));
                samples.extend(sample);
                sample.is_some()
            });
            trials.sort_by(|(_, a), (_, b)| median(a, cost).total_cmp(&median(b, cost)));
            let least = median(&trials.first()?.1, cost);
            trials.retain(|(_, samples)| median(samples, cost) < least * BEATEN);
            if trials.len() < 2 {
                break;
            }
        }
        let (config, samples) = trials.first()?;
        let rate = samples.last().map_or(rate, |sample| sample.msgs_per_s);
        let count = match self.case.input {
            Input::MixedSizes => MIXED_COUNT.next_multiple_of(self.case.unit()),
            _ => self.count_for(rate, RUN_SECONDS),
        };
        Some(Series {
            config: *config,
            count,
            samples: Vec::new(),
        })
    }

    fn count_for(&self, rate: f64, seconds: f64) -> u64 {
        ((rate * seconds) as u64)
            .max(1)
            .next_multiple_of(self.case.unit())
    }

    fn job(&self, client: &str, config: Config, count: u64) -> Job {
        let Case {
            task,
            input,
            transport,
            ..
        } = self.case;
        Job {
            client: client.to_owned(),
            config,
            task,
            input,
            transport,
            size: self.size,
            count,
            port: 0,
            ca: (transport == Transport::Tls).then(|| certificates().ca.clone()),
            folder: self.folder.path().to_owned(),
        }
    }

    /// One run in a process of its own. A void run is reported and gives nothing.
    fn run(&self, contender: &Contender, config: Config, count: u64) -> Option<Sample> {
        let (Self { case, size, .. }, client) = (self, &contender.offer.name);
        let outcome = case.run(self.job(client, config, count), |job| {
            let mut command = Command::new(&contender.program);
            command.args([RUN, &serde_json::to_string(job)?]);
            command
                .env("SSL_CERT_FILE", &certificates().ca)
                .env_remove("SSL_CERT_DIR");
            config.allocator.select(&mut command);
            Ok(serde_json::from_slice(&output(&mut command)?)?)
        });
        outcome
            .inspect_err(|error| {
                eprintln!(
                    "void run: {}/{size}, {client} ({config}): {error:#}",
                    case.name
                )
            })
            .ok()
    }
}

fn medians(samples: &[Sample]) -> Sample {
    let latencies: Vec<Latency> = samples.iter().filter_map(|sample| sample.latency).collect();
    Sample {
        footprint: samples[0].footprint,
        cpu_ns: median(samples, |sample| sample.cpu_ns),
        msgs_per_s: median(samples, |sample| sample.msgs_per_s),
        latency: (!latencies.is_empty()).then(|| Latency {
            p50_us: median(&latencies, |latency| latency.p50_us),
            p99_us: median(&latencies, |latency| latency.p99_us),
        }),
    }
}

fn median<T>(items: &[T], value: impl Fn(&T) -> f64) -> f64 {
    let mut values: Vec<f64> = items.iter().map(value).collect();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{} ({})",
        String::from_utf8_lossy(&output.stderr).trim(),
        output.status
    );
    Ok(output.stdout)
}
