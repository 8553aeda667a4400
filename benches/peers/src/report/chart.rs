//! The chart: for each row, how many times cheaper than the best Rust peer we are.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::page::TableRow;

// There is no background, and each colour has enough contrast on both white and near-black.
const INK: RGBColor = RGBColor(0x76, 0x7d, 0x86);
/// A column of the table, with its label and colour in the chart.
const FORMS: [(&str, &str, RGBColor); 2] = [
    ("tokio", "tokio, one thread", RGBColor(0x2f, 0x81, 0xf7)),
    ("mio", "mio, own Poll", RGBColor(0xd9, 0x73, 0x0d)),
];
const BAR: f64 = 0.38;

pub fn draw(rows: &[&TableRow], path: &Path) -> Result<()> {
    let ratios = rows
        .iter()
        .flat_map(|row| FORMS.map(|(heading, ..)| row.parse_ratio(heading)));
    let ratios: Vec<f64> = ratios.flatten().collect();
    ensure!(
        !ratios.is_empty(),
        "no main case has both Exuvia and a peer"
    );
    let least = ratios.iter().copied().fold(1.0, f64::min) / 1.4;
    let most = ratios.iter().copied().fold(10.0, f64::max) * 1.5;

    let font = ("sans-serif", 16).into_font().color(&INK);
    let aligned = |side| font.pos(Pos::new(side, VPos::Center));
    let canvas = SVGBackend::new(path, (820, 70 + 38 * rows.len() as u32)).into_drawing_area();
    let ticks = vec![0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0];
    let ticks = ticks
        .into_iter()
        .filter(|tick| (least..most).contains(tick))
        .collect();
    let mut chart = ChartBuilder::on(&canvas)
        .margin(8)
        .margin_left(220)
        .x_label_area_size(46)
        .build_cartesian_2d(
            (least..most).log_scale().with_key_points(ticks),
            0.5 - rows.len() as f64..0.5,
        )?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .bold_line_style(INK.mix(0.25))
        .light_line_style(TRANSPARENT)
        .axis_style(INK)
        .label_style(font.clone())
        .x_label_formatter(&|tick| format!("{tick}x"))
        .x_desc("Messages per CPU-second, as a multiple of the best other Rust client's")
        .draw()?;

    let lines = || (0..).map(|line| -f64::from(line)).zip(rows);
    for (y, row) in lines() {
        let name = format!("{}, {}", row.case_name, row.body_size);
        let (left, top) = chart.backend_coord(&(least, y));
        canvas.draw_text(&name, &aligned(HPos::Right), (left - 8, top))?;
    }
    for ((heading, label, colour), top) in FORMS.into_iter().zip([BAR, 0.0]) {
        let bars = || lines().filter_map(|(y, row)| Some((row.parse_ratio(heading)?, y + top)));
        chart
            .draw_series(
                bars().map(|(x, y)| Rectangle::new([(1.0, y), (x, y - BAR)], colour.filled())),
            )?
            .label(label)
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled()));
        chart.draw_series(bars().map(|(x, y)| {
            let at = (x.max(1.0) * 1.02, y - BAR / 2.0);
            Text::new(format!("{x:.1}"), at, aligned(HPos::Left))
        }))?;
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(font.clone())
        .draw()?;
    Ok(canvas.present()?)
}
