//! Every kernel against Burn's stock op, on seeded random shapes, for each instruction set that
//! this processor has and for portable stand-ins of the others.

use burn::backend::Dispatch;
use burn::backend::ops::FloatTensorOps;
use fastrand::Rng;

use super::isa::Isa;
use super::rounding::{BLOCK, QuantisedWeights};
use super::{Fused, Kernels};
use crate::graph::{Activation, Array, ChannelRange, Conv, Op, Window};
use crate::runtime::{BurnOp, Tensor, download, upload};

/// Ops to run one after the other, the first one's input, and the last one's further inputs.
struct Case {
    ops: Vec<Op>,
    input: [usize; 4],
    more: Vec<Vec<usize>>,
}

fn numbers(rng: &mut Rng, count: usize, scale: f32) -> Vec<f32> {
    (0..count)
        .map(|_| (rng.f32() * 2.0 - 1.0) * scale)
        .collect()
}

/// Mostly few, and rarely a whole number of vectors; sometimes wider than any tile.
fn channels(rng: &mut Rng) -> usize {
    match rng.u8(..8) {
        0 => 128,
        1 | 2 => rng.usize(1..100),
        3 => 16 * rng.usize(1..5),
        _ => rng.usize(1..20),
    }
}

fn map(rng: &mut Rng, channels: usize, side: usize) -> [usize; 4] {
    [1, channels, rng.usize(1..=side), rng.usize(1..=side)]
}

fn any_window(rng: &mut Rng) -> Window {
    Window {
        size: [(); 2].map(|()| rng.usize(1..6)),
        stride: [(); 2].map(|()| rng.usize(1..4)),
        dilation: [1; 2],
        padding: [(); 2].map(|()| (rng.usize(..4), rng.usize(..4))),
    }
}

fn three_by_three(rng: &mut Rng) -> Window {
    Window {
        padding: [(); 2].map(|()| (rng.usize(..2), rng.usize(..2))),
        ..Window::square(3, rng.usize(1..3), 0)
    }
}

fn conv(rng: &mut Rng, window: Window, groups: usize, [inputs, outputs]: [usize; 2]) -> Op {
    let fan_in = inputs / groups * window.size[0] * window.size[1];
    let weights = numbers(rng, outputs * fan_in, 2.0 / (fan_in as f32).sqrt());
    Op::Conv(Conv {
        bias: numbers(rng, outputs, 1.0),
        activation: match rng.u8(..4) {
            0 => Activation::None,
            1 => Activation::Relu,
            2 => Activation::Leaky(numbers(rng, outputs, 1.5)),
            _ => Activation::Clip(-0.5, 0.75),
        },
        ..Conv::new(window, groups, [outputs, inputs / groups], weights)
    })
}

/// The same values, in one of the memory layouts that a kernel may receive.
fn random_layout(array: &Array, rng: &mut Rng, kernels: Kernels) -> Tensor {
    let planar = upload(&array.shape, array.values.clone());
    match rng.u8(..3) {
        0 => planar,
        1 => {
            let pixels = download(Dispatch::float_permute(planar, &[0, 2, 3, 1])).unwrap();
            Dispatch::float_permute(upload(&pixels.shape, pixels.values), &[0, 3, 1, 2])
        }
        _ => {
            let copy = Fused::new(&Op::Upsample([1; 2]), kernels).unwrap();
            copy.run(vec![planar]).unwrap()
        }
    }
}

/// Checks `count` cases that have valid shapes, half of those that can take one with a residual.
fn agrees_with_stock(count: usize, make: impl Fn(&mut Rng) -> Case) {
    let valid = (0..).filter_map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let case = make(&mut rng);
        let mut shape = case.input.to_vec();
        for op in &case.ops {
            let shapes = [&shape].into_iter().chain(&case.more);
            let shapes: Vec<_> = shapes.map(Vec::as_slice).collect();
            shape = op.output_shape(&shapes).ok()?;
        }
        Some((seed, rng, case, shape))
    });
    for (
        seed,
        mut rng,
        Case {
            ops,
            input,
            mut more,
        },
        shape,
    ) in valid.take(count)
    {
        let (last, earlier) = ops.split_last().unwrap();
        if matches!(last, Op::Conv(_) | Op::Gate | Op::Upsample(_)) && rng.bool() {
            more.push(shape.clone());
        }
        let array = |shape: Vec<usize>| Array {
            values: numbers(&mut rng, shape.iter().product(), 1.0),
            shape,
        };
        let arrays: Vec<_> = [input.to_vec()]
            .into_iter()
            .chain(more)
            .map(array)
            .collect();

        let mut inputs: Vec<_> = arrays
            .iter()
            .map(|a| upload(&a.shape, a.values.clone()))
            .collect();
        for op in earlier {
            inputs[0] = BurnOp::new(op).run(vec![inputs[0].clone()]).unwrap();
        }
        let expected = download(BurnOp::new(last).run(inputs).unwrap()).unwrap();
        assert_eq!(expected.shape, shape);

        for kernels in Isa::under_test().into_iter().map(Kernels::from_isa) {
            let context = format!("seed {seed}, input {input:?}, on {}", kernels.name());
            let mut fused = Fused::new(&ops[0], kernels).unwrap();
            assert!(ops[1..].iter().all(|op| fused.extend(op)));
            let inputs: Vec<_> = arrays
                .iter()
                .map(|a| random_layout(a, &mut rng, kernels))
                .collect();
            let still_read = rng.bool().then(|| inputs[0].clone());

            let found = download(fused.run(inputs).unwrap()).unwrap();

            assert_eq!(found.shape, shape, "{context}");
            for (found, expected) in found.values.iter().zip(&expected.values) {
                let close = (found - expected).abs() <= 1e-4 * expected.abs().max(1.0);
                assert!(close, "{context}: {found}, not {expected}");
            }
            if let Some(input) = still_read {
                assert!(
                    download(input).unwrap() == arrays[0],
                    "{context}: input changed"
                );
            }
        }
    }
}

fn single(op: Op, input: [usize; 4]) -> Case {
    Case {
        ops: vec![op],
        input,
        more: Vec::new(),
    }
}

#[test]
fn pointwise_convolution() {
    agrees_with_stock(150, |rng| {
        let channels = [channels(rng), channels(rng)];
        single(
            conv(rng, Window::PIXEL, 1, channels),
            map(rng, channels[0], 13),
        )
    });
}

#[test]
fn dense_convolution() {
    agrees_with_stock(150, |rng| {
        let (window, channels) = (any_window(rng), [rng.usize(1..20), channels(rng)]);
        single(conv(rng, window, 1, channels), map(rng, channels[0], 13))
    });
}

#[test]
fn three_channel_stem() {
    agrees_with_stock(60, |rng| {
        let (window, outputs) = (three_by_three(rng), channels(rng));
        single(conv(rng, window, 1, [3, outputs]), map(rng, 3, 33))
    });
}

#[test]
fn depthwise_three_by_three() {
    agrees_with_stock(250, |rng| {
        let (window, channels) = (three_by_three(rng), channels(rng));
        single(
            conv(rng, window, channels, [channels; 2]),
            map(rng, channels, 22),
        )
    });
}

#[test]
fn depthwise_of_any_window() {
    agrees_with_stock(100, |rng| {
        let (window, channels) = (any_window(rng), channels(rng));
        single(
            conv(rng, window, channels, [channels; 2]),
            map(rng, channels, 11),
        )
    });
}

#[test]
fn max_pool() {
    agrees_with_stock(120, |rng| {
        let window = [
            any_window(rng),
            three_by_three(rng),
            Window::square(2, 2, 0),
        ];
        let channels = channels(rng);
        single(Op::MaxPool(window[rng.usize(..3)]), map(rng, channels, 15))
    });
}

#[test]
fn global_mean() {
    agrees_with_stock(60, |rng| {
        let channels = channels(rng);
        single(Op::GlobalMean, map(rng, channels, 12))
    });
}

#[test]
fn gate() {
    agrees_with_stock(80, |rng| {
        let channels = channels(rng);
        Case {
            more: vec![vec![1, channels, 1, 1]],
            ..single(Op::Gate, map(rng, channels, 7))
        }
    });
}

#[test]
fn upsample() {
    agrees_with_stock(60, |rng| {
        let (zoom, channels) = ([rng.usize(1..4), rng.usize(1..4)], channels(rng));
        single(Op::Upsample(zoom), map(rng, channels, 7))
    });
}

/// The maps are tall, so that the rings between the layers wrap many times.
#[test]
fn chains_of_layers() {
    agrees_with_stock(120, |rng| {
        let input = [1, rng.usize(1..12), rng.usize(20..90), rng.usize(1..70)];
        let mut width = input[1];
        let layers = rng.usize(2..6);
        let mut layer = |_| {
            let window = if rng.u8(..4) == 0 {
                any_window(rng)
            } else {
                three_by_three(rng)
            };
            let inputs = width;
            match rng.u8(..7) {
                0 => Op::MaxPool(if rng.bool() {
                    window
                } else {
                    Window::square(2, 2, 0)
                }),
                1 | 2 => conv(rng, window, width, [width; 2]),
                3 => {
                    width = rng.usize(1..12);
                    conv(rng, window, 1, [inputs, width])
                }
                _ => {
                    width = if rng.u8(..12) == 0 {
                        128
                    } else {
                        rng.usize(1..20)
                    };
                    conv(rng, Window::PIXEL, 1, [inputs, width])
                }
            }
        };
        Case {
            ops: (0..layers).map(&mut layer).collect(),
            input,
            more: Vec::new(),
        }
    });
}

fn with_int8() -> impl Iterator<Item = Kernels> {
    let isas = Isa::under_test().into_iter();
    (isas.filter(|isa| isa.int8.is_some())).map(Kernels::from_isa)
}

/// A calibrated convolution whose weights lose nothing to even rounding. They are all at their
/// limits if `extreme`, where a product that saturates would show.
fn exact_in_int8(
    rng: &mut Rng,
    size: [usize; 2],
    [inputs, outputs]: [usize; 2],
    extreme: bool,
) -> Conv {
    let window = Window {
        size,
        ..Window::PIXEL
    };
    let taps = size[0] * size[1];
    let Op::Conv(mut conv) = conv(rng, window, 1, [inputs, outputs]) else {
        unreachable!();
    };
    let range = |_| {
        let step = 0.5f32.powi(rng.i32(4..9));
        let low = -f32::from(rng.u8(..)) * step;
        ChannelRange {
            low,
            mean: low + rng.f32() * 255.0 * step,
            high: low + 255.0 * step,
        }
    };
    let ranges: Vec<_> = (0..inputs).map(range).collect();
    for row in conv.weights.chunks_mut(inputs * taps) {
        let (scale, largest) = ((rng.f32() + 0.1) * 1e-5, rng.usize(..inputs));
        let limit = if rng.bool() { 127 } else { -127 };
        for (i, weight) in row.iter_mut().enumerate() {
            let code = match extreme || i == largest {
                true => limit,
                false => rng.i8(-127..),
            };
            *weight = f32::from(code) * scale * ranges[i / taps].codes_per_unit();
        }
    }
    conv.input_ranges = Some(ranges);
    conv
}

/// With the weights that rounding in blocks leaves, and a bias that makes up for it.
fn rounded_in_blocks(mut conv: Conv) -> Conv {
    let taps = conv.window.size[0] * conv.window.size[1];
    let ranges = conv.input_ranges.clone().unwrap();
    let pitch = conv.inputs.next_multiple_of(BLOCK);
    let place = |i: usize| i % taps * pitch + i / taps;
    for (row, bias) in conv
        .weights
        .chunks_mut(conv.inputs * taps)
        .zip(&mut conv.bias)
    {
        let mut per_code = vec![0.0; taps * pitch];
        for (i, weight) in row.iter().enumerate() {
            per_code[place(i)] = weight / ranges[i / taps].codes_per_unit();
        }
        let QuantisedWeights { scale, units, .. } = QuantisedWeights::new(&per_code, true);
        for (i, weight) in row.iter_mut().enumerate() {
            let range = &ranges[i / taps];
            let rounded = units[place(i)] as f32 * scale * range.codes_per_unit();
            *bias += (std::mem::replace(weight, rounded) - rounded) * range.mean;
        }
    }
    conv
}

#[test]
fn int8_convolves_the_nearest_code_to_each_input() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let (channels, extreme) = ([channels(rng), channels(rng)], seed % 5 == 0);
        let is_whole = seed % 3 == 0;
        let [_, _, height, width] = map(rng, 1, if is_whole { 5 } else { 13 });
        let [window, result] = match is_whole {
            true => [[height, width], [1, 1]],
            false => [[1, 1], [height, width]],
        };
        let conv = exact_in_int8(rng, window, channels, extreme);
        let (mut given, mut nearest) = (Vec::new(), Vec::new());
        for range in conv.input_ranges.iter().flatten() {
            let value = |code: f32| range.low + code / range.codes_per_unit();
            for _ in 0..height * width {
                let code = match rng.u8(..20) {
                    _ if extreme => 255.0,
                    0 => rng.i32(-100_000..100_000) as f32,
                    _ => rng.i32(-20..275) as f32,
                };
                given.push(value(code + rng.f32() * 0.9 - 0.45));
                nearest.push(value(code.clamp(0.0, 255.0)));
            }
        }
        let shapes = [
            [1, channels[0], height, width],
            [1, channels[1], result[0], result[1]],
        ]
        .map(Vec::from);
        let residual = numbers(rng, shapes[1].iter().product(), 1.0);
        let residual = rng.bool().then(|| upload(&shapes[1], residual));
        let run = |x: Tensor| [x].into_iter().chain(residual.clone()).collect();
        let [even, in_blocks] = [conv.clone(), rounded_in_blocks(conv.clone())].map(|conv| {
            let inputs = run(upload(&shapes[0], nearest.clone()));
            download(BurnOp::new(&Op::Conv(conv)).run(inputs).unwrap()).unwrap()
        });
        let op = Op::Conv(conv);
        let given = Array::new(shapes[0].clone(), given).unwrap();

        for kernels in with_int8() {
            let fused = Fused::new(&op, kernels).unwrap();
            let found = fused.run(run(random_layout(&given, rng, kernels)));

            let found = download(found.unwrap()).unwrap();
            let is_in_blocks = kernels.isa().unwrap().int8.unwrap().in_blocks;
            let expected = if is_in_blocks { &in_blocks } else { &even };
            assert_eq!(found.shape, expected.shape);
            for (found, expected) in found.values.iter().zip(&expected.values) {
                let close = (found - expected).abs() <= 2e-4 * expected.abs().max(1.0);
                let name = kernels.name();
                assert!(close, "seed {seed}, on {name}: {found}, not {expected}");
            }
        }
    }
}

#[test]
fn int8_layers_in_a_chain_give_what_they_give_one_by_one() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let [narrow, wide] = [rng.usize(1..20), channels(rng)];
        let shape = [1, narrow, rng.usize(20..50), rng.usize(3..30)];
        let window = three_by_three(rng);
        let ops = [
            Op::Conv(exact_in_int8(rng, [1, 1], [narrow, wide], false)),
            conv(rng, window, wide, [wide; 2]),
            Op::Conv(exact_in_int8(rng, [1, 1], [wide, narrow], false)),
        ];
        let input = upload(&shape, numbers(rng, shape.iter().product(), 1.0));

        for kernels in with_int8() {
            let mut chain = Fused::new(&ops[0], kernels).unwrap();
            assert!(ops[1..].iter().all(|op| chain.extend(op)));
            let alone = |x, op| Fused::new(op, kernels).unwrap().run(vec![x]).unwrap();

            let found = download(chain.run(vec![input.clone()]).unwrap()).unwrap();

            let expected = download(ops.iter().fold(input.clone(), alone)).unwrap();
            assert!(found == expected, "seed {seed}, on {}", kernels.name());
        }
    }
}
