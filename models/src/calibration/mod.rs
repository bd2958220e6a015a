//! The ranges of each layer's activations, which int8 quantisation needs.
//!
//! A table is text with one line per layer: a unit, then `low,mean,high` for each input channel, as
//! integer multiples of that unit. `cargo run -p models --release --example calibrate` writes the
//! tables.
//!
//! The liveness nets have none: quantisation clips outliers, which hides the signs of a spoof.

mod calibrator;

pub use calibrator::Calibrator;

use crate::error::{Fault, ensure};
use crate::graph::{ChannelRange, Graph, Op, Value};

#[derive(Clone, Copy)]
pub(crate) struct CalibrationTable(Option<&'static str>);

impl CalibrationTable {
    pub const NONE: Self = Self(None);
    pub const DETECTOR: Self = Self(Some(include_str!("detector.txt")));
    pub const SFACE: Self = Self(Some(include_str!("sface.txt")));
    pub const INTEL: Self = Self(Some(include_str!("intel.txt")));

    /// The graph must be optimised, and the one that the table was made for.
    pub fn apply(self, mut graph: Graph) -> Result<Graph, Fault> {
        let Some(text) = self.0 else {
            return Ok(graph);
        };
        let (layers, lines) = (layers(&graph), text.lines());
        ensure!(
            lines.clone().count() == layers.len(),
            "its calibration is for another number of layers"
        );
        for (layer, line) in layers.into_iter().zip(lines) {
            let ranges = parse(line).ok_or("its calibration cannot be read")?;
            let conv = graph.conv_mut(layer).filter(|c| c.inputs == ranges.len());
            conv.ok_or("its calibration is for other layers")?
                .input_ranges = Some(ranges);
        }
        Ok(graph)
    }
}

/// The layers to quantise: 1×1 convolutions, and linear layers over a whole feature map. Layers
/// with a one-pixel input are cheap, and their errors are not averaged away.
fn layers(graph: &Graph) -> Vec<Value> {
    let nodes = graph.nodes().iter().enumerate();
    let chosen = nodes.filter(|(_, node)| match &node.op {
        Op::Conv(conv) if conv.is_dense_and_unpadded() => {
            let map = &graph.shape(node.inputs[0])[2..];
            map != [1, 1] && (conv.is_pointwise() || conv.window.size == map)
        }
        _ => false,
    });
    chosen.map(|(value, _)| value).collect()
}

fn parse(line: &str) -> Option<Vec<ChannelRange>> {
    let mut words = line.split_ascii_whitespace();
    let unit: f32 = words.next()?.parse().ok()?;
    let range = |word: &str| {
        let mut numbers = word.split(',').map(str::parse::<i16>);
        let mut next = || Some(f32::from(numbers.next()?.ok()?) * unit);
        let (low, mean, high) = (next()?, next()?, next()?);
        (low < high).then_some(ChannelRange { low, mean, high })
    };
    words.map(range).collect()
}

/// Rounds each range outwards, so that none is empty.
fn format(ranges: &[ChannelRange]) -> String {
    const MAX_UNITS: f32 = 990.0;
    let ends = ranges.iter().flat_map(|s| [-s.low, s.high]);
    let unit = ends.fold(f32::EPSILON, f32::max) / MAX_UNITS;
    let words = ranges.iter().map(|range| {
        let [low, mean, high] = [range.low, range.mean, range.high].map(|n| n / unit);
        let (low, mean) = (low.floor() as i16, mean.round() as i16);
        format!(" {low},{mean},{}", (high.ceil() as i16).max(low + 1))
    });
    format!("{unit:.3e}{}\n", words.collect::<String>())
}
