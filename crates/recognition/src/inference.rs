//! Runs the networks over an attempt's input. Nothing here depends on who is enrolled.

use menshen_access::{Digest, Reason, Score, Template};
use menshen_runtime::timings::Stage;
use zeroize::Zeroizing;

use crate::frames::FaceImage;
use crate::gallery::{Nearest, Version};
use crate::{BadVector, Input, Job, Probe, RecognizeError, Recognizer};

pub type Vector = Zeroizing<Vec<f32>>;

#[derive(Clone)]
pub struct Inference {
    /// Or the reason that no face is usable. Other embedders' templates are added on demand.
    pub face: Result<Probe, Reason>,
    pub quality: Option<Score>,
    /// Templates of the mirrored face, if the second look has run.
    pub mirrored: Vec<Template>,
    /// The last search's result, which is valid until that gallery changes.
    pub nearest: Option<(Version, Nearest)>,
}

impl Inference {
    pub fn new(face: Result<Probe, Reason>) -> Self {
        Self {
            face,
            quality: None,
            mirrored: Vec::new(),
            nearest: None,
        }
    }
}

impl Recognizer {
    /// Covers the input and every setting that the inference depends on.
    pub(super) fn cache_key(&self, job: &Job) -> Digest {
        let zone = &job.settings.zone;
        if let Input::Vector(Probe { templates, signs }) = &job.input {
            let mut bytes = Zeroizing::new(format!("{templates:?} {signs:?}").into_bytes());
            bytes.reserve_exact(templates.iter().map(|it| 4 * it.vector.len()).sum());
            let values = templates.iter().flat_map(|it| it.vector.iter());
            bytes.extend(values.flat_map(|value| value.to_le_bytes()));
            return Digest::of([b"vector", &bytes[..]]);
        }
        let settings = format!(
            "{:?}",
            (self.requirements(job), zone.liveness, zone.liveness_cut)
        );
        let frames = job.input.frames().iter().map(|frame| &frame[..]);
        Digest::of([settings.as_bytes()].into_iter().chain(frames))
    }

    pub(super) fn infer(
        &self,
        job: &mut Job,
    ) -> Result<(Inference, Option<FaceImage>), RecognizeError> {
        if let Input::Vector(probe) = &job.input {
            self.check_vector(probe)?;
            return Ok((Inference::new(Ok(probe.clone())), None));
        }
        let burst = match self.score_burst(job)? {
            Ok(burst) => burst,
            Err((reason, quality)) => {
                let inference = Inference::new(Err(reason));
                return Ok((
                    Inference {
                        quality,
                        ..inference
                    },
                    None,
                ));
            }
        };
        // A spoof is embedded too, to know whose face is being tried.
        let template = Template {
            model: self.model().clone(),
            vector: self
                .engine
                .embed(&burst.best.image, &burst.best.face)?
                .into(),
        };
        job.timings.lap(Stage::Embed);
        let probe = Probe {
            signs: self.liveness_signals(&burst, &template.vector, job)?,
            templates: vec![template],
        };
        let inference = Inference {
            quality: Some(burst.best.quality),
            ..Inference::new(Ok(probe))
        };
        Ok((inference, Some(burst.best)))
    }

    fn check_vector(&self, probe: &Probe) -> Result<(), BadVector> {
        let mut own = (self.models.deciding())
            .filter_map(|model| Some((probe.vector(&model.id)?.len(), model.embedder.width())));
        match own.next() {
            None => Err(BadVector::Model(self.model().0.clone())),
            Some((found, wanted)) if found != wanted => Err(BadVector::Length { found, wanted }),
            Some(_) => Ok(()),
        }
    }
}
