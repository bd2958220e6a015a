//! Whether a photo is fit to enrol, and whom it looks like.

use models::{Appearance, Detector, Direction, Face, Image, ModelError, Rect};
use proxy_config::ImageLimit;
use zeroize::Zeroizing;

use super::cascade::fuse;
use super::matching::{centre, cosine};
use super::reading::decode;
use super::recognizer::Second;
use super::subject::{self, Subject};
use super::{BadImage, Recognizer, Snapshot, quality};
use crate::store::{PersonKey, Reason, Score, Template};

/// More than a gate asks, since a poor template costs its owner at every visit.
const MIN_FACE: f32 = 48.0;
/// Below this, a better photo is advised. It is twice what a gate asks by default.
const GOOD_QUALITY: Score = Score(0.5);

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
    /// The light embedder's, and then the second's if there is one.
    pub templates: Vec<Template>,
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
        let (face, subject) = self.find_subject(&image)?;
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
        let mut templates = vec![self.by_first(&image, &face)?];
        templates.extend(self.by_second(&image, &face)?);
        Ok(Portrait {
            crop: Zeroizing::new(crop),
            templates,
        })
    }

    /// What would most improve it as a portrait.
    pub fn flaw(&self, photo: &[u8], limit: ImageLimit) -> Result<Option<Reason>, Unfit> {
        let image = decode(photo, limit, None)?;
        let (face, subject) = match self.find_subject(&image) {
            Err(Unfit::NoFace) => return Ok(Some(Reason::NoFace)),
            found => found?,
        };
        let (quality, worst) = quality::assess(subject.size, &Appearance::of(&image, &face)?);
        Ok(match subject.ambiguous {
            true => Some(Reason::SeveralFaces),
            false => (quality < GOOD_QUALITY).then_some(worst),
        })
    }

    /// The template of a portrait's kept crop.
    pub fn template(&self, crop: &[u8]) -> Result<Template, Unfit> {
        let (image, face) = self.reread(crop)?;
        Ok(self.by_first(&image, &face)?)
    }

    /// The same from the second embedder. `None` if there is no such model.
    pub fn second_template(&self, crop: &[u8]) -> Result<Option<Template>, Unfit> {
        let (image, face) = self.reread(crop)?;
        Ok(self.by_second(&image, &face)?)
    }

    fn reread(&self, crop: &[u8]) -> Result<(Image, Face), Unfit> {
        let limit = ImageLimit {
            bytes: crop.len(),
            pixels: (CROP_SIDE * CROP_SIDE) as usize,
        };
        let image = decode(crop, limit, None)?;
        let (face, subject) = self.find_subject(&image)?;
        (!subject.ambiguous)
            .then_some((image, face))
            .ok_or(Unfit::SeveralFaces)
    }

    /// Both looks go into the template, or a second look at the gate would gain little.
    fn by_first(&self, image: &Image, face: &Face) -> Result<Template, ModelError> {
        let first = Zeroizing::new(self.engine.embed(image, face)?);
        Ok(Template {
            model: self.model.clone(),
            vector: fuse(&first, &self.mirrored(image, face)?),
        })
    }

    fn by_second(&self, image: &Image, face: &Face) -> Result<Option<Template>, ModelError> {
        let template = |second: &Second| {
            Ok(Template {
                model: second.model.clone(),
                vector: second.embedder.embed(image, face)?.into(),
            })
        };
        self.second.as_ref().map(template).transpose()
    }

    fn find_subject(&self, image: &Image) -> Result<(Face, Subject), Unfit> {
        let faces = (self.engine.detector()).find_faces(image, Detector::USUAL_SIDE)?;
        let bounds: Vec<Rect> = faces.iter().map(|face| face.bounds).collect();
        let subject = subject::choose(&bounds, subject::whole(image)).ok_or(Unfit::NoFace)?;
        Ok((faces[subject.index], subject))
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
/// everyone else on every campus.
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
    let probe = Direction::of(&new.vector).filter(|_| !twin);
    let nearest = snapshot
        .galleries(&new.model)
        .filter_map(|gallery| Some(gallery.nearest(probe.as_ref()?)));
    let mut others = nearest.flatten().flatten();
    if let Some(other) = others.find(|other| other.person != person && other.score >= SAME_PERSON) {
        Likeness::Duplicate(other.person)
    } else if own().next().is_some() && cosine(&centre(own()), &new.vector) < ANOTHER_PERSON {
        Likeness::Different
    } else {
        Likeness::Fits
    }
}
