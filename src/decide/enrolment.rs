//! Whether a photo is fit to enrol, and whom it looks like.

use models::{ModelError, Rect};
use proxy_config::ImageLimit;
use zeroize::Zeroizing;

use super::matching::{centre, cosine};
use super::recognizer::decode;
use super::{BadImage, Recognizer, Snapshot};
use crate::store::{PersonKey, Score, Template};

/// More than a gate asks, since a poor template costs its owner at every visit.
const MIN_FACE: f32 = 48.0;

/// The kept crop: enough around the face, and enough pixels, for another model to start from.
const CROP_CONTEXT: f32 = 2.0;
const CROP_SIDE: u32 = 384;
const CROP_QUALITY: u8 = 90;

/// Above any score that two different people reached when measured.
const SAME_PERSON: Score = Score(0.65);
/// Below nearly every score of two photos of one person.
const ANOTHER_PERSON: Score = Score(0.2);
const SAME_PHOTO: Score = Score(0.9999);

pub struct Portrait {
    pub template: Template,
    pub crop: Zeroizing<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error(transparent)]
    Image(#[from] BadImage),
    #[error("no face was found in the photo")]
    NoFace,
    #[error("the photo shows several faces and none is plainly its subject; crop it to one")]
    SeveralFaces,
    #[error("the face is {0:.0} pixels across, and enrolment needs {MIN_FACE}")]
    FaceTooSmall(f32),
    #[error(transparent)]
    Engine(#[from] ModelError),
}

impl Recognizer {
    pub fn portrait(&self, photo: &[u8], limit: ImageLimit) -> Result<Portrait, Unfit> {
        let image = decode(photo, limit, None)?;
        let (face, subject) = self.find_subject(&image)?.ok_or(Unfit::NoFace)?;
        if subject.ambiguous {
            return Err(Unfit::SeveralFaces);
        }
        if subject.size < MIN_FACE {
            return Err(Unfit::FaceTooSmall(subject.size.floor()));
        }
        let ([x, y], side) = (face.bounds.centre(), subject.size * CROP_CONTEXT);
        let around = Rect {
            x: x - side / 2.0,
            y: y - side / 2.0,
            width: side,
            height: side,
        };
        let crop = image.crop(around).shrink_to(CROP_SIDE);
        let crop = crop.encode_jpeg(CROP_QUALITY);
        let crop = crop.map_err(|error| BadImage::Unreadable(error.to_string()))?;
        Ok(Portrait {
            crop: Zeroizing::new(crop),
            template: Template {
                model: self.model.clone(),
                vector: self.embed(&image, &face)?,
            },
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Likeness {
    /// A new photo of this person.
    Fits,
    /// They have this very photo already.
    Repeat,
    Duplicate(PersonKey),
    /// It is not the person in their other photos.
    Different,
}

/// How `new` compares with the person's `own` templates and, unless they are a `twin`, with
/// everyone else.
pub fn likeness(
    new: &Template,
    person: PersonKey,
    own: &[Template],
    twin: bool,
    snapshot: &Snapshot,
) -> Likeness {
    let own = || own.iter().filter(|template| template.model == new.model);
    if own().any(|known| cosine(&known.vector, &new.vector) >= SAME_PHOTO) {
        return Likeness::Repeat;
    }
    let gallery = snapshot.gallery(&new.model).filter(|_| !twin);
    let nearest = gallery.map_or([None; 2], |gallery| gallery.nearest(&new.vector));
    let mut others = nearest.into_iter().flatten();
    if let Some(other) = others.find(|other| other.person != person && other.score >= SAME_PERSON) {
        Likeness::Duplicate(other.person)
    } else if own().next().is_some() && cosine(&centre(own()), &new.vector) < ANOTHER_PERSON {
        Likeness::Different
    } else {
        Likeness::Fits
    }
}
