//! Detecting and embedding with small generated networks, which need no weights or photos.

use models::{Alignment, Channels, EmbedderSpec, Face, Image, Rect, internals};

use crate::onnx_file::Attribute::{Int, Ints};
use crate::onnx_file::Onnx;
use crate::support::*;

/// Landmarks just where ArcFace wants them in a picture of 112 pixels.
pub const FRONTAL: Face = Face {
    score: 1.0,
    bounds: Rect {
        x: 20.0,
        y: 20.0,
        width: 72.0,
        height: 90.0,
    },
    landmarks: [
        [38.29, 51.7],
        [73.53, 51.5],
        [56.03, 71.74],
        [41.55, 92.37],
        [70.73, 92.2],
    ],
};

/// A stem, a residual block with a gate, and a linear layer. It has no bias.
pub fn small_embedder(mut m: Onnx, x: &str) -> Onnx {
    let padded = || ("pads", Ints(&[1; 4]));
    let weights = [&[6, 3, 3, 3][..], &[6, 1, 3, 3], &[6, 6, 1, 1], &[32, 96]];
    let [stem, filter, project, linear] = weights.map(|shape| m.random(shape));
    let slope = m.floats(&[1], &[0.25]);
    let x = m.op("Conv", &[x, &stem], &[padded(), ("strides", Ints(&[2, 2]))]);
    let x = m.op("PRelu", &[&x, &slope], &[]);
    let y = m.op("Conv", &[&x, &filter], &[padded(), ("group", Int(6))]);
    let y = m.op("Conv", &[&y, &project], &[]);
    let gate = m.op("GlobalAveragePool", &[&y], &[]);
    let gate = m.op("Sigmoid", &[&gate], &[]);
    let y = m.op("Mul", &[&y, &gate], &[]);
    let y = m.op("Add", &[&x, &y], &[]);
    let pool = [("kernel_shape", Ints(&[4, 4])), ("strides", Ints(&[4, 4]))];
    let y = m.op("MaxPool", &[&y], &pool);
    let y = m.op("Flatten", &[&y], &[]);
    let y = m.op("Gemm", &[&y, &linear], &[("transB", Int(1))]);
    m.output("embedding", &y);
    m
}

/// YuNet's outputs. It sees a face 64 pixels wide in each white cell of the coarsest grid.
fn white_cell_detector() -> Onnx {
    let mut m = Onnx::new([1, 3, 0, 0]);
    let log_2 = 2f32.ln();
    let landmarks = [0.25, 0.25, 0.75, 0.25, 0.5, 0.5, 0.25, 0.75, 0.75, 0.75];
    for (stride, size) in [(8, &[8, 8]), (16, &[16, 16]), (32, &[32, 32])] {
        let cells = m.op(
            "AveragePool",
            &["x"],
            &[("kernel_shape", Ints(size)), ("strides", Ints(size))],
        );
        let brightness = if stride == 32 { 1.0 / 765.0 } else { 0.0 };
        for (head, weight, bias) in [
            ("cls", brightness, &[0.0][..]),
            ("obj", brightness, &[0.0]),
            ("bbox", 0.0, &[0.5, 0.5, log_2, log_2]),
            ("kps", 0.0, &landmarks),
        ] {
            let count = bias.len() as i64;
            let weights = m.floats(&[count, 3, 1, 1], &vec![weight; bias.len() * 3]);
            let (bias, shape) = (m.floats(&[count], bias), m.ints(&[1, -1, count]));
            let y = m.op("Conv", &[&cells, &weights, &bias], &[]);
            let y = m.op("Transpose", &[&y], &[("perm", Ints(&[0, 2, 3, 1]))]);
            let y = m.op("Reshape", &[&y, &shape], &[]);
            m.output(&format!("{head}_{stride}"), &y);
        }
    }
    m
}

fn painted(width: u32, height: u32, colour: impl Fn(u32, u32) -> [u8; 3]) -> Image {
    let pixels = (0..width * height).flat_map(|i| colour(i % width, i / width));
    Image::from_rgb(width, height, pixels.collect()).unwrap()
}

#[test]
fn a_face_is_reported_once_and_in_the_pixels_of_the_given_image() {
    // Halved for the detector, this is one white cell beside a dimmer one that overlaps its box.
    let image = painted(640, 480, |x, y| match (x / 64, y / 64) {
        (3, 2) => [255; 3],
        (4, 2) => [200; 3],
        _ => [0; 3],
    });

    let faces = internals::find_faces(white_cell_detector().save().path(), &image).unwrap();

    let [
        Face {
            score,
            bounds: b,
            landmarks,
        },
    ] = faces[..]
    else {
        panic!("{faces:?}");
    };
    let found = [
        score,
        b.x,
        b.y,
        b.width,
        b.height,
        landmarks[1][0],
        landmarks[1][1],
    ];
    assert!(
        distance(&found, &[1.0, 160.0, 96.0, 128.0, 128.0, 240.0, 144.0]) < 1e-3,
        "{found:?}"
    );
}

#[test]
fn a_face_gets_the_same_embedding_when_turned_moved_and_enlarged() {
    let file = small_embedder(Onnx::new([0, 3, 32, 32]), "x").save();
    let embed = |image, face| {
        internals::embed(&arcface(file.path()), &image, &face)
            .unwrap()
            .0
    };
    let waves = |x: f32, y: f32| {
        [x / 9.0, y / 7.0, (x - y) / 11.0].map(|n| (128.0 + 120.0 * n.sin()) as u8)
    };
    let upright = || painted(112, 112, |x, y| waves(x as f32, y as f32));
    let turned = || {
        painted(300, 300, |x, y| {
            waves((y as f32 - 20.0) / 2.0, (270.0 - x as f32) / 2.0)
        })
    };
    let landmarks = FRONTAL
        .landmarks
        .map(|[x, y]| [270.0 - 2.0 * y, 20.0 + 2.0 * x]);

    let expected = embed(upright(), FRONTAL);

    assert!((dot(&expected, &expected) - 1.0).abs() < 1e-5);
    assert!(
        dot(
            &expected,
            &embed(
                turned(),
                Face {
                    landmarks,
                    ..FRONTAL
                }
            )
        ) > 0.999
    );
    assert!(dot(&expected, &embed(turned(), FRONTAL)) < 0.95);
}

#[test]
fn a_model_may_take_its_channels_last() {
    let embed = |shape, order: &'static [i64]| {
        let mut m = Onnx::new(shape);
        let x = m.op("Transpose", &["x"], &[("perm", Ints(order))]);
        let file = small_embedder(m, &x).save();
        internals::embed(&arcface(file.path()), &noise(112, 112), &FRONTAL)
            .unwrap()
            .0
    };

    let first = embed([1, 3, 32, 32], &[0, 1, 2, 3]);
    let last = embed([1, 32, 32, 3], &[0, 3, 1, 2]);

    assert!(distance(&first, &last) < 1e-5);
}

#[test]
fn the_fingerprint_follows_the_contents_and_each_setting_but_not_the_path() {
    let model = || small_embedder(Onnx::new([0, 3, 32, 32]), "x");
    let (file, copy, other) = (model().save(), model().save(), {
        let mut m = model();
        m.opset = 14;
        m.save()
    });
    let fingerprint = |spec| {
        internals::embed(&spec, &noise(112, 112), &FRONTAL)
            .unwrap()
            .1
    };
    let spec = || arcface(file.path());

    assert_eq!(fingerprint(spec()), fingerprint(arcface(copy.path())));
    for changed in [
        arcface(other.path()),
        EmbedderSpec {
            alignment: Alignment::Intel,
            ..spec()
        },
        EmbedderSpec {
            channels: Channels::Bgr,
            ..spec()
        },
        EmbedderSpec {
            mean: 128.0,
            ..spec()
        },
        EmbedderSpec {
            std: 127.5,
            ..spec()
        },
    ] {
        assert_ne!(fingerprint(changed), fingerprint(spec()));
    }
}
