//! The heavy pass. It scores only the light pass's two nearest people again, so it can settle a
//! doubt but never brings in someone new.

use models::{Direction, Face, Image, ModelError};

use super::exam::Exam;
use super::gallery::{Candidate, Gallery, Nearest};
use super::reading::{Picture, Vector};
use super::recognizer::Second;
use super::{RecognizeError, Recognizer};
use crate::exchange::Stage;
use crate::store::{HeavyPass, Score};

/// The detector's side for the finer look, of which the face fills half.
const FINE_DETAIL: u32 = 192;

impl Recognizer {
    /// The face aligned by finer landmarks, and mirrored.
    pub(super) fn mirrored(&self, image: &Image, face: &Face) -> Result<Vector, ModelError> {
        let finer = self
            .engine
            .detector()
            .find_again(image, face, FINE_DETAIL)?;
        Ok(self.engine.embedder().embed_mirrored(image, &finer)?.into())
    }
}

/// The unit vector between two looks at one face, in which their errors partly cancel.
pub(super) fn fuse(first: &[f32], mirrored: &[f32]) -> Vector {
    let sum = || first.iter().zip(mirrored).map(|(a, b)| a + b);
    let length = sum().map(|value| value * value).sum::<f32>().sqrt();
    Vector::new(sum().map(|value| value / length).collect())
}

impl Exam<'_> {
    /// It leaves `nearest` as it is for a vector, which has no picture to look at.
    pub(super) fn look_again(
        &mut self,
        gallery: &Gallery,
        nearest: &mut Nearest,
    ) -> Result<(), RecognizeError> {
        if nearest[0].is_none() {
            return Ok(());
        }
        // Someone who has no template from the second embedder gets the mirrored look.
        let second = self.recognizer.second.as_ref().and_then(|second| {
            let campus = &self.case.settings.zone.campus;
            let theirs = self.snapshot.gallery(&second.model, campus)?;
            let knows_both = nearest
                .iter()
                .flatten()
                .all(|near| theirs.contains(near.person));
            knows_both.then_some((second, theirs))
        });
        let rescored = match second {
            Some((second, theirs)) => self.by_second_embedder(second, theirs, *nearest)?,
            None => self.by_mirror(gallery, *nearest)?,
        };
        if let Some((pass, rescored)) = rescored {
            (self.finding.heavy_pass, *nearest) = (Some(pass), rescored);
            if matches!(nearest, [Some(a), Some(b)] if b.score > a.score) {
                nearest.swap(0, 1);
            }
            self.case.timings.lap(Stage::SecondLook);
        }
        Ok(())
    }

    /// The mean of the two embedders' scores, on the first one's scale.
    fn by_second_embedder(
        &mut self,
        second: &Second,
        gallery: &Gallery,
        nearest: Nearest,
    ) -> Result<Option<(HeavyPass, Nearest)>, RecognizeError> {
        if self.reading.second.is_none()
            && let Some(Picture { image, face, .. }) = self.picture()?
        {
            self.reading.second = Some(second.embedder.embed(&image, &face)?.into());
        }
        let Some(probe) = self.reading.second.as_ref().and_then(|v| Direction::of(v)) else {
            return Ok(None);
        };
        let rescore = |light: Candidate| {
            let heavy = gallery.compare(light.person, &probe)?;
            let heavy = self
                .recognizer
                .thresholds
                .convert(heavy.score, second.thresholds);
            let score = Score(light.score.0.midpoint(heavy.0));
            Some(Candidate { score, ..light })
        };
        Ok(Some((
            HeavyPass::Embedder,
            nearest.map(|near| rescore(near?)),
        )))
    }

    fn by_mirror(
        &mut self,
        gallery: &Gallery,
        nearest: Nearest,
    ) -> Result<Option<(HeavyPass, Nearest)>, RecognizeError> {
        if self.reading.mirrored.is_none()
            && let Some(Picture { image, face, .. }) = self.picture()?
        {
            self.reading.mirrored = Some(self.recognizer.mirrored(&image, &face)?);
        }
        let (Ok(first), Some(mirrored)) = (&self.reading.face, &self.reading.mirrored) else {
            return Ok(None);
        };
        Ok(Direction::of(&fuse(first, mirrored)).map(|probe| {
            let rescored = nearest.map(|near| gallery.compare(near?.person, &probe));
            (HeavyPass::Mirror, rescored)
        }))
    }

    fn picture(&mut self) -> Result<Option<Picture>, RecognizeError> {
        match self.picture.take() {
            Some(picture) => Ok(Some(picture)),
            None => Ok(self.recognizer.choose(&mut self.case)?.ok()),
        }
    }
}
