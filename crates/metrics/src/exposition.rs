//! Prometheus's text format.

use std::fmt::Write;

use crate::{Family, families};

/// Every histogram's upper bounds, in microseconds. They are densest around a gate's P95 and P99,
/// and include its two deadlines.
pub const BUCKET_BOUNDS: [u64; 29] = [
    100, 250, 500, 1_000, 2_500, 5_000, 7_500, 10_000, 15_000, 20_000, 30_000, 50_000, 75_000,
    100_000, 150_000, 200_000, 300_000, 400_000, 600_000, 800_000, 1_000_000, 1_500_000, 2_000_000,
    3_000_000, 5_000_000, 10_000_000, 20_000_000, 30_000_000, 60_000_000,
];

#[derive(Default)]
pub struct Exposition {
    text: String,
    described: Vec<Family>,
}

impl Exposition {
    pub fn begin(&mut self, family: Family) {
        self.described.push(family);
        let (name, help, kind) = (family.name, family.help, family.kind);
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    /// Adds the descriptions of families that have no series yet.
    pub fn finish(mut self) -> String {
        for family in families::ALL {
            if !self.described.contains(family) {
                self.begin(*family);
            }
        }
        self.text
    }

    /// For a family in seconds, `value` is in microseconds.
    pub fn number(&mut self, family: Family, labels: &str, value: i64) {
        let scale = if family.is_time() { 1e6 } else { 1.0 };
        self.line(family, "", labels, value as f64 / scale);
    }

    /// An empty histogram is omitted, or ten thousand sites would bloat every scrape.
    pub fn histogram(
        &mut self,
        family: Family,
        labels: &str,
        counts: [u64; BUCKET_BOUNDS.len() + 1],
        micros: u64,
    ) {
        if counts.iter().all(|count| *count == 0) {
            return;
        }
        let bounds = BUCKET_BOUNDS
            .iter()
            .map(|bound| (*bound as f64 / 1e6).to_string());
        let (comma, mut total) = (if labels.is_empty() { "" } else { "," }, 0);
        for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(counts) {
            total += count;
            let labels = format!("{labels}{comma}le=\"{bound}\"");
            self.line(family, "_bucket", &labels, total as f64);
        }
        self.line(family, "_sum", labels, micros as f64 / 1e6);
        self.line(family, "_count", labels, total as f64);
    }

    fn line(&mut self, family: Family, suffix: &str, labels: &str, value: f64) {
        let name = family.name;
        let _ = match labels {
            "" => writeln!(self.text, "{name}{suffix} {value}"),
            _ => writeln!(self.text, "{name}{suffix}{{{labels}}} {value}"),
        };
    }
}

pub fn labels_text(labels: &[(&str, &str)]) -> String {
    let pairs = labels.iter().map(|(name, value)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{}\"", value.replace('\n', r"\n"))
    });
    pairs.collect::<Vec<_>>().join(",")
}
