//! Distinguishes a head that has turned from a flat picture that was tilted.
//!
//! Landmarks alone cannot: the detector sees a turned head in a foreshortened picture. But any two
//! views of a plane differ by a homography. So the best one is fitted to the pixels and undone, and
//! the landmarks are detected again. A flat picture then looks unchanged, but a real nose has
//! moved.

use std::array::from_fn;

use super::{Canvas, Detector, Face};
use crate::{Image, ModelError, Rect};

/// Both faces are drawn upright on a canvas of this side, with their eyes and mouths at `ANCHORS`.
const SIDE: usize = 160;
const ANCHORS: [[f32; 2]; 4] = [[66.8, 70.7], [93.2, 70.7], [69.0, 101.2], [91.0, 101.2]];
/// What is compared: from the brows to the chin, and from cheek to cheek.
const CENTRE: [f32; 2] = [80.0, 86.0];
const HALF_EXTENT: [i32; 2] = [30, 34];
/// The size of the crop around a face, in face sides, and the pixels that it is shrunk to.
const CONTEXT_MARGIN: f32 = 3.0;
const CONTEXT_PIXELS: u32 = 320;
/// From coarse to fine: the radius of the blur, and the distance between the pixels compared.
const LEVELS: [(usize, usize); 3] = [(4, 3), (2, 2), (1, 2)];
const STEPS: usize = 15;
/// A steep view can mislead the landmarks, so the fit also starts narrower, wider and to each side.
const INITIAL_WARPS: [Warp; 5] = [
    [0.0; 8],
    [-0.25, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    [0.3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    [0.0, 0.0, -0.25, 0.0, 0.0, 0.0, 0.0, 0.0],
    [0.0, 0.0, 0.25, 0.0, 0.0, 0.0, 0.0, 0.0],
];
/// Below this correlation, the fit has failed or the views show different faces.
const MIN_CORRELATION: f32 = 0.5;
/// Above this correlation, a plane explains the whole change.
const MAX_CORRELATION: f32 = 0.98;

/// A homography's eight numbers, as their differences from the identity's.
type Warp = [f32; 8];

impl Detector {
    /// The part of the change in [`Face::yaw`] between two views that a flat picture cannot
    /// explain. It is about zero for a picture held at any angle, and for views that cannot be
    /// compared.
    pub fn parallax(
        &self,
        before: (&Image, &Face),
        after: (&Image, &Face),
    ) -> Result<f32, ModelError> {
        let (before, after) = (AlignedFace::new(before)?, AlignedFace::new(after)?);
        let first = before.render(&[0.0; 8]);
        let (warp, correlation) = fit(
            &GreyImage::from_rgb(&first),
            &GreyImage::from_rgb(&after.render(&[0.0; 8])),
        );
        if !(MIN_CORRELATION..MAX_CORRELATION).contains(&correlation) {
            return Ok(0.0);
        }
        let yaw = |canvas: &Image| {
            let faces = self.detect(canvas, SIDE as u32, Canvas::Fitted)?;
            let is_central = |face: &&Face| {
                let [x, y] = face.bounds.centre();
                (x - CENTRE[0]).hypot(y - CENTRE[1]) < HALF_EXTENT[0] as f32
            };
            Ok::<_, ModelError>(faces.iter().find(is_central).map(Face::yaw))
        };
        let yaws = yaw(&first)?.zip(yaw(&after.render(&warp))?);
        Ok(yaws.map_or(0.0, |(before, after)| after - before))
    }
}

/// A face's surroundings, and the affine map from the canvas to them.
struct AlignedFace {
    image: Image,
    map: [[f32; 3]; 2],
}

impl AlignedFace {
    fn new((image, face): (&Image, &Face)) -> Result<Self, ModelError> {
        face.check(image)?;
        let side = face.bounds.side() * CONTEXT_MARGIN;
        let [x, y] = (face.bounds.centre()).map(|centre| (centre - side / 2.0).floor().max(0.0));
        let around = image.crop(Rect {
            x,
            y,
            width: side,
            height: side,
        });
        let image = around.shrink_to(CONTEXT_PIXELS);
        let scale = image.longer_side() as f32 / around.longer_side() as f32;
        let [left_eye, right_eye, _, left_lip, right_lip] =
            face.transformed(scale, [-x * scale, -y * scale]).landmarks;
        let points = [left_eye, right_eye, left_lip, right_lip];
        let row = |axis: usize| {
            let mut system = LeastSquares::<3>::new();
            for ([u, v], point) in ANCHORS.into_iter().zip(points) {
                system.add([u, v, 1.0], point[axis]);
            }
            system.solve().ok_or(ModelError::UnusableFace)
        };
        Ok(Self {
            map: [row(0)?, row(1)?],
            image,
        })
    }

    fn render(&self, warp: &Warp) -> Image {
        self.image.sample([SIDE; 2], |point| {
            let [u, v] = warped(warp, point);
            self.map.map(|[a, b, c]| a * u + b * v + c)
        })
    }
}

/// Converts a canvas point to the warp's coordinates, in which the face spans about -1 to 1.
fn centred([x, y]: [f32; 2]) -> [f32; 2] {
    [x - CENTRE[0], y - CENTRE[1]].map(|offset| offset / HALF_EXTENT[0] as f32)
}

fn warped(h: &Warp, point: [f32; 2]) -> [f32; 2] {
    let [x, y] = centred(point);
    let scale = HALF_EXTENT[0] as f32 / (1.0 + h[6] * x + h[7] * y).max(0.1);
    [
        CENTRE[0] + (x + h[0] * x + h[1] * y + h[2]) * scale,
        CENTRE[1] + (y + h[3] * x + h[4] * y + h[5]) * scale,
    ]
}

/// The warp that best maps `moved` onto `fixed`, ignoring brightness and contrast, and the
/// resulting correlation.
fn fit(fixed: &GreyImage, moved: &GreyImage) -> (Warp, f32) {
    let mut starts = Vec::from(INITIAL_WARPS);
    let mut best = ([0.0; 8], 0.0);
    for (radius, stride) in LEVELS {
        let (fixed, moved) = (fixed.blurred(radius), moved.blurred(radius));
        let fits = starts
            .iter()
            .map(|start| refine_warp(*start, &fixed, &moved, stride));
        best = fits.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(best);
        starts = vec![best.0];
    }
    best
}

/// By Gauss–Newton steps, on every `stride`th pixel.
fn refine_warp(mut warp: Warp, fixed: &GreyImage, moved: &GreyImage, stride: usize) -> (Warp, f32) {
    let mut correlation = 0.0;
    let [columns, rows] = HALF_EXTENT.map(|reach| (-reach..=reach).step_by(stride));
    let place =
        |y: i32| (columns.clone()).map(move |x| [CENTRE[0] + x as f32, CENTRE[1] + y as f32]);
    let points: Vec<_> = rows.flat_map(place).collect();
    let wanted = standardised(points.iter().map(|point| fixed.at(*point))).0;
    for _ in 0..STEPS {
        let found = points.iter().map(|point| moved.at(warped(&warp, *point)));
        let (found, deviation) = standardised(found);
        let products = wanted.iter().zip(&found).map(|(a, b)| a * b);
        correlation = products.sum::<f32>() / points.len() as f32;
        // The last two unknowns are the changes of contrast and of brightness.
        let mut system = LeastSquares::<10>::new();
        for ((point, wanted), found) in points.iter().zip(&wanted).zip(&found) {
            let ([x, y], to) = (centred(*point), warped(&warp, *point));
            let scale = HALF_EXTENT[0] as f32 / deviation / (1.0 + warp[6] * x + warp[7] * y);
            let [dx, dy] = moved.gradient(to).map(|slope| slope * scale);
            let [u, v] = centred(to);
            let dz = -(dx * u + dy * v);
            let slopes = [
                dx * x,
                dx * y,
                dx,
                dy * x,
                dy * y,
                dy,
                dz * x,
                dz * y,
                *found,
                1.0,
            ];
            system.add(slopes, wanted - found);
        }
        let Some(step) = system.solve() else {
            return (warp, 0.0);
        };
        let contrast = (1.0 + step[8]).max(0.5);
        warp = from_fn(|i| warp[i] + step[i] / contrast);
    }
    (warp, correlation)
}

/// With a mean of 0 and a standard deviation of 1, and the deviation that they had.
fn standardised(levels: impl Iterator<Item = f32>) -> (Vec<f32>, f32) {
    let mut levels: Vec<_> = levels.collect();
    let count = levels.len() as f32;
    let mean = levels.iter().sum::<f32>() / count;
    let squares = levels.iter().map(|level| (level - mean).powi(2));
    let deviation = (squares.sum::<f32>() / count).sqrt().max(1.0);
    (levels.iter_mut()).for_each(|level| *level = (*level - mean) / deviation);
    (levels, deviation)
}

/// The canvas's levels, row by row.
struct GreyImage(Vec<f32>);

impl GreyImage {
    fn from_rgb(canvas: &Image) -> Self {
        let pixels = canvas.rgb().as_chunks::<3>().0;
        Self(
            pixels
                .iter()
                .copied()
                .map(super::appearance::luma)
                .collect(),
        )
    }

    /// Each pass blurs the rows and writes them as columns.
    fn blurred(&self, radius: usize) -> Self {
        let pass = |from: &[f32]| {
            let mean = |index: usize| {
                let (row, column) = (index % SIDE, index / SIDE);
                let near = column.saturating_sub(radius)..SIDE.min(column + radius + 1);
                from[row * SIDE..][near.clone()].iter().sum::<f32>() / near.len() as f32
            };
            Vec::from_iter((0..SIDE * SIDE).map(mean))
        };
        Self(pass(&pass(&self.0)))
    }

    fn at(&self, point: [f32; 2]) -> f32 {
        let [x, y] = point.map(|at| at.clamp(0.0, SIDE as f32 - 1.01));
        let first = y as usize * SIDE + x as usize;
        let mix = |a: f32, b: f32, share: f32| a + (b - a) * share;
        let row = |first: usize| mix(self.0[first], self.0[first + 1], x.fract());
        mix(row(first), row(first + SIDE), y.fract())
    }

    fn gradient(&self, [x, y]: [f32; 2]) -> [f32; 2] {
        [
            (self.at([x + 1.0, y]) - self.at([x - 1.0, y])) / 2.0,
            (self.at([x, y + 1.0]) - self.at([x, y - 1.0])) / 2.0,
        ]
    }
}

/// The normal equations of a linear fit of `N` unknowns.
struct LeastSquares<const N: usize>([([f64; N], f64); N]);

impl<const N: usize> LeastSquares<N> {
    fn new() -> Self {
        Self([([0.0; N], 0.0); N])
    }

    fn add(&mut self, terms: [f32; N], sum: f32) {
        let terms = terms.map(f64::from);
        for ((row, total), factor) in self.0.iter_mut().zip(terms) {
            *row = from_fn(|i| row[i] + factor * terms[i]);
            *total += factor * f64::from(sum);
        }
    }

    /// The matrix is symmetric and positive, so elimination needs no pivoting.
    fn solve(mut self) -> Option<[f32; N]> {
        for pivot in 0..N {
            let (lead, lead_total) = self.0[pivot];
            for (_, (row, total)) in self.0.iter_mut().enumerate().filter(|(i, _)| *i != pivot) {
                let factor = row[pivot] / lead[pivot];
                *row = from_fn(|i| row[i] - factor * lead[i]);
                *total -= factor * lead_total;
            }
        }
        let solution = from_fn(|i| (self.0[i].1 / self.0[i].0[i]) as f32);
        solution.iter().all(|n| n.is_finite()).then_some(solution)
    }
}
