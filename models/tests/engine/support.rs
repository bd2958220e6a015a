//! The shared models and photos, and one engine for all tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use models::{
    Alignment, Channels, EmbedderSpec, Engine, Face, Image, ImageLimits, ModelSet, Precision,
};

pub const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 8 << 20,
    max_pixels: 25_000_000,
};

pub static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::load(&default_models()).unwrap());
pub static F32_ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::load(&f32_models()).unwrap());

pub fn test_data(path: &str) -> PathBuf {
    Path::new(env!("MENSHEN_TEST_DATA")).join(path)
}

pub fn default_models() -> ModelSet {
    ModelSet::in_dir(test_data("models"))
}

pub fn f32_models() -> ModelSet {
    ModelSet {
        precision: Precision::F32,
        ..default_models()
    }
}

/// An embedder that is fed as ArcFace and its kin are.
pub fn arcface(file: impl Into<PathBuf>) -> EmbedderSpec {
    EmbedderSpec {
        file: file.into(),
        alignment: Alignment::ArcFace,
        channels: Channels::Rgb,
        mean: 127.5,
        std: 128.0,
    }
}

/// What a shared folder holds, in order of name.
pub fn listing(dir: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(test_data(dir)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn photo(path: impl AsRef<Path>) -> Image {
    let path = test_data("").join(path);
    Image::decode(&fs::read(&path).unwrap(), LIMITS).unwrap_or_else(|e| panic!("{path:?}: {e}"))
}

pub fn largest_face(image: &Image) -> Option<Face> {
    let faces = ENGINE.find_faces(image).unwrap().into_iter();
    faces.max_by(|a, b| a.bounds.side().total_cmp(&b.bounds.side()))
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The largest difference between two lists of the same length. It is NaN if any is.
pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let differences = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    differences.max_by(f32::total_cmp).unwrap()
}

pub fn noise(width: u32, height: u32) -> Image {
    let mut rng = fastrand::Rng::with_seed(3);
    let rgb = (0..width * height * 3).map(|_| rng.u8(..)).collect();
    Image::from_rgb(width, height, rgb).unwrap()
}

/// How far apart two pictures of one size are, for each byte.
pub fn mean_error(a: &Image, b: &Image) -> f32 {
    assert_eq!((a.width(), a.height()), (b.width(), b.height()));
    let errors = a.rgb().iter().zip(b.rgb()).map(|(a, b)| a.abs_diff(*b));
    errors.map(f32::from).sum::<f32>() / a.rgb().len() as f32
}
