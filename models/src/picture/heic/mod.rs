//! Decodes the primary picture of a HEIF file (ISO/IEC 23008-12): one HEVC picture, or a grid of
//! them as phones write it.

mod boxes;
mod colour;
mod items;
mod tile;

use boxes::Reader;
use colour::ColourMatrix;
use image::metadata::Orientation;
use items::{Id, Items};

use super::{Image, ImageError, ImageLimits, Rect};

/// A phone's 200-megapixel photo has under 800.
const MAX_TILES: usize = 4096;
/// Each is a pass over the image, and the standard allows one crop, one rotation and one mirror.
const MAX_TRANSFORMS: usize = 3;

fn corrupt(reason: &str) -> ImageError {
    let reason = format!("HEIC: {reason}");
    ImageError::Corrupt { reason }
}

fn unsupported(what: &str) -> ImageError {
    let reason = format!("it is a HEIC with {what}; save it as JPEG");
    ImageError::Unsupported { reason }
}

/// Applies the container's transforms. The EXIF orientation only repeats them (§A.2.1).
pub(super) fn decode(file: &[u8], limits: ImageLimits) -> Result<Image, ImageError> {
    let items = Items::read(file)?;
    let layout = Layout::read(&items)?;
    let [width, height] = layout.size;
    limits.check(width, height)?;
    let [tile_width, tile_height] = layout.tile_size;
    limits.check(tile_width, tile_height)?;
    layout.check_decode_cost(&items, file.len(), limits)?;

    let mut rgb = vec![0; width as usize * height as usize * 3];
    let row_bytes = width as usize * 3;
    for (index, &id) in layout.tiles.iter().enumerate() {
        let config = items.property(id, b"hvcC");
        let config = config.ok_or_else(|| corrupt("a picture has no decoder configuration"))?;
        let frame = tile::decode(config, &items.data(id)?, layout.tile_size)?;
        let colour = ColourMatrix::from_properties(
            items.properties(id).chain(items.properties(items.primary)),
        )?;

        let left = index % layout.columns * tile_width as usize;
        let top = index / layout.columns * tile_height as usize;
        let right = (left + tile_width as usize).min(width as usize);
        let rows = rgb.chunks_exact_mut(row_bytes).skip(top);
        let rows = rows.take(tile_height as usize);
        colour.write_rgb(&frame, rows.map(|row| &mut row[left * 3..right * 3]));
    }

    let transforms = || {
        let all = items.properties(items.primary);
        all.filter(|(kind, _)| [b"clap", b"irot", b"imir"].contains(&kind))
    };
    if transforms().count() > MAX_TRANSFORMS {
        return Err(corrupt("it is cropped, turned or mirrored more than once"));
    }
    transforms().try_fold(Image::from_rgb(width, height, rgb)?, transform)
}

/// A single picture is a grid of one.
struct Layout {
    size: [u32; 2],
    tile_size: [u32; 2],
    columns: usize,
    /// Row by row.
    tiles: Vec<Id>,
}

impl Layout {
    fn read(items: &Items) -> Result<Self, ImageError> {
        let (columns, rows, size, tiles) = if items.kind(items.primary)? == *b"grid" {
            let data = items.data(items.primary)?;
            let mut grid = Reader(&data);
            let field = if grid.number(2)? & 1 == 1 { 4 } else { 2 };
            let (rows, columns) = (grid.number(1)? + 1, grid.number(1)? + 1);
            let size = [grid.number(field)?, grid.number(field)?];
            (columns, rows, size, items.inputs.clone())
        } else {
            (
                1,
                1,
                declared_size(items, items.primary)?,
                vec![items.primary],
            )
        };
        if tiles.len() != (rows * columns) as usize {
            return Err(corrupt("its grid has the wrong number of tiles"));
        }
        if tiles.len() > MAX_TILES {
            return Err(unsupported(&format!("over {MAX_TILES} tiles")));
        }
        for &id in &tiles {
            match &items.kind(id)? {
                b"hvc1" => {}
                b"av01" => return Err(unsupported("AV1 inside, which is AVIF")),
                kind => return Err(unsupported(&format!("a \"{}\" item", kind.escape_ascii()))),
            }
        }
        let tile_size = declared_size(items, tiles[0])?;
        let spans = |axis: usize, count| size[axis].div_ceil(tile_size[axis].max(1)) == count;
        if !(spans(0, columns) && spans(1, rows)) {
            return Err(corrupt("its tiles do not fit its size"));
        }
        Ok(Self {
            size,
            tile_size,
            columns: columns as usize,
            tiles,
        })
    }

    /// Bounds the work: tiles may overhang the image, and may all refer to the same bytes.
    fn check_decode_cost(
        &self,
        items: &Items,
        file: usize,
        limits: ImageLimits,
    ) -> Result<(), ImageError> {
        let pixels = tile::coded_pixels(self.tile_size) * self.tiles.len() as u64;
        let bytes: usize = self.tiles.iter().map(|&id| items.length(id)).sum();
        if pixels > limits.max_pixels.saturating_mul(2).max(1 << 20) {
            Err(unsupported("far more pixels in its tiles than the limit"))
        } else if bytes > file.max(limits.max_bytes) {
            Err(corrupt("its tiles hold more bytes than the file"))
        } else {
            Ok(())
        }
    }
}

fn declared_size(items: &Items, id: Id) -> Result<[u32; 2], ImageError> {
    let extents = items.property(id, b"ispe");
    let mut extents = Reader(extents.ok_or_else(|| corrupt("a picture has no size"))?);
    extents.take(4)?;
    Ok([extents.number(4)?, extents.number(4)?])
}

fn transform(image: Image, (kind, body): ([u8; 4], &[u8])) -> Result<Image, ImageError> {
    use Orientation::*;
    let mut body = Reader(body);
    Ok(match &kind {
        // Quarter turns anticlockwise.
        b"irot" => {
            let turns = [NoTransforms, Rotate270, Rotate180, Rotate90];
            image.oriented(turns[body.number(1)? as usize & 3])
        }
        b"imir" => image.oriented([FlipVertical, FlipHorizontal][body.number(1)? as usize & 1]),
        // The size of what is kept, and how far its centre lies from the picture's.
        _ => {
            let mut fraction = || match (body.number(4)? as i32, body.number(4)?) {
                (_, 0) => Err(corrupt("its crop divides by zero")),
                (above, below) => Ok((f64::from(above) / f64::from(below)) as f32),
            };
            let (width, height) = (fraction()?.round(), fraction()?.round());
            let x = (fraction()? + (image.width as f32 - width) / 2.0).floor();
            let y = (fraction()? + (image.height as f32 - height) / 2.0).floor();
            image.crop(Rect {
                x,
                y,
                width,
                height,
            })
        }
    })
}
