//! Classifies a face as live or spoofed, from the face and its surroundings.

use std::path::Path;

use super::Face;
use crate::kernels::Kernels;
use crate::manifest::{LIVENESS_NEAR, LIVENESS_WIDE};
use crate::runtime::{Network, PixelFormat};
use crate::{Image, ModelError, import};

/// Of the nets' three classes, the other two are kinds of spoof.
const LIVE_CLASS: usize = 1;

/// The two nets differ in how much of the scene they see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LivenessNet {
    Near,
    Wide,
}

impl LivenessNet {
    /// How many times the face's box is enlarged, for the net to see what it was trained on.
    pub fn margin(self) -> f32 {
        match self {
            Self::Near => 2.7,
            Self::Wide => 4.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Liveness {
    /// The natural logarithm of the odds that the face is live.
    pub log_odds: f32,
    /// How many times the face's box the net saw: [`LivenessNet::margin`], or less if the frame is
    /// smaller. Near 1 it saw only the face, and the odds mean little.
    pub margin: f32,
}

pub(crate) struct LivenessModel {
    network: Network,
    net: LivenessNet,
}

impl LivenessModel {
    pub fn load(dir: &Path, net: LivenessNet, kernels: Kernels) -> Result<Self, ModelError> {
        let file = match net {
            LivenessNet::Near => LIVENESS_NEAR,
            LivenessNet::Wide => LIVENESS_WIDE,
        };
        let path = dir.join(file.name);
        file.verify(&path)?;
        let graph = import::minifasnet(&path)?;
        let network = Network::new(&path, graph, PixelFormat::RAW_BGR, kernels)?;
        Ok(Self { network, net })
    }

    pub fn predict(&self, image: &Image, face: &Face) -> Result<Liveness, ModelError> {
        face.check(image)?;
        let size = self.network.size();
        let (crop, margin) = context_crop(image, face, self.net.margin(), size);
        let outputs = self.network.run(&crop, size)?;
        let logits = &outputs[0].values;
        let Some(live) = logits
            .get(LIVE_CLASS)
            .filter(|_| logits.iter().all(|n| n.is_finite()))
        else {
            return Err(self.network.inference_error("its output is not finite"));
        };
        let spoofs = (logits.iter().enumerate()).filter(|(class, _)| *class != LIVE_CLASS);
        let against: f64 = spoofs.map(|(_, spoof)| f64::from(spoof - live).exp()).sum();
        Ok(Liveness {
            log_odds: -against.ln() as f32,
            margin,
        })
    }
}

/// The face's box, enlarged as in training and shifted to fit the image, with its actual margin. No
/// side exceeds the image's shorter side, so a close face gets the largest square.
fn context_crop(image: &Image, face: &Face, wanted: f32, size: [usize; 2]) -> (Image, f32) {
    let last = [image.width(), image.height()].map(|length| f64::from(length - 1));
    let spans = [face.bounds.width, face.bounds.height].map(|side| {
        (f64::from(side) * f64::from(wanted))
            .min(last[0])
            .min(last[1])
    });
    let centre = face.bounds.centre();
    let axis = |axis: usize, pixels: usize| {
        let span = spans[axis];
        let start = (f64::from(centre[axis]) - span / 2.0).clamp(0.0, last[axis] - span);
        let (first, last) = (start.floor() as f32, (start + span).floor() as f32);
        let step = (last - first + 1.0) / pixels as f32;
        move |pixel: f32| (first + (pixel + 0.5) * step - 0.5).max(first).min(last)
    };
    let (across, down) = (axis(0, size[1]), axis(1, size[0]));
    let crop = image.sample(size, |[x, y]| [across(x), down(y)]);
    (
        crop,
        (spans[0] * spans[1]).sqrt() as f32 / face.bounds.side(),
    )
}
