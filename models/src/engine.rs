//! The detector, the embedder and the two liveness nets, loaded once and shared between threads.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::face::{Canvas, Detector, Embedder, LivenessModel};
use crate::kernels::Kernels;
use crate::manifest::{LIVENESS_NEAR, LIVENESS_WIDE};
use crate::{EmbedderModel, Face, Image, Liveness, LivenessNet, ModelError};

/// The arithmetic of the default networks. Embeddings are comparable across precisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// For the layers that are calibrated, on a processor where it is faster. The rest are in f32.
    #[default]
    Int8,
    F32,
}

/// Where the networks run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Cpu,
    /// Needs the `wgpu` feature, and works in f32. Concurrent calls are batched.
    Gpu,
}

impl Device {
    /// Whether this build can use it. Only loading a model shows whether there is an adapter.
    pub fn check(self) -> Result<(), ModelError> {
        match self {
            Self::Cpu => Ok(()),
            Self::Gpu => (crate::runtime::gpu().map(drop)).map_err(|fault| ModelError::NoGpu {
                reason: fault.into_reason(),
            }),
        }
    }
}

/// Which files to load. A default file that is replaced need not exist.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSet {
    /// Holds the files of the [manifest](crate::manifest), under their upstream names.
    pub dir: PathBuf,
    /// Another ONNX file with YuNet's outputs.
    pub detector: Option<PathBuf>,
    pub embedder: EmbedderModel,
    /// If false, the liveness files are not read, and every liveness check is an error.
    pub has_liveness: bool,
    pub precision: Precision,
    pub device: Device,
}

impl ModelSet {
    /// The default models in this folder.
    pub fn in_dir(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            detector: None,
            embedder: EmbedderModel::default(),
            has_liveness: true,
            precision: Precision::default(),
            device: Device::default(),
        }
    }
}

/// On the CPU, each call runs on the caller's thread and never blocks calls on other threads.
pub struct Engine {
    detector: Detector,
    embedder: Arc<Embedder>,
    near: Option<LivenessModel>,
    wide: Option<LivenessModel>,
    dir: PathBuf,
    kernels: Kernels,
}

impl Engine {
    /// Checks the default files against their hashes, and chooses kernels for this processor.
    pub fn load(models: &ModelSet) -> Result<Self, ModelError> {
        match models.device {
            Device::Cpu => Self::load_with(models, Kernels::fastest()),
            Device::Gpu => Self::load_with(models, Kernels::GPU),
        }
    }

    pub(crate) fn load_with(models: &ModelSet, kernels: Kernels) -> Result<Self, ModelError> {
        let (dir, kernels) = (&models.dir, kernels.with_precision(models.precision));
        let liveness = |net| {
            models
                .has_liveness
                .then(|| LivenessModel::load(dir, net, kernels))
                .transpose()
        };
        Ok(Self {
            detector: Detector::load_with(dir, models.detector.as_deref(), kernels)?,
            embedder: Arc::new(Embedder::load(&models.embedder, dir, kernels)?),
            near: liveness(LivenessNet::Near)?,
            wide: liveness(LivenessNet::Wide)?,
            dir: dir.clone(),
            kernels,
        })
    }

    /// Another embedder, on the same device.
    pub fn load_embedder(&self, model: &EmbedderModel) -> Result<Embedder, ModelError> {
        Embedder::load(model, &self.dir, self.kernels)
    }

    pub fn detector(&self) -> &Detector {
        &self.detector
    }

    pub fn embedder(&self) -> &Arc<Embedder> {
        &self.embedder
    }

    /// One pass of the detector, on a black square of `side` pixels with the image shrunk to fit
    /// it. `side` is held between 32 and 2,048. Returns at most 256 faces, best score first.
    pub fn detect(&self, image: &Image, side: u32) -> Result<Vec<Face>, ModelError> {
        self.detector.detect(image, side, Canvas::Square)
    }

    /// [`Detector::find_faces`] with the default side.
    pub fn find_faces(&self, image: &Image) -> Result<Vec<Face>, ModelError> {
        self.detector.find_faces(image, Detector::DEFAULT_SIDE)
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
        let (model, file) = match net {
            LivenessNet::Near => (&self.near, LIVENESS_NEAR),
            LivenessNet::Wide => (&self.wide, LIVENESS_WIDE),
        };
        let missing = || ModelError::Missing {
            path: self.dir.join(file.name),
        };
        model.as_ref().ok_or_else(missing)?.predict(image, face)
    }

    /// See [`Embedder::fingerprint`].
    pub fn fingerprint(&self) -> &str {
        self.embedder.fingerprint()
    }

    pub fn embedding_len(&self) -> usize {
        self.embedder.width()
    }

    /// What is in use: `avx512`, `avxvnni`, `avx2`, `neon`, `wgpu`, or `stock` for Burn's own ops.
    pub fn kernels(&self) -> &'static str {
        self.kernels.name()
    }

    /// The configured precision, or f32 if this CPU has no kernels for it.
    pub fn precision(&self) -> Precision {
        self.kernels.precision()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("fingerprint", &self.fingerprint())
            .field("kernels", &self.kernels())
            .field("precision", &self.precision())
            .finish_non_exhaustive()
    }
}
