//! A video frame as luma and chroma planes, and its conversion to RGB (ITU-T H.273 §8.3).

use models::{Image, ImageError};

/// Fixed-point numbers have this many bits after the point, so that they fit in 16. That is within
/// three levels of the exact colour.
const POINT: u32 = 6;

pub struct Planar {
    pub width: usize,
    pub height: usize,
    /// Luma, blue chroma and red chroma, with 8 bits and no padding.
    pub planes: [Vec<u8>; 3],
    /// Whether the chroma has half the columns, and half the rows.
    pub is_halved: [bool; 2],
    pub colours: Colours,
}

#[derive(Clone, Copy, Default)]
pub struct Colours {
    pub is_full_range: bool,
    /// `None` if the stream does not say. Players then go by its size.
    pub is_bt709: Option<bool>,
}

impl Planar {
    pub fn to_image(&self) -> Result<Image, ImageError> {
        let (red, blue) = match self.colours.is_bt709.unwrap_or(self.height > 576) {
            true => (0.2126, 0.0722),
            false => (0.299, 0.114),
        };
        let (black, luma_scale, chroma_scale) = match self.colours.is_full_range {
            true => (0, 1.0, 1.0),
            false => (16, 255.0 / 219.0, 255.0 / 224.0),
        };
        let fixed = |factor: f32| (factor * (1 << POINT) as f32).round() as i16;
        let (from_v, from_u, green) = (
            2.0 * (1.0 - red) * chroma_scale,
            2.0 * (1.0 - blue) * chroma_scale,
            1.0 - red - blue,
        );
        let mix = [
            [0.0, from_v],
            [-from_u * blue / green, -from_v * red / green],
            [from_u, 0.0],
        ]
        .map(|it| it.map(fixed));
        let (gain, [across, down]) = (fixed(luma_scale), self.is_halved.map(usize::from));

        let (width, chroma_width) = (self.width.max(1), self.width.div_ceil(1 << across).max(1));
        let mut rgb = vec![0; self.width * self.height * 3];
        // For each byte of a row: what the chroma adds, and the luma.
        let (mut shares, mut lumas) = (
            vec![[0i16; 3]; chroma_width << across],
            vec![[0u8; 3]; width],
        );
        let [ys, us, vs] = &self.planes;
        let mut chroma_rows = us
            .chunks_exact(chroma_width)
            .zip(vs.chunks_exact(chroma_width));
        for (index, (row, ys)) in rgb
            .chunks_exact_mut(width * 3)
            .zip(ys.chunks_exact(width))
            .enumerate()
        {
            if index % (1 << down) == 0
                && let Some((us, vs)) = chroma_rows.next()
            {
                for (pixels, (u, v)) in shares.chunks_exact_mut(1 << across).zip(us.iter().zip(vs))
                {
                    let (u, v) = (i16::from(*u) - 128, i16::from(*v) - 128);
                    let share =
                        |[a, b]: [i16; 2]| a * u + b * v + (1 << (POINT - 1)) - black * gain;
                    let share = [share(mix[0]), share(mix[1]), share(mix[2])];
                    (pixels[0], pixels[across]) = (share, share);
                }
            }
            lumas
                .iter_mut()
                .zip(ys)
                .for_each(|(pixel, y)| *pixel = [*y; 3]);
            for (byte, (y, share)) in row
                .iter_mut()
                .zip(lumas.as_flattened().iter().zip(shares.as_flattened()))
            {
                *byte =
                    ((i16::from(*y) * gain).saturating_add(*share) >> POINT).clamp(0, 255) as u8;
            }
        }
        Image::from_rgb(self.width as u32, self.height as u32, rgb)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standards_colour_bars_come_out_in_their_colours() {
        for (is_bt709, is_full_range, yuv, rgb) in [
            (false, false, [81, 90, 240], [255, 0, 0]),
            (true, false, [173, 42, 26], [0, 255, 0]),
            (true, false, [235, 128, 128], [255, 255, 255]),
            (false, true, [29, 255, 107], [0, 0, 255]),
        ] {
            let planes = [vec![yuv[0]; 15], vec![yuv[1]; 6], vec![yuv[2]; 6]];
            let colours = Colours {
                is_full_range,
                is_bt709: Some(is_bt709),
            };
            let image = Planar {
                width: 5,
                height: 3,
                planes,
                is_halved: [true; 2],
                colours,
            }
            .to_image()
            .unwrap();
            assert!(
                image
                    .rgb()
                    .iter()
                    .zip(rgb.iter().cycle())
                    .all(|(a, b)| a.abs_diff(*b) <= 3),
                "{:?}",
                image.rgb()
            );
        }
    }
}
