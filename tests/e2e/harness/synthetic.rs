//! Tiny models, and drawings that they tell apart, for tests that need some face to be recognised.
//!
//! A "face" is a coloured square on grey. The detector finds the colour, and the embedder reads its
//! hue. The node loads them as an operator's own, and all else that it does with a face is real.

#[expect(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../models/tests/engine/onnx_file.rs"]
mod onnx_file;

use std::f32::consts::TAU;

use bytes::Bytes;
use models::Image;

use self::onnx_file::Attribute::Ints;
use self::onnx_file::Onnx;

/// The red, green and blue of a hue, in radians. They add up to zero, so grey has none of any hue.
fn chroma(hue: f32) -> [f32; 3] {
    [0.0, 1.0, 2.0].map(|channel| (hue - channel * TAU / 3.0).cos())
}

/// A JPEG whose square has this hue, in degrees. Its grain passes the checks of focus and contrast.
pub fn face(hue: u16) -> Bytes {
    const SIDE: usize = 256;
    const SQUARE: std::ops::Range<usize> = 60..196;
    let colour = chroma(f32::from(hue).to_radians());
    let pixel = |index: usize| {
        let (x, y) = (index % SIDE, index / SIDE);
        if !SQUARE.contains(&x) || !SQUARE.contains(&y) {
            return [128; 3];
        }
        let level = fastrand::Rng::with_seed((y / 4 * SIDE + x / 4) as u64).u8(80..176);
        colour.map(|share| (f32::from(level) + 50.0 * share) as u8)
    };
    let rgb = (0..SIDE * SIDE).flat_map(pixel).collect();
    let image = Image::from_rgb(SIDE as u32, SIDE as u32, rgb).unwrap();
    image.encode_jpeg(90).unwrap().into()
}

/// A 1×1 convolution, with a row of weights for each bias.
fn linear(model: &mut Onnx, input: &str, weights: &[f32], bias: &[f32]) -> String {
    let [outputs, inputs] = [bias.len(), weights.len() / bias.len()].map(|it| it as i64);
    let weights = model.floats(&[outputs, inputs, 1, 1], weights);
    let bias = model.floats(&[outputs], bias);
    model.op("Conv", &[input, &weights, &bias], &[])
}

/// It has YuNet's outputs, and reports a face of 128 pixels wherever 96 by 96 are all coloured.
pub fn detector() -> Vec<u8> {
    let mut model = Onnx::new([1, 3, 0, 0]);
    let between_channels = [1.0, -1.0, 0.0, 0.0, 1.0, -1.0, -1.0, 0.0, 1.0];
    let differences = linear(&mut model, "x", &between_channels, &[0.0; 3]);
    let differences = model.op("Relu", &[&differences], &[]);
    let saturation = linear(&mut model, &differences, &[0.5; 3], &[-15.0]);
    let is_coloured = model.op("Sigmoid", &[&saturation], &[]);

    let grids: [&'static [i64]; 3] = [&[8, 8], &[16, 16], &[32, 32]];
    for cell in grids {
        let window = [("kernel_shape", Ints(cell)), ("strides", Ints(cell))];
        let cover = model.op("AveragePool", &[&is_coloured], &window);
        // Only the coarsest grid reports. Its score passes 1 when all nine cells are covered.
        let weights = model.floats(&[1, 1, 3, 3], &[if cell[0] == 32 { 5.0 } else { 0.0 }; 9]);
        let bias = model.floats(&[1], &[-43.5]);
        let score = model.op(
            "Conv",
            &[&cover, &weights, &bias],
            &[("pads", Ints(&[1; 4]))],
        );
        model.output(&format!("cls_{}", cell[0]), &score);
        // In cells: the centre and the logarithm of each side; the eyes, the nose and the mouth.
        for (head, values) in [
            ("obj", &[1.0][..]),
            ("bbox", &[0.5, 0.5, 4f32.ln(), 4f32.ln()]),
            ("kps", &[-0.2, 0.0, 1.2, 0.0, 0.5, 0.8, -0.1, 1.6, 1.1, 1.6]),
        ] {
            let constant = linear(&mut model, &cover, &vec![0.0; values.len()], values);
            let by_cell = model.op("Transpose", &[&constant], &[("perm", Ints(&[0, 2, 3, 1]))]);
            model.output(&format!("{head}_{}", cell[0]), &by_cell);
        }
    }
    model.bytes()
}

/// Two faces score about the cosine of the angle between their hues. Each seed gives another model.
pub fn embedder(seed: u64) -> Vec<u8> {
    const WIDTH: usize = 512;
    let (mut model, mut rng) = (Onnx::new([1, 3, 112, 112]), fastrand::Rng::with_seed(seed));
    let colour = model.op("GlobalAveragePool", &["x"], &[]);
    let weights = Vec::from_iter((0..WIDTH).flat_map(|_| chroma(rng.f32() * TAU)));
    let embedding = linear(&mut model, &colour, &weights, &[0.0; WIDTH]);
    model.output("embedding", &embedding);
    model.bytes()
}
