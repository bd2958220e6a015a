//! Draws each run's P50, P95 and P99 as one bar, in SVG.

use crate::tally::Tally;

const WIDTH: f64 = 820.0;
const LABELS: f64 = 220.0;
const LONGEST: f64 = 440.0;
const ROW: f64 = 24.0;
const SHADES: [(&str, &str); 3] = [("P50", "#14406b"), ("P95", "#4a8cc7"), ("P99", "#b3d1ec")];

/// Each group has its own scale, from zero.
pub fn bars(groups: &[(&str, &[Tally])]) -> String {
    let (mut shapes, mut y) = (Vec::new(), ROW);
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" {style}>{words}</text>"#)
    };
    let bar = |x: f64, y: f64, width: f64, colour: &str| {
        let top = y - 12.0;
        format!(r#"<rect x="{x:.0}" y="{top:.0}" width="{width:.1}" height="15" fill="{colour}"/>"#)
    };
    shapes.push(text(10.0, y, "", "Milliseconds from arrival to decision"));
    for (place, (name, colour)) in (0..).zip(SHADES) {
        let x = 290.0 + f64::from(place) * 65.0;
        shapes.extend([bar(x, y, 15.0, colour), text(x + 20.0, y, "", name)]);
    }
    for (title, tallies) in groups.iter().filter(|(_, tallies)| !tallies.is_empty()) {
        y += ROW * 1.5;
        shapes.push(text(10.0, y, r#"font-weight="bold""#, title));
        let all = tallies.iter().flat_map(|tally| tally.latency);
        let most = all.filter(|ms| ms.is_finite()).fold(1.0, f64::max);
        let length = |ms: f64| ms.min(most) / most * LONGEST;
        for tally in *tallies {
            y += ROW;
            shapes.push(text(LABELS - 10.0, y, r#"text-anchor="end""#, tally.name));
            let shaded = tally.latency.into_iter().zip(SHADES).rev();
            shapes.extend(shaded.map(|(ms, (_, colour))| bar(LABELS, y, length(ms), colour)));
            let figures = tally
                .latency
                .map(|ms| format!("{ms:.0}").replace("inf", "never"));
            let x = LABELS + length(tally.latency[2]) + 8.0;
            shapes.push(text(x, y, "", &figures.join(" / ")));
        }
    }
    let (height, shapes) = (y + ROW, shapes.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{shapes}
</svg>
"#
    )
}
