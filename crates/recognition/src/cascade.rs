//! The heavy pass. It scores only the light pass's two nearest people again, so it can settle a
//! doubt but never brings in someone new.

use menshen_access::{HeavyPass, Score, SecondLook, Template};
use menshen_runtime::timings::Stage;
use models::{Direction, Face, Image, ModelError};

use crate::gallery::{Candidate, Gallery, Nearest};
use crate::inference::Vector;
use crate::matching::is_within;
use crate::model::{Model, Second};
use crate::pipeline::{Exam, Query};
use crate::{RecognizeError, Recognizer};

/// The detector's side for the finer look, of which the face fills half.
const FINE_DETAIL: u32 = 192;
/// Two embedders' scores of one pair seldom differ by more.
const DISAGREEMENT: f32 = 0.15;

impl Recognizer {
    /// The face with finer landmarks, by which it is aligned for the mirrored look.
    pub(super) fn finer(&self, image: &Image, face: &Face) -> Result<Face, ModelError> {
        self.engine.detector().find_again(image, face, FINE_DETAIL)
    }
}

/// The unit vector between two looks at one face, in which their errors partly cancel.
pub(super) fn fuse(first: &[f32], mirrored: &[f32]) -> Vector {
    let sum = || first.iter().zip(mirrored).map(|(a, b)| a + b);
    let length = sum().map(|value| value * value).sum::<f32>().sqrt();
    Vector::new(sum().map(|value| value / length).collect())
}

fn ranked(nearest: Nearest) -> Nearest {
    match nearest {
        [Some(a), Some(b)] if b.score > a.score => [Some(b), Some(a)],
        _ => nearest,
    }
}

impl<'a> Exam<'a> {
    /// It leaves `nearest` as it is for one vector, which has no picture to look at.
    pub(super) fn look_again(
        &mut self,
        &Query {
            model,
            gallery,
            threshold,
            ..
        }: &Query<'_>,
        nearest: &mut Nearest,
    ) -> Result<(), RecognizeError> {
        if nearest[0].is_none() || model.id != *self.recognizer.model() {
            return Ok(());
        }
        let mut finer = None;
        if let Some(probe) = self.both_looks(model, &mut finer)?
            && !self.reading.mirrored.is_empty()
        {
            *nearest = ranked(nearest.map(|near| gallery.compare(near?.person, &probe)));
            self.finding.heavy_pass = Some(HeavyPass::Mirror);
        }
        let is_thorough = self.case.settings.zone.second_look == SecondLook::Always;
        if let Some((second, gallery)) = self.second_embedder(nearest)
            && (is_thorough || is_within(*nearest, threshold, second.weight * DISAGREEMENT))
            && let Some(probe) = self.both_looks(&second.model, &mut finer)?
        {
            *nearest = ranked(nearest.map(|near| {
                let (first, heavy) = (near?, gallery.compare(near?.person, &probe)?);
                let difference = heavy.score.0 + second.offset - first.score.0;
                let score = Score(first.score.0 + second.weight * difference);
                Some(Candidate { score, ..first })
            }));
            self.finding.heavy_pass = Some(HeavyPass::Embedder);
        }
        if self.finding.heavy_pass.is_some() {
            self.case.timings.lap(Stage::SecondLook);
        }
        Ok(())
    }

    /// With its gallery, if that has both people.
    fn second_embedder(&self, nearest: &Nearest) -> Option<(&'a Second, &'a Gallery)> {
        let second = self.recognizer.models.second.as_ref()?;
        let gallery = self.gallery(&second.model)?;
        (nearest
            .iter()
            .flatten()
            .all(|near| gallery.contains(near.person)))
        .then_some((second, gallery))
    }

    /// Or the plain one, where there is no picture to mirror. `finer` is the face, once it has been
    /// found again.
    fn both_looks(
        &mut self,
        model: &Model,
        finer: &mut Option<Face>,
    ) -> Result<Option<Direction>, RecognizeError> {
        let (plain, recognizer) = (self.direction(model)?, self.recognizer);
        if self.reading.mirrored.iter().all(|it| it.model != model.id)
            && let Some(picture) = self.picture()?
        {
            let face = match finer {
                Some(face) => face,
                None => finer.insert(recognizer.finer(&picture.image, &picture.face)?),
            };
            let vector = model.embedder.embed_mirrored(&picture.image, face)?.into();
            let model = model.id.clone();
            self.reading.mirrored.push(Template { model, vector });
        }
        let mirrored = self.reading.mirrored.iter().find(|it| it.model == model.id);
        let face = self
            .reading
            .face
            .as_ref()
            .ok()
            .and_then(|it| it.vector(&model.id));
        Ok(face.zip(mirrored).map_or(plain, |(face, mirrored)| {
            Direction::of(&fuse(face, &mirrored.vector))
        }))
    }
}
