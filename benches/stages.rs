//! Times each stage between a photo's bytes and its embedding, and then all of them together.
//!
//! `cargo bench -p benches --bench stages -- [KERNELS] [f32] [PHOTO]`. The default photo is a
//! 480×640 camera frame.

use std::path::PathBuf;

use anyhow::{Context, Ok, Result};
use benches::{LIMITS, Table, arguments, central, read, test_data};
use models::internals::{self, Kernels};
use models::{Appearance, Engine, Image, LivenessNet, ModelSet, Precision};

fn main() -> Result<()> {
    let default = || test_data("faces/liveness/real/image_T1.jpg");
    let mut words = arguments();
    let mut take = |word: &str| words.extract_if(.., |given| given == word).count() > 0;
    let kernels = Kernels::available().into_iter().find(|k| take(k.name()));
    let kernels = kernels.unwrap_or_else(Kernels::fastest);
    let mut models = ModelSet::in_dir(test_data("models"));
    if take("f32") {
        models.precision = Precision::F32;
    }
    let bytes = read(&words.first().map_or_else(default, PathBuf::from))?;
    let engine = internals::load(&models, kernels)?;
    let subject = |image: &Image| central(engine.find_faces(image)?, image).context("no face");
    let image = Image::decode(&bytes, LIMITS)?;
    let face = subject(&image)?;

    let (kilobytes, kernels, precision) =
        (bytes.len() / 1000, engine.kernels(), engine.precision());
    let table = Table::new(&format!(
        "{image:?}, {kilobytes} kB, {kernels}, {precision:?}"
    ));
    table.time("decode", || Image::decode(&bytes, LIMITS))?;
    table.time("find faces", || engine.find_faces(&image))?;
    table.time("  of which shrinking", || Ok(image.shrink_to(320)))?;
    table.time("quality", || Appearance::from_face(&image, &face))?;
    table.time("liveness, near", || {
        engine.liveness(&image, &face, LivenessNet::Near)
    })?;
    table.time("liveness, wide", || {
        engine.liveness(&image, &face, LivenessNet::Wide)
    })?;
    table.time("embed", || engine.embed(&image, &face))?;
    table.time("  of which aligning", || {
        internals::align(engine.embedder(), &image, &face)
    })?;
    table.time("all of these in turn", || {
        let image = Image::decode(&bytes, LIMITS)?;
        let face = subject(&image)?;
        let looks = Appearance::from_face(&image, &face)?;
        let near = engine.liveness(&image, &face, LivenessNet::Near)?;
        let wide = engine.liveness(&image, &face, LivenessNet::Wide)?;
        Ok((looks, near, wide, engine.embed(&image, &face)?))
    })?;
    table.time("load the models", || Engine::load(&models))?;
    Ok(())
}
