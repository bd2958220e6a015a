//! Chooses the primary face in an image: the large, central one.

use models::{Image, Rect};

/// How far from the centre a face counts for half, where 1 is the frame's edge.
const HALF_WEIGHT_AT: f32 = 0.7;
/// A second face this prominent, relative to the first, makes the choice ambiguous.
pub const RIVAL_PROMINENCE: f32 = 0.7;
/// So does one this much larger, wherever it is: that person stands nearer.
const RIVAL_SIZE: f32 = 1.5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PrimaryFace {
    pub index: usize,
    /// The side, in pixels, of a square of the face's area.
    pub size: f32,
    /// The view's shorter side, in faces.
    pub context: f32,
    /// From 0 to 1, whatever the frame's resolution.
    pub prominence: f32,
    pub ambiguous: bool,
}

pub fn image_bounds(image: &Image) -> Rect {
    Rect {
        x: 0.0,
        y: 0.0,
        width: image.width() as f32,
        height: image.height() as f32,
    }
}

/// Only faces whose centre is in `view` count, as the primary face or as rivals.
pub fn choose(faces: &[Rect], view: Rect) -> Option<PrimaryFace> {
    let Rect { width, height, .. } = view;
    let measure = |(index, face): (usize, &Rect)| {
        let (size, [x, y]) = (face.side(), face.centre());
        let across = 2.0 * (x - view.x) / width - 1.0;
        let down = 2.0 * (y - view.y) / height - 1.0;
        let context = width.min(height) / size;
        let weight = (1.0 + (across.hypot(down) / HALF_WEIGHT_AT).powi(2)).recip();
        (across.abs() <= 1.0 && down.abs() <= 1.0).then_some(PrimaryFace {
            index,
            size,
            context,
            prominence: weight / context,
            ambiguous: false,
        })
    };
    let mut all: Vec<PrimaryFace> = faces.iter().enumerate().filter_map(measure).collect();
    all.retain(|face| face.prominence.is_finite());
    all.sort_by(|a, b| b.prominence.total_cmp(&a.prominence));

    let (first, others) = all.split_first()?;
    let ambiguous = others.iter().any(|other| {
        other.prominence >= RIVAL_PROMINENCE * first.prominence
            || other.size >= RIVAL_SIZE * first.size
    });
    Some(PrimaryFace {
        ambiguous,
        ..*first
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Faces as centre and side, in a 1000 × 600 frame.
    fn plain_subject(faces: &[(f32, f32, f32)]) -> Option<usize> {
        let square = |&(x, y, side): &(f32, f32, f32)| Rect {
            x: x - side / 2.0,
            y: y - side / 2.0,
            width: side,
            height: side,
        };
        let frame = Rect {
            height: 600.0,
            ..square(&(500.0, 500.0, 1000.0))
        };
        let subject = choose(&faces.iter().map(square).collect::<Vec<_>>(), frame)?;
        (!subject.ambiguous).then_some(subject.index)
    }

    #[test]
    fn the_large_central_face_is_the_subject() {
        let at_gate = (500.0, 300.0, 200.0);
        assert_eq!(plain_subject(&[(700.0, 200.0, 80.0), at_gate]), Some(1));
        assert_eq!(plain_subject(&[at_gate, (880.0, 300.0, 200.0)]), Some(0));
        assert_eq!(plain_subject(&[(60.0, 60.0, 100.0)]), Some(0));
        assert_eq!(plain_subject(&[(1010.0, 300.0, 400.0), at_gate]), Some(1));
        assert_eq!(plain_subject(&[]), None);
    }

    #[test]
    fn side_by_side_or_behind_someone_nearer_there_is_no_plain_subject() {
        let side_by_side = [(350.0, 300.0, 200.0), (660.0, 300.0, 190.0)];
        let behind = [(500.0, 300.0, 100.0), (920.0, 520.0, 160.0)];
        assert_eq!(plain_subject(&side_by_side), None);
        assert_eq!(plain_subject(&behind), None);
    }

    #[test]
    fn the_subject_does_not_depend_on_order_and_is_never_smaller_and_further_out() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut plain = 0;
        for _ in 0..2_000 {
            let mut face = || (rng.f32() * 1e3, rng.f32() * 600.0, 20.0 + rng.f32() * 300.0);
            let mut faces = [face(), face(), face()];
            let chosen = plain_subject(&faces).map(|index| faces[index]);
            faces.reverse();
            assert_eq!(plain_subject(&faces).map(|index| faces[index]), chosen);

            let out = |(x, y, _): (f32, f32, f32)| (x / 500.0 - 1.0).hypot(y / 300.0 - 1.0);
            if let Some(chosen) = chosen {
                plain += 1;
                assert!(
                    !faces
                        .iter()
                        .any(|f| f.2 > chosen.2 && out(*f) < out(chosen))
                );
            }
        }
        assert!(plain > 200);
    }
}
