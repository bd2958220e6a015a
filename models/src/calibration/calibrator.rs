//! Builds a calibration table by recording a network's activations in f32.

use std::path::Path;

use crate::face::{Detector, EmbedderModel};
use crate::graph::{ChannelRange, Graph};
use crate::kernels::Kernels;
use crate::runtime::{Network, PixelFormat};
use crate::{Image, ModelError};

/// The fraction of images that a range covers fully. Outliers would coarsen the quantisation.
const COVERAGE: f32 = 0.998;

pub struct Calibrator {
    /// Its outputs are the inputs of the layers to calibrate.
    network: Network,
    /// Indexed by layer, channel and image.
    samples: Vec<Vec<Vec<ChannelRange>>>,
}

impl Calibrator {
    pub fn for_detector(dir: &Path) -> Result<Self, ModelError> {
        Self::new(dir, Detector::default_graph(dir)?, PixelFormat::RAW_BGR)
    }

    pub fn for_embedder(dir: &Path, model: &EmbedderModel) -> Result<Self, ModelError> {
        let source = model.read(dir)?;
        Self::new(dir, source.graph, source.spec.format())
    }

    fn new(dir: &Path, graph: Graph, format: PixelFormat) -> Result<Self, ModelError> {
        let mut graph = graph.optimised().map_err(|fault| fault.in_file(dir))?;
        let layers = super::layers(&graph).into_iter();
        let inputs: Vec<_> = layers.map(|layer| graph.nodes()[layer].inputs[0]).collect();
        let channels = |&input: &usize| vec![Vec::new(); graph.shape(input)[1]];
        let seen = inputs.iter().map(channels).collect();
        graph.outputs = inputs.iter().map(|&input| (String::new(), input)).collect();
        let network = Network::from_optimised(dir, graph.pruned(), format, Kernels::fastest())?;
        Ok(Self {
            network,
            samples: seen,
        })
    }

    /// Takes an aligned face for the embedder, and at most 320×320 pixels for the detector.
    pub fn observe(&mut self, picture: &Image) -> Result<(), ModelError> {
        let maps = self.network.run(picture, self.network.size())?;
        for (map, channels) in maps.iter().zip(&mut self.samples) {
            let planes = map.values.chunks(map.values.len() / channels.len());
            for (plane, seen) in planes.zip(channels) {
                seen.push(ChannelRange {
                    low: plane.iter().copied().fold(0.0, f32::min),
                    mean: plane.iter().sum::<f32>() / plane.len() as f32,
                    high: plane.iter().copied().fold(0.0, f32::max),
                });
            }
        }
        Ok(())
    }

    pub fn table(&self) -> String {
        let line = |channels: &Vec<Vec<ChannelRange>>| {
            let ranges: Vec<_> = channels.iter().map(|seen| percentile_range(seen)).collect();
            super::format(&ranges)
        };
        self.samples.iter().map(line).collect()
    }
}

fn percentile_range(seen: &[ChannelRange]) -> ChannelRange {
    let percentile = |end: fn(&ChannelRange) -> f32| {
        let mut ends: Vec<_> = seen.iter().map(end).collect();
        ends.sort_by(f32::total_cmp);
        let covered = ends.get((ends.len() as f32 * COVERAGE) as usize);
        covered.copied().unwrap_or_default()
    };
    ChannelRange {
        low: -percentile(|range| -range.low),
        mean: seen.iter().map(|range| range.mean).sum::<f32>() / seen.len() as f32,
        high: percentile(|range| range.high),
    }
}
