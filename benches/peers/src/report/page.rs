//! Writing saved results into a Markdown page, as tables and a chart.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use workload::Input;

use super::targets::Kind;
use super::{Record, Results, chart};
use crate::cases::{Case, Server, list_rows};

const BEGIN: &str = "<!-- results: written by benches/compare --render -->\n";
const END: &str = "<!-- end of results -->";

const TABLES: [(Kind, &str); 6] = [
    (Kind::Main, "Main cases"),
    (Kind::Decode, "Decoding alone"),
    (Kind::Wider, "Wider inputs"),
    (Kind::Latency, "One message in flight"),
    (Kind::Replay, "Recovering 1,000 queues"),
    (Kind::Idle, "1,000 idle connections"),
];

/// A heading and its cell in a row. A table leaves out the columns that it has no cell for.
type Column = (&'static str, fn(&Results) -> Option<String>);

const COLUMNS: [Column; 11] = [
    ("Body", |row| has_ratios(row).then(|| size(row))),
    ("Best Rust peer", |row| {
        let peer = row.best_peer()?;
        Some(format!("{} {}", row.kind().figure(peer), peer.client))
    }),
    ("C", |row| Some(row.kind().figure(row.c_peer()?))),
    ("Floor", |row| {
        let floor = row.floor().filter(|_| row.kind() != Kind::Wider)?;
        Some(row.kind().figure(floor))
    }),
    ("Target", |row| {
        matches!(row.kind(), Kind::Main | Kind::Decode).then(|| row.target().to_string())
    }),
    ("Codec", |row| Some(ours(row, row.of("exuvia-codec")?))),
    ("tokio", |row| Some(ours(row, row.of("exuvia-tokio")?))),
    ("mio", |row| Some(ours(row, row.of("exuvia-mio")?))),
    ("tokio, threads", |row| {
        Some(ours(row, row.of("exuvia-tokio-threads")?))
    }),
    ("Blocking", |row| {
        Some(ours(row, row.of("exuvia-blocking")?))
    }),
    ("Wall rate, tokio", |row| {
        let ratio = row.rate_ratio(row.of("exuvia-tokio")?)?;
        (has_ratios(row) && row.case.server == Server::Live).then(|| format!("{ratio:.1}x"))
    }),
];

/// One row of a table, as text.
pub struct TableRow {
    pub case_name: &'static str,
    pub body_size: String,
    kind: Kind,
    cells: Cells,
}

/// The cells of a row that have a value, by heading.
type Cells = HashMap<String, String>;

impl TableRow {
    /// Returns the ratio in a cell such as `88 (21.8x)`.
    pub fn parse_ratio(&self, heading: &str) -> Option<f64> {
        let (_, rest) = self.cells.get(heading)?.split_once('(')?;
        rest.split_once("x)")?.0.parse().ok()
    }
}

/// Replaces what is between the page's markers, and draws the chart beside the page. A row that
/// `results` lacks keeps the figures that the page has for it.
pub fn render(results: &Path, page: &Path) -> Result<()> {
    let read = |path| fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"));
    let (measured, text) = (Results::parse(&read(results)?)?, read(page)?);
    let (before, (tables, after)) = text
        .split_once(BEGIN)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?)))
        .with_context(|| format!("{page:?} needs the lines\n{BEGIN}{END}"))?;

    let rows = merge_rows(&measured, &parse_tables(tables));
    let of_kind = |kind| Vec::from_iter(rows.iter().filter(|row| row.kind == kind));
    let picture = page.with_extension("svg");
    chart::draw(&of_kind(Kind::Main), &picture)?;
    let mut blocks = vec![
        format!(
            "![How many times less CPU than the best Rust peer, by case]({})\n",
            picture.file_name().unwrap_or_default().display()
        ),
        "In brackets: how many times cheaper than the best Rust peer. † misses a target.\n".into(),
    ];
    for (kind, title) in TABLES {
        let rows = of_kind(kind);
        if !rows.is_empty() {
            blocks.push(format!("### {title}: {}\n\n{}", kind.unit(), table(&rows)));
        }
    }
    let blocks = blocks.join("\n");
    Ok(fs::write(
        page,
        format!("{before}{BEGIN}\n{blocks}\n{END}{after}"),
    )?)
}

fn parse_tables(markdown: &str) -> Vec<Cells> {
    let (mut headings, mut rows) = (Vec::new(), Vec::new());
    for line in markdown.lines().filter(|line| line.starts_with("| ")) {
        let cells = line.trim_matches('|').split('|');
        let cells = cells.map(|cell| cell.trim_matches([' ', '`']).to_owned());
        if line.starts_with("| Case |") {
            headings = cells.collect();
        } else {
            let cells = headings.iter().cloned().zip(cells);
            rows.push(cells.filter(|(_, cell)| cell != "-").collect());
        }
    }
    rows
}

/// Takes each row from `measured`, or else from `existing`. One that neither has is left out.
fn merge_rows(measured: &[Results], existing: &[Cells]) -> Vec<TableRow> {
    let build_row = |(case, byte_count): (&'static Case, usize)| {
        let empty = Results {
            case,
            size: byte_count,
            records: Vec::new(),
        };
        let body_size = size(&empty);
        let results = measured
            .iter()
            .rfind(|row| (row.case.name, row.size) == (case.name, byte_count));
        let cells = match results {
            Some(results) => COLUMNS
                .iter()
                .filter_map(|&(heading, cell)| Some((heading.to_owned(), cell(results)?)))
                .collect(),
            None => existing
                .iter()
                .filter(|cells| cells.get("Case").is_some_and(|name| name == case.name))
                .find(|cells| cells.get("Body").is_none_or(|body| *body == body_size))?
                .clone(),
        };
        Some(TableRow {
            case_name: case.name,
            body_size,
            kind: empty.kind(),
            cells,
        })
    };
    list_rows().filter_map(build_row).collect()
}

fn table(rows: &[&TableRow]) -> String {
    let mut columns = COLUMNS.to_vec();
    columns.retain(|&(heading, _)| rows.iter().any(|row| row.cells.contains_key(heading)));
    let headings = Vec::from_iter(columns.iter().map(|(heading, _)| *heading)).join(" | ");
    let mut table = format!(
        "| Case | {headings} |\n|---|{}\n",
        "--:|".repeat(columns.len())
    );
    for row in rows {
        let cells = columns
            .iter()
            .map(|&(heading, _)| row.cells.get(heading).map_or("-", String::as_str));
        table += &format!(
            "| `{}` | {} |\n",
            row.case_name,
            Vec::from_iter(cells).join(" | ")
        );
    }
    table
}

fn ours(row: &Results, record: &Record) -> String {
    let mut cell = row.kind().figure(record);
    if let Some(peer) = row.best_peer().filter(|_| has_ratios(row)) {
        cell += &format!(" ({:.1}x)", peer.cpu_ns / record.cpu_ns);
    }
    if row.misses(record).is_some_and(|misses| !misses.is_empty()) {
        cell += " †";
    }
    cell
}

fn has_ratios(row: &Results) -> bool {
    matches!(row.kind(), Kind::Main | Kind::Decode | Kind::Wider)
}

fn size(row: &Results) -> String {
    let from = if row.case.input == Input::MixedSizes {
        "0 to "
    } else {
        ""
    };
    match row.size {
        bytes @ ..0x400 => format!("{from}{bytes} B"),
        bytes if bytes.is_multiple_of(1000) => format!("{from}{} kB", bytes / 1000),
        bytes @ 0x400..0x10_0000 => format!("{from}{} KiB", bytes >> 10),
        bytes => format!("{from}{} MiB", bytes >> 20),
    }
}
