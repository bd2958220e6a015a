//! Rotates and mirrors an image according to its EXIF orientation.

use image::metadata::Orientation;

use super::Image;
use crate::buffer::Buffer;

/// A quarter turn reads down columns. With strips this narrow, one column's cache lines are still
/// cached for the next.
const STRIP: usize = 64;

impl Image {
    /// By this many quarter turns, clockwise.
    pub fn rotated(self, quarters: u8) -> Self {
        self.oriented(match quarters % 4 {
            0 => Orientation::NoTransforms,
            1 => Orientation::Rotate90,
            2 => Orientation::Rotate180,
            _ => Orientation::Rotate270,
        })
    }

    pub(super) fn oriented(mut self, orientation: Orientation) -> Self {
        let (pixel, row) = (3, self.width as isize * 3);
        // How far a step to the right and a step down in the result move in this picture.
        let (across, down) = match orientation {
            Orientation::NoTransforms => return self,
            Orientation::FlipHorizontal => (-pixel, row),
            Orientation::FlipVertical => (pixel, -row),
            Orientation::Rotate180 => (-pixel, -row),
            Orientation::Rotate90 => (-row, pixel),
            Orientation::Rotate270 => (row, -pixel),
            Orientation::Rotate90FlipH => (row, pixel),
            Orientation::Rotate270FlipH => (-row, -pixel),
        };
        if matches!(orientation.to_exif(), 5..=8) {
            (self.width, self.height) = (self.height, self.width);
        }
        let (width, height) = (self.width as usize, self.height as usize);
        let back = |step: isize, count: usize| -step.min(0) * (count as isize - 1);
        let corner = back(across, width) + back(down, height);

        let mut rgb = Buffer::zeroed(self.rgb.len());
        let source = &self.rgb[..];
        for left in (0..width).step_by(STRIP) {
            for (y, row) in rgb.chunks_exact_mut(width * 3).enumerate() {
                let mut from = (corner + left as isize * across + y as isize * down) as usize;
                for pixel in row[left * 3..].chunks_exact_mut(3).take(STRIP) {
                    pixel.copy_from_slice(&source[from..from + 3]);
                    from = from.wrapping_add_signed(across);
                }
            }
        }
        Self { rgb, ..self }
    }
}

#[cfg(test)]
mod tests {
    use image::{DynamicImage, RgbImage};

    use super::*;

    #[test]
    fn every_orientation_agrees_with_the_image_crate() {
        for size in [[1, 1], [1, 5], [5, 1], [70, 131]] {
            let picture = Image::from_fn(size, |x, y| [x as u8, y as u8, 7]);
            for orientation in (1..=8).filter_map(Orientation::from_exif) {
                let copy = RgbImage::from_raw(picture.width, picture.height, picture.rgb.to_vec());
                let mut expected = DynamicImage::from(copy.unwrap());
                expected.apply_orientation(orientation);

                let found = picture.clone().oriented(orientation);

                assert_eq!(found.width, expected.width());
                assert!(
                    found.rgb() == expected.as_bytes(),
                    "{size:?}, {orientation:?}"
                );
            }
        }
    }
}
