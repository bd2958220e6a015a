//! Times each stage between a photo's bytes and its embedding, and then all of them together.
//!
//! `cargo bench -p benches --bench stages -- [PHOTO]`. The default is a 480×640 camera frame.

use std::path::PathBuf;

use anyhow::{Context, Ok, Result};
use benches::{LIMITS, Table, arguments, central, read, shared};
use models::{Engine, Image, LivenessNet, ModelSet, internals};

fn main() -> Result<()> {
    let default = || shared("faces/liveness/real/image_T1.jpg");
    let bytes = read(&arguments().first().map_or_else(default, PathBuf::from))?;
    let models = ModelSet::in_dir(shared("models"));
    let engine = Engine::load(&models)?;
    let subject = |image: &Image| central(engine.find_faces(image)?, image).context("no face");
    let image = Image::decode(&bytes, LIMITS)?;
    let face = subject(&image)?;

    let (kilobytes, kernels) = (bytes.len() / 1000, engine.kernels());
    let table = Table::new(&format!("{image:?}, {kilobytes} kB, on {kernels} kernels"));
    table.time("decode", || Image::decode(&bytes, LIMITS))?;
    table.time("find faces", || engine.find_faces(&image))?;
    table.time("  of which shrinking", || Ok(image.shrink_to(320)))?;
    table.time("liveness, near", || {
        engine.liveness(&image, &face, LivenessNet::Near)
    })?;
    table.time("liveness, wide", || {
        engine.liveness(&image, &face, LivenessNet::Wide)
    })?;
    table.time("embed", || engine.embed(&image, &face))?;
    table.time("  of which aligning", || {
        internals::align(&engine, &image, &face)
    })?;
    table.time("all of these in turn", || {
        let image = Image::decode(&bytes, LIMITS)?;
        let face = subject(&image)?;
        let near = engine.liveness(&image, &face, LivenessNet::Near)?;
        let wide = engine.liveness(&image, &face, LivenessNet::Wide)?;
        Ok((near, wide, engine.embed(&image, &face)?))
    })?;
    table.time("load the models", || Engine::load(&models))?;
    Ok(())
}
