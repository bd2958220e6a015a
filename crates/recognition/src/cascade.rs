//! The second look. It rescores only the first pass's two nearest people, so it can settle a
//! doubtful score but never adds a candidate.

use menshen_access::{HeavyPass, Score, SecondLook, Template};
use menshen_runtime::timings::Stage;
use models::{Face, Image, ModelError, QuantisedEmbedding};

use crate::gallery::{Candidate, Gallery, Nearest};
use crate::inference::Vector;
use crate::matching::is_within_margin;
use crate::model::{Model, SecondEmbedder};
use crate::pipeline::{Pipeline, Query};
use crate::{RecognizeError, Recognizer};

/// The detector's input side when refining landmarks. The face fills half of it.
const REFINE_SIDE: u32 = 192;
/// Two embedders' scores of one pair seldom differ by more.
const MAX_DISAGREEMENT: f32 = 0.15;

impl Recognizer {
    /// The refined landmarks align the face for the mirrored embedding.
    pub(super) fn refine_landmarks(&self, image: &Image, face: &Face) -> Result<Face, ModelError> {
        self.engine.detector().refine(image, face, REFINE_SIDE)
    }
}

/// The normalised sum of two embeddings of one face, in which their errors partly cancel.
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

impl<'a> Pipeline<'a> {
    /// Leaves `nearest` unchanged for a single vector, which has no image.
    pub(super) fn second_look(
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
        if let Some(probe) = self.fused_embedding(model, &mut finer)?
            && !self.inference.mirrored.is_empty()
        {
            *nearest = ranked(nearest.map(|near| gallery.compare(near?.person, &probe)));
            self.finding.heavy_pass = Some(HeavyPass::Mirror);
        }
        let is_thorough = self.job.settings.zone.second_look == SecondLook::Always;
        if let Some((second, gallery)) = self.second_embedder(nearest)
            && (is_thorough
                || is_within_margin(*nearest, threshold, second.weight * MAX_DISAGREEMENT))
            && let Some(probe) = self.fused_embedding(&second.model, &mut finer)?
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
            self.job.timings.lap(Stage::SecondLook);
        }
        Ok(())
    }

    /// Returns it with its gallery, if that has both candidates.
    fn second_embedder(&self, nearest: &Nearest) -> Option<(&'a SecondEmbedder, &'a Gallery)> {
        let second = self.recognizer.models.second.as_ref()?;
        let gallery = self.gallery(&second.model)?;
        (nearest
            .iter()
            .flatten()
            .all(|near| gallery.contains(near.person)))
        .then_some((second, gallery))
    }

    /// Fuses the plain and mirrored embeddings, or returns the plain one if there is no image.
    /// `finer` caches the face with refined landmarks.
    fn fused_embedding(
        &mut self,
        model: &Model,
        finer: &mut Option<Face>,
    ) -> Result<Option<QuantisedEmbedding>, RecognizeError> {
        let (plain, recognizer) = (self.embedding(model)?, self.recognizer);
        if self
            .inference
            .mirrored
            .iter()
            .all(|it| it.model != model.id)
            && let Some(picture) = self.picture()?
        {
            let face = match finer {
                Some(face) => face,
                None => finer.insert(recognizer.refine_landmarks(&picture.image, &picture.face)?),
            };
            let vector = model.embedder.embed_mirrored(&picture.image, face)?.into();
            let model = model.id.clone();
            self.inference.mirrored.push(Template { model, vector });
        }
        let mirrored = self
            .inference
            .mirrored
            .iter()
            .find(|it| it.model == model.id);
        let face = self
            .inference
            .face
            .as_ref()
            .ok()
            .and_then(|it| it.vector(&model.id));
        Ok(face.zip(mirrored).map_or(plain, |(face, mirrored)| {
            QuantisedEmbedding::new(&fuse(face, &mirrored.vector))
        }))
    }
}
