//! Runs the networks over an attempt's input. Nothing here depends on who is enrolled.

use menshen_access::{Digest, Reason, Score, Template};
use menshen_runtime::timings::Stage;
use zeroize::Zeroizing;

use crate::frames::Picture;
use crate::gallery::{Nearest, Version};
use crate::{BadVector, Case, Input, Probe, RecognizeError, Recognizer};

pub type Vector = Zeroizing<Vec<f32>>;

#[derive(Clone)]
pub struct Reading {
    /// Or the reason that no face is usable. Other embedders' templates are added on demand.
    pub face: Result<Probe, Reason>,
    pub quality: Option<Score>,
    /// Templates of the mirrored face, if the second look has run.
    pub mirrored: Vec<Template>,
    /// The last search's result, which is valid until that gallery changes.
    pub nearest: Option<(Version, Nearest)>,
}

impl Reading {
    pub fn of(face: Result<Probe, Reason>) -> Self {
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
    pub(super) fn digest(&self, case: &Case) -> Digest {
        let zone = &case.settings.zone;
        if let Input::Vector(Probe { templates, signs }) = &case.input {
            let mut bytes = Zeroizing::new(format!("{templates:?} {signs:?}").into_bytes());
            bytes.reserve_exact(templates.iter().map(|it| 4 * it.vector.len()).sum());
            let values = templates.iter().flat_map(|it| it.vector.iter());
            bytes.extend(values.flat_map(|value| value.to_le_bytes()));
            return Digest::of([b"vector", &bytes[..]]);
        }
        let settings = format!(
            "{:?}",
            (self.demands(case), zone.liveness, zone.liveness_cut)
        );
        let frames = case.input.frames().iter().map(|frame| &frame[..]);
        Digest::of([settings.as_bytes()].into_iter().chain(frames))
    }

    pub(super) fn read(
        &self,
        case: &mut Case,
    ) -> Result<(Reading, Option<Picture>), RecognizeError> {
        if let Input::Vector(probe) = &case.input {
            self.check(probe)?;
            return Ok((Reading::of(Ok(probe.clone())), None));
        }
        let burst = match self.burst(case)? {
            Ok(burst) => burst,
            Err((reason, quality)) => {
                let reading = Reading::of(Err(reason));
                return Ok((Reading { quality, ..reading }, None));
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
        case.timings.lap(Stage::Embed);
        let probe = Probe {
            signs: self.signs(&burst, &template.vector, case)?,
            templates: vec![template],
        };
        let reading = Reading {
            quality: Some(burst.best.quality),
            ..Reading::of(Ok(probe))
        };
        Ok((reading, Some(burst.best)))
    }

    fn check(&self, probe: &Probe) -> Result<(), BadVector> {
        let mut own = (self.models.deciding())
            .filter_map(|model| Some((probe.vector(&model.id)?.len(), model.embedder.width())));
        match own.next() {
            None => Err(BadVector::Model(self.model().0.clone())),
            Some((found, wanted)) if found != wanted => Err(BadVector::Length { found, wanted }),
            Some(_) => Ok(()),
        }
    }
}
