//! The photos in the test data, and scenes made of them.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use models::{
    Alignment, Channels, EmbedderModel, EmbedderSpec, Engine, Image, ImageLimits, ModelSet, Rect,
};

use crate::harness::{Node, synthetic, test_data};

pub const REAL: &str = "faces/liveness/real/image_T1.jpg";
pub const SPOOFS: [&str; 2] = [
    "faces/liveness/spoof/image_F1.jpg",
    "faces/liveness/spoof/image_F2.jpg",
];

/// The person in `inputs/photos/same`.
pub const ANN: &str = "00061";
pub const BOB: &str = "00002";
pub const STRANGER: &str = "00003";
/// Their first two photos score about 0.55 against each other.
pub const FAINT: &str = "00005";

pub fn read_data(name: impl AsRef<Path>) -> Bytes {
    fs::read(test_data(name)).unwrap().into()
}

/// One of a person's photos, numbered from 1 to 4.
pub fn photo(person: &str, number: u8) -> Bytes {
    read_data(format!("faces/staff/{person}/{number}.jpg"))
}

/// A synthetic stand-in for that photo, for a node with `Models::Synthetic`.
pub fn drawing(person: &str, number: u8) -> Bytes {
    let index = [ANN, BOB, STRANGER]
        .iter()
        .position(|it| *it == person)
        .unwrap();
    synthetic::face(120 * index as u16 + 12 * u16::from(number))
}

pub fn decode(photo: &[u8]) -> Image {
    let limits = ImageLimits {
        max_bytes: 1 << 20,
        max_pixels: 1 << 20,
    };
    Image::decode(photo, limits).unwrap()
}

/// A grey 640×480 frame with each photo shrunk to a side, and its top left corner at x and y.
pub fn scene(photos: &[(&Bytes, u32, [usize; 2])]) -> Bytes {
    let mut rgb = vec![128; 640 * 480 * 3];
    for (photo, side, [x, y]) in photos {
        let image = decode(photo).shrink_to(*side);
        for (line, row) in image.rgb().chunks(image.width() as usize * 3).enumerate() {
            rgb[((y + line) * 640 + x) * 3..][..row.len()].copy_from_slice(row);
        }
    }
    let frame = Image::from_rgb(640, 480, rgb).unwrap();
    frame.encode_jpeg(90).unwrap().into()
}

pub fn square(photo: &[u8], [x, y]: [f32; 2], side: f32) -> Bytes {
    let (width, height) = (side, side);
    let cropped = decode(photo).crop(Rect {
        x,
        y,
        width,
        height,
    });
    cropped.encode_jpeg(90).unwrap().into()
}

/// The model's fingerprint, and the vector that a gate with these models would send.
pub fn embedding(models: &ModelSet, photo: &[u8]) -> (String, Vec<f32>) {
    let (engine, image) = (Engine::load(models).unwrap(), decode(photo));
    let face = engine.find_faces(&image).unwrap()[0];
    let vector = engine.embed(&image, &face).unwrap();
    (engine.fingerprint().to_owned(), vector)
}

/// The same with the models of a node with `Models::Synthetic`.
pub fn synthetic_embedding(node: &Node, drawing: &[u8]) -> (String, Vec<f32>) {
    // The config's defaults, which are part of the fingerprint.
    let embedder = EmbedderSpec {
        file: node.path("embedder.onnx"),
        alignment: Alignment::ArcFace,
        channels: Channels::Rgb,
        mean: 127.5,
        std: 128.0,
    };
    let models = ModelSet {
        detector: Some(node.path("detector.onnx")),
        embedder: EmbedderModel::Custom(embedder),
        has_liveness: false,
        ..ModelSet::in_dir(node.path("nowhere"))
    };
    embedding(&models, drawing)
}
