//! Checks that folding, fusing and planning do not change a network's results: seeded random graphs
//! run optimised, and again one node at a time on Burn's ops.

use std::path::Path;

use fastrand::Rng;

use super::batch::BatchRunner;
use super::input::Preprocessor;
use super::{CPU, Network, PixelFormat, evaluate};
use crate::error::Fault;
use crate::graph::{Activation, Array, Binary, Conv, Graph, Op, Unary, Value, Window};
use crate::kernels::Kernels;
use crate::{Channels, Image};

struct RandomGraphBuilder {
    rng: Rng,
    graph: Graph,
    /// The maps so far; the last is the one to build on.
    maps: Vec<Value>,
}

impl RandomGraphBuilder {
    fn numbers(&mut self, count: usize, scale: f32) -> Vec<f32> {
        // Away from zero, since some become divisors.
        let mut number = || (self.rng.f32() + 0.5) * if self.rng.bool() { scale } else { -scale };
        (0..count).map(|_| number()).collect()
    }

    fn conv(&mut self, window: Window, groups: usize, [inputs, outputs]: [usize; 2]) -> Conv {
        let fan_in = inputs / groups * window.size[0] * window.size[1];
        let weights = self.numbers(outputs * fan_in, (fan_in as f32).powf(-0.5));
        Conv {
            bias: self.numbers(outputs, 0.5),
            ..Conv::new(window, groups, [outputs, inputs / groups], weights)
        }
    }

    /// Arithmetic with a constant that is one number, or varies along one axis.
    fn with_constant(&mut self, x: Value) -> Result<Value, Fault> {
        let mut shape = self.graph.shape(x).to_vec();
        let varying = [0, 1, 1, shape.len() - 1][self.rng.usize(..4)];
        for (axis, dim) in shape.iter_mut().enumerate() {
            *dim = if axis == varying { *dim } else { 1 };
        }
        shape.drain(..self.rng.usize(..=varying));
        let values = self.numbers(shape.iter().product(), 1.0);
        let k = self
            .graph
            .push(Op::Constant(Array::new(shape, values)?), &[])?;
        let op = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div][self.rng.usize(..4)];
        let swapped = op != Binary::Div && self.rng.bool();
        self.graph
            .push(Op::Binary(op), &if swapped { [k, x] } else { [x, k] })
    }

    fn add_random_node(&mut self) -> Result<Value, Fault> {
        let x = self.maps[self.maps.len() - 1];
        let shape = self.graph.shape(x).to_vec();
        let (channels, outputs) = (shape[1], [3, 6, 8, 18][self.rng.usize(..4)]);
        let window = Window::square(
            3,
            1 + usize::from(self.rng.u8(..5) == 0),
            self.rng.usize(..2),
        );
        let alike = self.maps.iter().filter(|&&m| self.graph.shape(m) == shape);
        let other = self.rng.choice(alike.copied().collect::<Vec<_>>()).unwrap();
        let op = match self.rng.u8(..24) {
            0..=2 => return self.with_constant(x),
            3..=6 => {
                let operands = if self.rng.bool() {
                    [x, other]
                } else {
                    [other, x]
                };
                return self.graph.push(Op::Binary(Binary::Add), &operands);
            }
            7 => {
                let mean = self.graph.push(Op::GlobalMean, &[x])?;
                let gate = self.graph.push(Op::Unary(Unary::Sigmoid), &[mean])?;
                return self.graph.push(Op::Binary(Binary::Mul), &[gate, x]);
            }
            8 => return self.graph.push(Op::Concat { axis: 1 }, &[x, other]),
            9 => Op::Conv(self.conv(Window::PIXEL, 1, [channels, outputs])),
            10 | 11 => Op::Conv(self.conv(Window::PIXEL, 1, [channels; 2])),
            12 => Op::Conv(self.conv(window, 1, [channels, outputs])),
            13 => Op::Conv(self.conv(window, channels, [channels; 2])),
            14 if channels % 3 == 0 => Op::Conv(self.conv(window, 3, [channels, 6])),
            14 | 15 => Op::Activate(Activation::Relu),
            16 => Op::Activate(Activation::Leaky(self.numbers(channels, 0.5))),
            17 => Op::Activate(Activation::Clip(-1.0, 1.5)),
            18 => Op::Pad(vec![(0, 0), (0, 0), (0, 1), (2, 1)]),
            19 => Op::MaxPool(window),
            21 => Op::AveragePool {
                window,
                count_padding: self.rng.bool(),
            },
            22 => Op::Unary(Unary::Tanh),
            20 if shape[2] < 12 => Op::Upsample([2, 2]),
            _ => Op::Slice {
                axis: 1,
                start: 1,
                end: channels,
            },
        };
        self.graph.push(op, &[x])
    }

    /// An embedder's last layers.
    fn head(&mut self, map: Value) -> Result<Value, Fault> {
        let x = self.graph.reshape(map, vec![Some(1), None])?;
        let x = self.with_constant(x)?;
        let linear = self.conv(Window::PIXEL, 1, [self.graph.shape(x)[1], 10]);
        let x = self.graph.linear(x, linear)?;
        self.with_constant(x)
    }
}

fn random_graph(seed: u64, size: [usize; 2]) -> Graph {
    let mut builder = RandomGraphBuilder {
        rng: Rng::with_seed(seed),
        graph: Graph::new(size).unwrap(),
        maps: vec![Graph::INPUT],
    };
    while builder.maps.len() < 10 {
        // An op that does not fit the map is refused, and another is drawn.
        let grown = builder.add_random_node();
        builder.maps.extend(grown.ok());
    }
    let (last, any) = (builder.maps[9], builder.maps[builder.rng.usize(..10)]);
    let head = builder.head(last).unwrap();
    builder.graph.outputs = vec![("head".into(), head), ("map".into(), any)];
    builder.graph
}

fn run_unoptimised(graph: &Graph, image: &Image, format: PixelFormat) -> Vec<Array> {
    let order = match format.channels {
        Channels::Rgb => [0, 1, 2],
        Channels::Bgr => [2, 1, 0],
    };
    let planes = order.map(|c| image.rgb().iter().skip(c).step_by(3));
    let numbers = planes.into_iter().flatten();
    let numbers = numbers.map(|&byte| (f32::from(byte) - format.mean) / format.std);
    let input = Array::new(graph.shape(Graph::INPUT).to_vec(), numbers.collect());
    let mut values = vec![input.unwrap()];
    for node in &graph.nodes()[1..] {
        let inputs: Vec<_> = node.inputs.iter().map(|&input| &values[input]).collect();
        values.push(evaluate(&node.op, &inputs).unwrap());
    }
    let outputs = graph.outputs.iter();
    outputs.map(|&(_, value)| values[value].clone()).collect()
}

fn picture(size: [usize; 2]) -> Image {
    Image::from_fn(size, |x, y| {
        [x * 37 + y, y * 91 + x, x * y * 13].map(|n| n as u8)
    })
}

fn check(graph: &Graph, image: &Image, format: PixelFormat, seed: u64) {
    let expected = run_unoptimised(graph, image, format);

    for kernels in Kernels::available() {
        let network = Network::new(Path::new("random"), graph.clone(), format, kernels);
        let found = network.unwrap().run(image, graph.input_size()).unwrap();

        assert_close(
            &found,
            &expected,
            &format!("seed {seed}, {}", kernels.name()),
        );
    }
}

fn assert_close(found: &[Array], expected: &[Array], context: &str) {
    assert_eq!(found.len(), expected.len(), "{context}");
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.shape, expected.shape, "{context}");
        let scale = expected.values.iter().fold(1.0, |max, n| n.abs().max(max));
        for (found, expected) in found.values.iter().zip(&expected.values) {
            let close = (found - expected).abs() < 1e-4 * scale;
            assert!(close, "{context}: {found}, not {expected}");
        }
    }
}

#[test]
fn an_optimised_network_computes_what_its_graph_says() {
    let size = [11, 14];
    let image = picture(size);
    for seed in 0..400 {
        let graph = random_graph(seed, size);
        let format = PixelFormat {
            channels: [Channels::Rgb, Channels::Bgr][seed as usize % 2],
            mean: 120.0,
            std: 70.0,
        };
        check(&graph, &image, format, seed);
    }
}

#[test]
fn a_residual_block_becomes_its_two_convolutions() {
    let mut graph = Graph::new([8, 8]).unwrap();
    let conv = || Op::Conv(Conv::new(Window::square(3, 1, 1), 1, [3, 3], vec![0.1; 81]));
    let norm = || Op::Conv(Conv::affine(vec![2.0; 3], vec![1.0; 3]));
    let relu = || Op::Activate(Activation::Relu);
    let mut x = Graph::INPUT;
    for op in [conv(), norm(), relu(), conv(), norm()] {
        x = graph.push(op, &[x]).unwrap();
    }
    x = graph
        .push(Op::Binary(Binary::Add), &[x, Graph::INPUT])
        .unwrap();
    x = graph.push(relu(), &[x]).unwrap();
    graph.outputs.push(("y".into(), x));

    let graph = graph.optimised().unwrap();

    let inputs: Vec<_> = graph.nodes().iter().map(|node| &node.inputs[..]).collect();
    assert_eq!(inputs, [&[][..], &[0], &[1, 0]]);
}

#[test]
fn heads_with_one_input_and_one_window_are_joined() {
    let mut builder = RandomGraphBuilder {
        rng: Rng::with_seed(1),
        graph: Graph::new([9, 7]).unwrap(),
        maps: Vec::new(),
    };
    for (channels, stride) in [(1, 1), (4, 1), (2, 2), (10, 1), (5, 1)] {
        let first = builder.conv(Window::PIXEL, 1, [3, channels]);
        let second = builder.conv(Window::square(3, stride, 1), channels, [channels; 2]);
        let mut x = Graph::INPUT;
        for op in [Op::Conv(first), Op::Conv(second), Op::Unary(Unary::Abs)] {
            x = builder.graph.push(op, &[x]).unwrap();
        }
        builder.graph.outputs.push((channels.to_string(), x));
    }

    check(&builder.graph, &picture([9, 7]), PixelFormat::RAW_BGR, 1);

    let graph = builder.graph.optimised().unwrap();
    let convs = (graph.nodes().iter()).filter(|node| matches!(node.op, Op::Conv(_)));
    let channels: Vec<_> = convs.map(|node| node.shape[1]).collect();
    assert_eq!(channels, [20, 20, 2, 2]);
}

#[test]
fn each_picture_in_a_batch_gets_its_own_results() {
    let (size, format) = ([11, 14], PixelFormat::RAW_BGR);
    let pictures = [
        picture(size),
        Image::from_fn(size, |x, y| [y as u8, 9, x as u8]),
        Image::from_fn(size, |_, _| [200; 3]),
    ];
    // A GPU takes long to compile a graph's shaders.
    let gpu = super::gpu().ok().map(|gpu| (gpu, 6));
    for (device, graphs) in [(CPU, 100)].into_iter().chain(gpu) {
        for seed in 0..graphs {
            let plain = random_graph(seed, size);
            let mut graph = plain.clone().optimised().unwrap();
            let input = Preprocessor::for_graph(&mut graph, format);
            let batches = BatchRunner::new(&graph, device.clone());
            assert!(batches.can_batch(), "seed {seed}");
            let pixels = pictures.iter().map(|image| input.pixels(image, size));

            let found = batches.run_batch(pixels.collect()).unwrap();

            assert_eq!(found.len(), pictures.len());
            for (found, image) in found.iter().zip(&pictures) {
                let context = format!("seed {seed}, {device:?}");
                assert_close(found, &run_unoptimised(&plain, image, format), &context);
            }
        }
    }
}

#[test]
fn a_graph_that_works_along_the_first_axis_takes_no_batches() {
    for op in [
        Op::Softmax { axis: 0 },
        Op::Sum { axis: 0 },
        Op::Transpose(vec![1, 0, 2, 3]),
        Op::Reshape(vec![Some(3), None]),
    ] {
        let mut graph = Graph::new([4, 4]).unwrap();
        let y = graph.push(op, &[Graph::INPUT]).unwrap();
        graph.outputs.push(("y".into(), y));

        assert!(!BatchRunner::new(&graph, CPU).can_batch());
    }
}
