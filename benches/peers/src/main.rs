//! The runner behind `benches/compare`: it holds the servers and the floor, and starts the clients.

mod cases;
mod floor;
mod live;
mod measure;
mod replay;
mod report;
mod scripted;
mod wire;

use std::env::{self, VarError};
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use exuvia_tests::Scratch;

use crate::cases::CASES;
use crate::measure::{Contender, Effort, Row};
use crate::report::{Format, Results};

/// The programs of this workspace that hold clients, in the order of the results.
const PROGRAMS: &[&str] = &["ours", "others", "native", "compare"];

/// The peers and cases in which a race in the peer loses messages in some runs.
const KNOWN_LOSSES: &[(&str, &str)] = &[("amqp-client", "amqp-consume-live")];

const USAGE: &str = "usage: benches/compare [--json] [--once] [FILTER], or --render RESULTS PAGE";

fn main() -> Result<()> {
    let (mut format, mut filter, mut once) = (Format::Table, None, false);
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [verb, results, page] = &arguments[..]
        && verb == "--render"
    {
        return report::page::render(results.as_ref(), page.as_ref());
    }
    for argument in arguments {
        match argument.as_str() {
            workload::LIST | workload::RUN => return workload::dispatch(&[floor::CLIENT]),
            "--once" => once = true,
            "--json" => format = Format::Json,
            _ if argument.starts_with("--") || filter.is_some() => {
                bail!("unexpected {argument:?}; {USAGE}")
            }
            _ => filter = Some(argument),
        }
    }
    let runs = match env::var("COMPARE_RUNS") {
        Err(VarError::NotPresent) => 5,
        runs => runs?
            .parse::<NonZeroUsize>()
            .context("COMPARE_RUNS must be a positive number")?
            .get(),
    };
    let effort = if once {
        Effort::Once
    } else {
        Effort::Medians(runs)
    };
    compare(format, &filter.unwrap_or_default(), effort)
}

fn compare(format: Format, filter: &str, effort: Effort) -> Result<()> {
    let folder = &Scratch::create();
    let rows: Vec<_> = cases::list_rows()
        .filter(|(case, size)| format!("{}/{size}/", case.name).contains(filter))
        .collect();
    let names: Vec<&str> = CASES.iter().map(|case| case.name).collect();
    ensure!(
        !rows.is_empty(),
        "no case matches {filter:?}. The cases are: {}",
        names.join(", ")
    );

    format.heading()?;
    let mut failure_count = 0;
    for (case, size) in rows {
        let row = Row {
            case: if effort == Effort::Once {
                case.brief()
            } else {
                *case
            },
            size,
            folder,
            effort,
        };
        let contenders = contenders(&row)?;
        let records = row.measure(&contenders);
        for contender in &contenders {
            let name = contender.name();
            if records.iter().all(|record| record.client != name) {
                eprintln!("void result: {}/{size}, {name}", case.name);
                failure_count += usize::from(is_void_fatal(&row, name));
            }
        }
        format.row(&Results {
            case,
            size,
            records,
        })?;
    }
    ensure!(failure_count == 0, "{failure_count} results are void");
    Ok(())
}

/// Whether a void result of `client` fails the comparison. A measurement goes on without a peer,
/// whereas `--once` exists to find a broken one.
fn is_void_fatal(row: &Row<'_>, client: &str) -> bool {
    let is_peer = !client.starts_with("exuvia") && client != floor::CLIENT.name;
    !is_peer || row.effort == Effort::Once && !KNOWN_LOSSES.contains(&(client, row.case.name))
}

fn contenders(row: &Row<'_>) -> Result<Vec<Contender>> {
    let mut contenders = Vec::new();
    for program in PROGRAMS {
        let program = env::current_exe()?.with_file_name(program);
        contenders.extend(Contender::all_in(&program, row)?);
    }
    if let Ok(wanted) = env::var("COMPARE_CLIENTS") {
        contenders.retain(|it| wanted.split(',').any(|name| name == it.name()));
    }
    Ok(contenders)
}
