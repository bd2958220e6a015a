//! The detector, the embedder and the two liveness nets, loaded once and shared between threads.

use std::fmt;
use std::path::PathBuf;

use crate::face::{Canvas, Detector, Embedder, LivenessJudge};
use crate::kernels::Kernels;
use crate::{EmbedderSpec, Face, Image, Liveness, LivenessNet, ModelError};

/// Which files to load. A default file that is replaced need not exist.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSet {
    /// Holds the files of the [manifest](crate::manifest), under their makers' names.
    pub dir: PathBuf,
    /// Another ONNX file with YuNet's outputs.
    pub detector: Option<PathBuf>,
    pub embedder: Option<EmbedderSpec>,
}

impl ModelSet {
    /// The default models in this folder.
    pub fn in_dir(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            detector: None,
            embedder: None,
        }
    }
}

/// Every call runs on the caller's thread, and calls on other threads never wait for it.
pub struct Engine {
    detector: Detector,
    pub(crate) embedder: Embedder,
    near: LivenessJudge,
    wide: LivenessJudge,
    kernels: Kernels,
}

impl Engine {
    /// Checks the default files against their hashes, and chooses kernels for this processor.
    pub fn load(models: &ModelSet) -> Result<Self, ModelError> {
        Self::load_with(models, Kernels::fastest())
    }

    pub(crate) fn load_with(models: &ModelSet, kernels: Kernels) -> Result<Self, ModelError> {
        let dir = &models.dir;
        Ok(Self {
            detector: match &models.detector {
                Some(path) => Detector::custom(path, kernels)?,
                None => Detector::default_in(dir, kernels)?,
            },
            embedder: match &models.embedder {
                Some(spec) => Embedder::custom(spec, kernels)?,
                None => Embedder::default_in(dir, kernels)?,
            },
            near: LivenessJudge::load(dir, LivenessNet::Near, kernels)?,
            wide: LivenessJudge::load(dir, LivenessNet::Wide, kernels)?,
            kernels,
        })
    }

    /// One pass of the detector, on a black square of `side` pixels with the image shrunk to fit
    /// it. `side` is held between 32 and 2,048. Returns at most 256 faces, best score first.
    pub fn detect(&self, image: &Image, side: u32) -> Result<Vec<Face>, ModelError> {
        self.detector.detect(image, side, Canvas::Square)
    }

    /// Detects at 320 pixels, and looks again only if the largest face is small or there is none.
    /// Best score first.
    pub fn find_faces(&self, image: &Image) -> Result<Vec<Face>, ModelError> {
        self.detector.find_faces(image)
    }

    /// A vector of unit length, with [`Self::embedding_len`] finite numbers.
    pub fn embed(&self, image: &Image, face: &Face) -> Result<Vec<f32>, ModelError> {
        self.embedder.embed(image, face)
    }

    pub fn liveness(
        &self,
        image: &Image,
        face: &Face,
        net: LivenessNet,
    ) -> Result<Liveness, ModelError> {
        match net {
            LivenessNet::Near => self.near.judge(image, face),
            LivenessNet::Wide => self.wide.judge(image, face),
        }
    }

    /// 32 hex digits that stand for the embedder's files and pre-processing, on any processor and
    /// in any release. Embeddings can be compared only if their fingerprints are equal.
    pub fn fingerprint(&self) -> &str {
        &self.embedder.fingerprint
    }

    pub fn embedding_len(&self) -> usize {
        self.embedder.len
    }

    /// The instruction set in use: `avx512`, `avx2`, `neon`, or `stock` for Burn's own ops.
    pub fn kernels(&self) -> &'static str {
        self.kernels.name()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("fingerprint", &self.fingerprint())
            .field("kernels", &self.kernels())
            .finish_non_exhaustive()
    }
}
