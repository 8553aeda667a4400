//! Results: printing them a row at a time, and turning saved ones into a page's tables and chart.

mod chart;
pub mod page;
mod results;
mod targets;

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;

pub use results::{Record, Results};
use targets::Kind;

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    /// One object on each line.
    Json,
}

impl Format {
    pub fn heading(self) -> io::Result<()> {
        match self {
            Self::Table => line([
                "case",
                "size",
                "client",
                "CPU ns",
                "msgs/s",
                "peer/this",
                "this/floor",
                "target",
                "notes",
            ]),
            Self::Json => Ok(()),
        }
    }

    pub fn row(self, results: &Results) -> Result<()> {
        match self {
            Self::Table => Ok(table(results)?),
            Self::Json => objects(results),
        }
    }
}

fn table(results: &Results) -> io::Result<()> {
    let ratio = |ratio: Option<f64>| ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}x"));
    let kind = results.kind();
    writeln!(io::stdout())?;
    for record in &results.records {
        let mut notes = vec![record.config.clone()];
        if !matches!(kind, Kind::Main | Kind::Wider | Kind::Decode) {
            notes.push(format!("{} ({})", kind.figure(record), kind.unit()));
        }
        let misses = results.misses(record);
        let verdict = match &misses {
            None => "-",
            Some(misses) if misses.is_empty() => "met",
            Some(_) => "MISSED",
        };
        notes.extend(misses.into_iter().flatten());
        line([
            &record.case,
            &record.size.to_string(),
            &record.client,
            &format!("{:.1}", record.cpu_ns),
            &format!("{:.0}", record.msgs_per_s),
            &ratio(results.best_peer().map(|peer| peer.cpu_ns / record.cpu_ns)),
            &ratio(results.floor().map(|floor| record.cpu_ns / floor.cpu_ns)),
            verdict,
            &notes.join("; "),
        ])?;
    }
    Ok(())
}

fn line([case, size, client, cpu, rate, peer, floor, target, notes]: [&str; 9]) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{case:<27} {size:>7}  {client:<20} {cpu:>9} {rate:>10} {peer:>9} {floor:>10}  {target:<6}  {notes}"
    )
}

fn objects(results: &Results) -> Result<()> {
    for record in &results.records {
        let mut object = serde_json::to_value(record)?;
        for value in object
            .as_object_mut()
            .into_iter()
            .flat_map(|it| it.values_mut())
        {
            if let Some(number) = value.as_f64().filter(|_| value.is_f64()) {
                *value = json!((number * 10.0).round() / 10.0);
            }
        }
        if let Some(misses) = results.misses(record) {
            object["met"] = misses.is_empty().into();
            object["misses"] = misses.into();
        }
        writeln!(io::stdout(), "{object}")?;
    }
    Ok(())
}
