//! Checks a photo for enrolment, makes its templates, and compares them with those enrolled.

use menshen_access::{Fingerprint, PersonKey, Reason, Score, Template};
use models::{Appearance, Detector, Face, Image, ModelError, QuantisedEmbedding, Rect};
use proxy_config::ImageLimit;
use zeroize::Zeroizing;

use crate::cascade::fuse;
use crate::frames::decode;
use crate::matching::{centroid, cosine};
use crate::model::Model;
use crate::primary_face::PrimaryFace;
use crate::{BadImage, Recognizer, Snapshot, primary_face, quality};

/// Stricter than at a gate, since a poor template affects every later attempt.
pub(super) const MIN_FACE: f32 = 48.0;
/// Below this, a better photo is advised. It is twice a gate's default minimum.
pub(super) const GOOD_QUALITY: Score = Score(0.5);

/// The stored crop has enough margin and resolution for another model to embed it.
const CROP_CONTEXT: f32 = 2.0;
const CROP_SIDE: u32 = 384;
const CROP_QUALITY: u8 = 90;

const SAME_PHOTO: Score = Score(0.9999);

pub struct EnrolmentPhoto {
    /// One from each embedder, starting with the primary.
    pub templates: Vec<Template>,
    pub crop: Zeroizing<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnusablePhoto {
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
    pub fn prepare_enrolment(
        &self,
        photo: &[u8],
        limit: ImageLimit,
    ) -> Result<EnrolmentPhoto, UnusablePhoto> {
        let (image, face, subject) = self.upright_primary_face(decode(photo, limit, None)?)?;
        if subject.ambiguous {
            return Err(UnusablePhoto::SeveralFaces);
        }
        if subject.size < MIN_FACE {
            return Err(UnusablePhoto::FaceTooSmall(subject.size.floor()));
        }
        Ok(EnrolmentPhoto {
            crop: stored_crop(&image, &face)?,
            templates: self.embed_with(self.models.all(), &image, &face)?,
        })
    }

    /// The photo's worst flaw, if it has one.
    pub fn photo_flaw(
        &self,
        photo: &[u8],
        limit: ImageLimit,
    ) -> Result<Option<Reason>, UnusablePhoto> {
        let (image, face, subject) = match self.upright_primary_face(decode(photo, limit, None)?) {
            Err(UnusablePhoto::NoFace) => return Ok(Some(Reason::NoFace)),
            found => found?,
        };
        let (quality, worst) =
            quality::assess(subject.size, &Appearance::from_face(&image, &face)?);
        Ok(match subject.ambiguous {
            true => Some(Reason::SeveralFaces),
            false => (quality < GOOD_QUALITY).then_some(worst),
        })
    }

    /// Embeds a stored crop with each of the `wanted` models that is loaded.
    pub fn templates(
        &self,
        crop: &[u8],
        wanted: &[Fingerprint],
    ) -> Result<Vec<Template>, UnusablePhoto> {
        let (image, face) = self.decode_crop(crop)?;
        let models = self.models.all().filter(|model| wanted.contains(&model.id));
        Ok(self.embed_with(models, &image, &face)?)
    }

    fn decode_crop(&self, crop: &[u8]) -> Result<(Image, Face), UnusablePhoto> {
        let limit = ImageLimit {
            bytes: crop.len(),
            pixels: (CROP_SIDE * CROP_SIDE) as usize,
        };
        let (image, face, subject) = self.upright_primary_face(decode(crop, limit, None)?)?;
        (!subject.ambiguous)
            .then_some((image, face))
            .ok_or(UnusablePhoto::SeveralFaces)
    }

    /// A template fuses the plain and mirrored embeddings, or a second look would gain little.
    fn embed_with<'a>(
        &self,
        models: impl Iterator<Item = &'a Model>,
        image: &Image,
        face: &Face,
    ) -> Result<Vec<Template>, ModelError> {
        let finer = self.refine_landmarks(image, face)?;
        let template = |Model { embedder, id, .. }: &Model| {
            let plain = Zeroizing::new(embedder.embed(image, face)?);
            let mirrored = Zeroizing::new(embedder.embed_mirrored(image, &finer)?);
            Ok(Template {
                model: id.clone(),
                vector: fuse(&plain, &mirrored),
            })
        };
        models.map(template).collect()
    }

    /// A scan has no orientation tag, so the image is rotated until the face is upright.
    fn upright_primary_face(
        &self,
        mut image: Image,
    ) -> Result<(Image, Face, PrimaryFace), UnusablePhoto> {
        let detector = self.engine.detector();
        for _ in 0..2 {
            let turns = match self.find_primary_face(&image)? {
                Some((face, subject)) => match detector.upright_rotation(&image, &face)? {
                    0 => return Ok((image, face, subject)),
                    turns => turns,
                },
                None => detector.best_rotation(&image.shrink_to(Detector::DEFAULT_SIDE))?,
            };
            if turns == 0 {
                break;
            }
            image = image.rotated(turns);
        }
        Err(UnusablePhoto::NoFace)
    }

    fn find_primary_face(&self, image: &Image) -> Result<Option<(Face, PrimaryFace)>, ModelError> {
        let faces = (self.engine.detector()).find_faces(image, Detector::DEFAULT_SIDE)?;
        let bounds: Vec<Rect> = faces.iter().map(|face| face.bounds).collect();
        let subject = primary_face::choose(&bounds, primary_face::image_bounds(image));
        Ok(subject.map(|subject| (faces[subject.index], subject)))
    }
}

#[derive(Debug, PartialEq)]
pub enum DuplicateCheck {
    /// A new photo of this person.
    Accepted,
    /// They have this very photo already.
    SamePhoto,
    Duplicate(PersonKey),
    /// It may be this suspended or blocked person's.
    Barred(PersonKey),
    /// The photo does not match the person's other photos.
    DifferentPerson,
}

impl Recognizer {
    /// Compares a photo's templates with the person's `own` and, unless they are a `twin`, with
    /// everyone on every campus. The fallback embedder compares only where the primary cannot.
    pub fn check_duplicates(
        &self,
        photo: &[Template],
        person: PersonKey,
        own: &[Template],
        twin: bool,
        snapshot: &Snapshot,
    ) -> DuplicateCheck {
        let mut is_different = None;
        for Model { id, thresholds, .. } in self.models.deciding() {
            let Some(new) = photo.iter().find(|it| it.model == *id) else {
                continue;
            };
            let own = || own.iter().filter(|template| template.model == *id);
            if own().any(|known| cosine(&known.vector, &new.vector) >= SAME_PHOTO) {
                return DuplicateCheck::SamePhoto;
            }
            let probe = QuantisedEmbedding::new(&new.vector).filter(|_| !twin);
            let mut alike = snapshot.galleries(id).flat_map(|gallery| {
                let nearest = probe.as_ref().map(|probe| gallery.nearest(probe));
                let least = thresholds.same_person(gallery.people());
                (nearest.into_iter().flatten().flatten()).filter(move |it| it.score >= least)
            });
            let is_known_better = |other| {
                id != self.model()
                    && snapshot
                        .galleries(self.model())
                        .any(|it| it.contains(other))
            };
            // Someone who has a face has passed this check already, and a barred person gains
            // nothing by failing it.
            let newcomer = probe
                .as_ref()
                .filter(|_| own().next().is_none() && !snapshot.is_barred(person));
            let barred = newcomer.and_then(|probe| snapshot.nearest_barred(id, probe));
            let barred =
                barred.filter(|(_, score)| *score >= thresholds.barred_person(snapshot.barred()));
            let duplicate = alike.find(|it| it.person != person && !is_known_better(it.person));
            if let Some(other) = duplicate {
                return DuplicateCheck::Duplicate(other.person);
            } else if let Some(other) = barred.filter(|(other, _)| !is_known_better(*other)) {
                return DuplicateCheck::Barred(other.0);
            } else if own().next().is_some() {
                is_different.get_or_insert(
                    cosine(&centroid(own()), &new.vector) < thresholds.another_person(),
                );
            }
        }
        match is_different {
            Some(true) => DuplicateCheck::DifferentPerson,
            _ => DuplicateCheck::Accepted,
        }
    }
}

pub(super) fn stored_crop(image: &Image, face: &Face) -> Result<Zeroizing<Vec<u8>>, BadImage> {
    let ([x, y], side) = (face.bounds.centre(), face.bounds.side() * CROP_CONTEXT);
    let around = Rect {
        x: x - side / 2.0,
        y: y - side / 2.0,
        width: side,
        height: side,
    };
    let crop = image
        .crop(around)
        .shrink_to(CROP_SIDE)
        .encode_jpeg(CROP_QUALITY);
    (crop.map(Zeroizing::new)).map_err(|error| BadImage::Unreadable(error.to_string()))
}
