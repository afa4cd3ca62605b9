//! CPU per message as an SVG bar chart.

use std::fmt::{self, Write};

use crate::report::{Row, round};

const WIDTH: usize = 720;
const LINE: usize = 16;
const GAP: usize = 12;
const BARS_START: usize = 100;
const LONGEST_BAR: f64 = 540.0;

/// Mid-tones, which stand out from both white and black.
const INK: &str = "#767f89";
const ACCENT: &str = "#d9622b";

/// Each workload has a scale of its own, since their costs differ by orders of magnitude.
pub fn draw(rows: &[Row], subject: &str) -> Result<String, fmt::Error> {
    let title = "Client CPU per message (shorter is better; each workload has its own scale)";
    let mut svg = format!(r#"<text x="8" y="20" font-size="15">{title}</text>"#);
    let mut y = 24;
    for row in rows {
        y += GAP + LINE;
        let name = row.workload.name;
        write!(svg, r#"<text x="8" y="{y}" font-weight="600">{name}</text>"#)?;
        let costs = row.results.iter().map(|(_, figures)| figures.cpu_us);
        let scale = LONGEST_BAR / costs.fold(0.0, f64::max);
        for (name, figures) in &row.results {
            y += LINE;
            let fill = if *name == subject { ACCENT } else { INK };
            let length = (figures.cpu_us * scale).ceil() as usize;
            let (top, cost) = (y - 10, round(figures.cpu_us));
            let (name_x, cost_x) = (BARS_START - 8, BARS_START + length + 6);
            write!(
                svg,
                r#"
<g fill="{fill}"><text x="{name_x}" y="{y}" text-anchor="end">{name}</text>
<rect x="{BARS_START}" y="{top}" width="{length}" height="11" rx="2"/>
<text x="{cost_x}" y="{y}">{cost} µs</text></g>"#
            )?;
        }
    }
    let height = y + GAP;
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"
viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="12" fill="{INK}">
<title>{title}</title>
{svg}
</svg>
"#
    ))
}
