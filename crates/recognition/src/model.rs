//! The loaded embedders and their roles: primary, second look and fallback.

use std::path::Path;
use std::sync::Arc;

use menshen_access::Fingerprint;
use models::{Embedder, EmbedderModel, EmbedderSpec, Engine, ModelError, manifest};
use proxy_config::{Alignment, Channels, Recognition};

use crate::thresholds::Thresholds;

/// The weight of Intel's embedder in a second look. With more, strangers from one region would
/// score higher than SFace's thresholds allow for.
const INTEL_WEIGHT: f32 = 0.2;

#[derive(Clone)]
pub(super) struct Model {
    pub embedder: Arc<Embedder>,
    pub id: Fingerprint,
    pub thresholds: Thresholds,
}

/// Its score is blended into a doubtful one.
pub(super) struct SecondEmbedder {
    pub model: Model,
    pub weight: f32,
    /// Puts its scores on the primary embedder's scale.
    pub offset: f32,
}

pub(super) struct Models {
    pub primary: Model,
    pub second: Option<SecondEmbedder>,
    /// Intel's embedder, for people who have no SFace template yet.
    pub fallback: Option<Model>,
    /// Why SFace could not be loaded, in which case Intel's embedder is the primary.
    pub sface_error: Option<String>,
}

/// Chooses the primary embedder. Also returns the error if SFace was wanted but is unusable.
pub(super) fn primary(dir: &Path, config: &Recognition) -> (EmbedderModel, Option<String>) {
    let sface = || manifest::SFACE.verify(&dir.join(manifest::SFACE.name));
    match config.embedder.as_ref().ok_or_else(sface) {
        Ok(own) => (custom(own), None),
        Err(Ok(())) => (EmbedderModel::SFace, None),
        Err(Err(error)) => (EmbedderModel::Intel, Some(error.to_string())),
    }
}

impl Model {
    fn new(embedder: Arc<Embedder>, thresholds: Thresholds) -> Self {
        Self {
            id: Fingerprint(embedder.fingerprint().to_owned()),
            embedder,
            thresholds,
        }
    }
}

impl Models {
    /// `engine` has already loaded the [`primary`] embedder.
    pub fn load(
        engine: &Engine,
        config: &Recognition,
        sface_error: Option<String>,
    ) -> Result<Self, ModelError> {
        let load =
            |model, thresholds| Ok(Model::new(engine.load_embedder(&model)?.into(), thresholds));
        let (thresholds, fallback) = match (&config.embedder, &sface_error) {
            (Some(own), _) => (Thresholds::custom(own), None),
            (None, Some(_)) => (Thresholds::INTEL, None),
            (None, None) => (
                Thresholds::SFACE,
                Some(load(EmbedderModel::Intel, Thresholds::INTEL)?),
            ),
        };
        let primary = Model::new(engine.embedder().clone(), thresholds);
        let second = match &config.second_embedder {
            Some(own) => Some(SecondEmbedder {
                model: load(custom(own), Thresholds::custom(own))?,
                weight: 0.5,
                offset: thresholds.offset_from(Thresholds::custom(own)),
            }),
            None => fallback.clone().map(|model| SecondEmbedder {
                model,
                weight: INTEL_WEIGHT,
                offset: 0.0,
            }),
        };
        Ok(Self {
            // Running the primary embedder again would add nothing.
            second: second.filter(|second| second.model.id != primary.id),
            primary,
            fallback,
            sface_error,
        })
    }

    /// The models whose templates can identify someone.
    pub fn deciding(&self) -> impl Iterator<Item = &Model> {
        std::iter::once(&self.primary).chain(&self.fallback)
    }

    /// Each model once, starting with the primary.
    pub fn all(&self) -> impl Iterator<Item = &Model> {
        let second = self.second.as_ref().map(|second| &second.model);
        let is_new = |second: &&Model| self.deciding().all(|known| known.id != second.id);
        self.deciding().chain(second.filter(is_new))
    }
}

fn custom(embedder: &proxy_config::Embedder) -> EmbedderModel {
    EmbedderModel::Custom(EmbedderSpec {
        file: embedder.file.clone(),
        alignment: match embedder.alignment {
            Alignment::ArcFace => models::Alignment::ArcFace,
            Alignment::Intel => models::Alignment::Intel,
        },
        channels: match embedder.channels {
            Channels::Rgb => models::Channels::Rgb,
            Channels::Bgr => models::Channels::Bgr,
        },
        mean: embedder.mean,
        std: embedder.std,
    })
}
