//! One row's figures, in the form in which they are saved.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use workload::{Footprint, Latency};

use crate::cases::{CASES, Case};
use crate::floor;

const C_PEERS: [&str; 2] = ["libnats", "librabbitmq"];

/// One client's medians on one row.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub case: String,
    pub size: usize,
    pub client: String,
    pub config: String,
    /// The messages in each run.
    pub count: u64,
    pub cpu_ns: f64,
    pub msgs_per_s: f64,
    #[serde(flatten)]
    pub latency: Option<Latency>,
    #[serde(flatten)]
    pub footprint: Option<Footprint>,
}

impl Record {
    pub fn is_ours(&self) -> bool {
        self.client.starts_with("exuvia")
    }

    pub fn wall_ms(&self) -> f64 {
        self.count as f64 / self.msgs_per_s * 1e3
    }
}

/// The records of one case at one size.
pub struct Results {
    pub case: &'static Case,
    pub size: usize,
    pub records: Vec<Record>,
}

impl Results {
    /// Reads what `--json` printed.
    pub fn parse(lines: &str) -> Result<Vec<Self>> {
        let mut rows: Vec<Self> = Vec::new();
        for record in serde_json::Deserializer::from_str(lines).into_iter() {
            let record: Record = record?;
            let case = CASES.iter().find(|case| case.name == record.case);
            let case = case.with_context(|| format!("no case is called {:?}", record.case))?;
            match rows.last_mut() {
                Some(row) if (row.case.name, row.size) == (case.name, record.size) => {
                    row.records.push(record)
                }
                _ => rows.push(Self {
                    case,
                    size: record.size,
                    records: vec![record],
                }),
            }
        }
        Ok(rows)
    }

    pub fn of(&self, client: &str) -> Option<&Record> {
        self.records.iter().find(|record| record.client == client)
    }

    pub fn floor(&self) -> Option<&Record> {
        self.of(floor::CLIENT.name)
    }

    pub fn c_peer(&self) -> Option<&Record> {
        C_PEERS.iter().find_map(|name| self.of(name))
    }

    pub fn rust_peers(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|it| {
            !it.is_ours() && it.client != floor::CLIENT.name && !C_PEERS.contains(&&*it.client)
        })
    }

    /// The Rust peer that does best by this row's own measure.
    pub fn best_peer(&self) -> Option<&Record> {
        let kind = self.kind();
        self.rust_peers()
            .min_by(|a, b| kind.cost(a).total_cmp(&kind.cost(b)))
    }

    /// How many times `record`'s wall rate is that of the fastest Rust peer.
    pub fn rate_ratio(&self, record: &Record) -> Option<f64> {
        let fastest = self
            .rust_peers()
            .map(|peer| peer.msgs_per_s)
            .reduce(f64::max)?;
        Some(record.msgs_per_s / fastest)
    }
}
