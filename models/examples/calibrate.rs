//! Writes the tables in `src/calibration`, by watching the default networks at work on the crowd's
//! photos. The staff and the strangers are left for measuring the result.
//!
//! `cargo run -p models --release --example calibrate`

use std::error::Error;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use models::internals::{self, Calibrator};
use models::{Detector, EmbedderModel, Engine, Image, ImageLimits, ModelSet, Precision, Rect};

const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 8 << 20,
    max_pixels: 25_000_000,
};

fn main() -> Result<(), Box<dyn Error>> {
    let test_data = Path::new(env!("MENSHEN_TEST_DATA"));
    let dir = test_data.join("models");
    // In f32 it does not read the tables, which may be out of date.
    let engine = Engine::load(&ModelSet {
        precision: Precision::F32,
        ..ModelSet::in_dir(&dir)
    })?;
    let mut detector = Calibrator::for_detector(&dir)?;
    let mut embedders = Vec::new();
    for (model, file) in [
        (EmbedderModel::SFace, "sface.txt"),
        (EmbedderModel::Intel, "intel.txt"),
    ] {
        let survey = Calibrator::for_embedder(&dir, &model)?;
        embedders.push((engine.load_embedder(&model)?, survey, file));
    }

    let entries = fs::read_dir(test_data.join("faces/crowd"))?;
    let mut photos: Vec<_> = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<_>>()?;
    photos.sort();
    let mut rng = Rng::with_seed(1);
    for path in photos {
        let photo = Image::decode(&fs::read(path)?, LIMITS)?;
        let faces = engine.find_faces(&photo)?;
        let photo = relit(&photo, &mut rng)?;
        detector.observe(&reframed(&photo, &mut rng)?.shrink_to(Detector::DEFAULT_SIDE))?;
        if let Some(face) = faces.first() {
            for (embedder, survey, _) in &mut embedders {
                survey.observe(&internals::align(embedder, &photo, face)?)?;
            }
        }
    }

    let tables = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/calibration");
    fs::write(tables.join("detector.txt"), detector.table())?;
    for (_, survey, file) in embedders {
        fs::write(tables.join(file), survey.table())?;
    }
    Ok(())
}

/// Half of the photos become dim, glaring or grainy, as a gate's frames can be.
fn relit(photo: &Image, rng: &mut Rng) -> Result<Image, Box<dyn Error>> {
    let (gain, grain) = match rng.u8(..6) {
        0 => (0.1 + 0.4 * rng.f32(), 3.0),
        1 => (1.0 + rng.f32(), 0.0),
        2 => (1.0, 12.0),
        _ => (1.0, 0.0),
    };
    let level = |&byte: &u8| (f32::from(byte) * gain + (2.0 * rng.f32() - 1.0) * grain) as u8;
    let rgb = photo.rgb().iter().map(level).collect();
    Ok(Image::from_rgb(photo.width(), photo.height(), rgb)?)
}

/// The photos all show a face at one size. Two in three are moved farther away or nearer.
fn reframed(photo: &Image, rng: &mut Rng) -> Result<Image, Box<dyn Error>> {
    Ok(match rng.u8(..3) {
        0 => photo.shrink_to(rng.u32(48..200)),
        1 => {
            let side = photo.width() as f32 * (0.65 + 0.35 * rng.f32());
            let corner = (photo.width() as f32 - side) / 2.0;
            doubled(&photo.crop(Rect {
                x: corner,
                y: corner,
                width: side,
                height: side,
            }))?
        }
        _ => photo.clone(),
    })
}

fn doubled(photo: &Image) -> Result<Image, Box<dyn Error>> {
    let rows = photo.rgb().chunks(photo.width() as usize * 3);
    let pixels = rows.flat_map(|row| [row; 2]).flat_map(|row| row.chunks(3));
    let rgb = pixels.flat_map(|pixel| [pixel; 2]).flatten().copied();
    Ok(Image::from_rgb(
        2 * photo.width(),
        2 * photo.height(),
        rgb.collect(),
    )?)
}
