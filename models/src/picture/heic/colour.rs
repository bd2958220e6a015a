//! Turns a decoded picture's luma and chroma into RGB (ITU-T H.273 §8.3).

use rust_h265::{Frame, PixelData};

use super::boxes::{IsoBox, Reader};
use super::{ImageError, unsupported};

const BT601: [f32; 2] = [0.299, 0.114];

pub struct ColourMatrix {
    /// Red's and blue's shares of the luma. `None` where the planes are green, blue and red.
    luma_coefficients: Option<[f32; 2]>,
    full_range: bool,
}

impl ColourMatrix {
    /// From the first property that names a matrix. Without one it is as in JPEG, which is what an
    /// iPhone means.
    pub fn from_properties<'a>(
        properties: impl Iterator<Item = IsoBox<'a>>,
    ) -> Result<Self, ImageError> {
        let mut colours = properties.filter(|(kind, _)| kind == b"colr");
        let (matrix, full_range) = match colours.find_map(|(_, body)| body.strip_prefix(b"nclx")) {
            Some(codes) => {
                let mut codes = Reader(codes);
                let _primaries_and_transfer = codes.take(4)?;
                (codes.number(2)?, codes.number(1)? & 0x80 != 0)
            }
            None => (6, true),
        };
        let shares = match matrix {
            0 => None,
            1 => Some([0.2126, 0.0722]),
            2 | 4..=6 => Some(BT601),
            7 => Some([0.212, 0.087]),
            9 | 10 => Some([0.2627, 0.0593]),
            _ => return Err(unsupported(&format!("the colour matrix {matrix}"))),
        };
        Ok(Self {
            luma_coefficients: shares,
            full_range,
        })
    }

    /// Fills the rows from the frame's top left. They are no longer and no more than the frame's.
    pub fn write_rgb<'a>(&self, frame: &Frame, rows: impl Iterator<Item = &'a mut [u8]>) {
        // Each plane's share in each of red, green and blue.
        let mix = match self.luma_coefficients {
            None => [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]],
            Some([red, blue]) => {
                let (from_v, from_u) = (2.0 * (1.0 - red), 2.0 * (1.0 - blue));
                let green = 1.0 - red - blue;
                [
                    [1.0, 0.0, from_v],
                    [1.0, -from_u * blue / green, -from_v * red / green],
                    [1.0, from_u, 0.0],
                ]
            }
        };
        let step = (1u32 << frame.bit_depth) as f32 / 256.0;
        let most = 256.0 * step - 1.0;
        let (luma, chroma) = match self.full_range {
            true => ([0.0, most], [128.0 * step, most]),
            false => ([16.0 * step, 219.0 * step], [128.0 * step, 224.0 * step]),
        };
        let chroma = if self.luma_coefficients.is_some() {
            chroma
        } else {
            luma
        };

        let halved = usize::from(frame.chroma_format_idc == 1);
        let width = frame.width as usize;
        let chroma_width = width.div_ceil(1 << halved);
        let [mut ys, mut us, mut vs] = [width, chroma_width, chroma_width].map(|n| vec![0.0; n]);
        for (line, row) in rows.enumerate() {
            read_row(&frame.y, line, luma, &mut ys);
            read_row(&frame.u, line >> halved, chroma, &mut us);
            read_row(&frame.v, line >> halved, chroma, &mut vs);
            for (x, (pixel, y)) in row.chunks_exact_mut(3).zip(&ys).enumerate() {
                let (u, v) = (us[x >> halved], vs[x >> halved]);
                pixel.copy_from_slice(&mix.map(|[a, b, c]| (a * y + b * u + c * v + 0.5) as u8));
            }
        }
    }
}

/// Scales the samples so that `zero` becomes 0, and `range` more becomes 255.
fn read_row(plane: &PixelData, line: usize, [zero, range]: [f32; 2], row: &mut [f32]) {
    fn scale<T: Copy + Into<f32>>(samples: &[T], zero: f32, factor: f32, row: &mut [f32]) {
        for (value, &sample) in row.iter_mut().zip(samples) {
            *value = (sample.into() - zero) * factor;
        }
    }
    let (start, factor) = (line * row.len(), 255.0 / range);
    match plane {
        PixelData::U8(all) => scale(all.get(start..).unwrap_or_default(), zero, factor, row),
        PixelData::U16(all) => scale(all.get(start..).unwrap_or_default(), zero, factor, row),
    }
}
