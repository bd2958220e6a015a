//! What each ONNX op means, on numbers small enough to check by hand.

use models::Image;
use models::internals::{Kernels, Network};

use crate::onnx_file::Attribute::{self, Float, Int, Ints, Text};
use crate::onnx_file::Onnx;
use crate::support::distance;

/// Runs what `build` makes of a 2×2 picture whose three planes hold 1 to 12 in order.
#[track_caller]
fn check(shape: &[usize], expected: &[f32], build: impl FnOnce(&mut Onnx) -> String) {
    let mut onnx = Onnx::new([0, 3, 2, 2]);
    let value = build(&mut onnx);
    onnx.output("y", &value);
    let file = onnx.save();
    let image = Image::from_rgb(2, 2, vec![9, 5, 1, 10, 6, 2, 11, 7, 3, 12, 8, 4]).unwrap();
    for kernels in Kernels::available() {
        let network = Network::open(file.path(), [2, 2], kernels).unwrap();
        let found = network.run(&image, [2, 2]).unwrap().remove(0);
        assert_eq!(found.shape, shape);
        assert!(distance(&found.values, expected) < 1e-4, "{found:?}");
    }
}

/// The first plane, `[[1, 2], [3, 4]]`.
fn plane(m: &mut Onnx) -> String {
    let [start, end, axis] = [0, 1, 1].map(|n| m.ints(&[n]));
    m.op("Slice", &["x", &start, &end, &axis], &[])
}

/// The vector `[[-4, -1, 2, 5]]`.
fn vector(m: &mut Onnx) -> String {
    let [three, seven] = [3.0, 7.0].map(|n| m.floats(&[], &[n]));
    let x = plane(m);
    let x = m.op("Flatten", &[&x], &[]);
    let x = m.op("Mul", &[&three, &x], &[]);
    m.op("Sub", &[&x, &seven], &[])
}

type Constant<'a> = (&'a [i64], &'a [f32]);

/// An op of `first` and of some constants. One with no numbers is left out.
fn op<'a>(
    name: &'a str,
    first: fn(&mut Onnx) -> String,
    constants: &'a [Constant],
    attributes: &'a [(&str, Attribute)],
) -> impl FnOnce(&mut Onnx) -> String {
    move |m| {
        let mut inputs = vec![first(m)];
        inputs.extend(
            constants
                .iter()
                .map(|(shape, values)| m.floats(shape, values)),
        );
        m.op(
            name,
            &inputs.iter().map(String::as_str).collect::<Vec<_>>(),
            attributes,
        )
    }
}

fn picture(_: &mut Onnx) -> String {
    "x".into()
}

#[test]
fn activations_and_arithmetic() {
    let gives = |expected: [f32; 4], name, constants, attributes| {
        check(&[1, 4], &expected, op(name, vector, constants, attributes));
    };
    let x: [f32; 4] = [-4.0, -1.0, 2.0, 5.0];
    gives([0.0, 0.0, 2.0, 5.0], "Relu", &[], &[]);
    gives(
        [-2.0, -0.5, 2.0, 5.0],
        "LeakyRelu",
        &[],
        &[("alpha", Float(0.5))],
    );
    gives(
        [-4.0, -2.0, 2.0, 5.0],
        "PRelu",
        &[(&[4], &[1.0, 2.0, 3.0, 4.0])],
        &[],
    );
    gives(
        [-4.0, -1.0, 2.0, 3.0],
        "Clip",
        &[(&[0], &[]), (&[], &[3.0])],
        &[],
    );
    gives(
        [0.0, 0.0, 2.0, 3.0],
        "Clip",
        &[],
        &[("min", Float(0.0)), ("max", Float(3.0))],
    );
    gives([0.0, 0.3, 0.9, 1.0], "HardSigmoid", &[], &[]);
    gives([0.0, -1.0 / 3.0, 5.0 / 3.0, 5.0], "HardSwish", &[], &[]);
    gives(x.map(|x| 1.0 / (1.0 + (-x).exp())), "Sigmoid", &[], &[]);
    gives(x.map(f32::tanh), "Tanh", &[], &[]);
    gives(x.map(f32::exp), "Exp", &[], &[]);
    gives([-1.0, -0.8427, 0.99532, 1.0], "Erf", &[], &[]);
    gives(x.map(f32::abs), "Abs", &[], &[]);
    gives(x.map(|x| -x), "Neg", &[], &[]);
    gives([16.0, 1.0, 4.0, 25.0], "Pow", &[(&[], &[2.0])], &[]);
    gives([-2.0, -0.5, 1.0, 2.5], "Div", &[(&[1], &[2.0])], &[]);
    gives(
        [-1.0, 2.0, 5.0, 8.0],
        "Sum",
        &[(&[], &[1.0]), (&[], &[2.0])],
        &[],
    );
    gives(x.map(|x| x / 46f32.sqrt()), "LpNormalization", &[], &[]);
    gives(
        x.map(|n| n.exp() / x.map(f32::exp).iter().sum::<f32>()),
        "Softmax",
        &[],
        &[],
    );
    let norm: [Constant; 4] =
        [&[6.0; 4], &[1.0; 4], &[2.0; 4], &[8.0; 4]].map(|k| (&[4][..], &k[..]));
    gives(
        [-11.0, -5.0, 1.0, 7.0],
        "BatchNormalization",
        &norm,
        &[("epsilon", Float(1.0))],
    );
}

#[test]
fn products() {
    let weights = [1.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 3.0];
    let (tall, wide): (Constant, Constant) = ((&[4, 2], &weights), (&[2, 4], &weights));
    check(&[1, 2], &[0.0, 14.0], op("MatMul", vector, &[tall], &[]));
    let attributes = [
        ("transB", Int(1)),
        ("alpha", Float(2.0)),
        ("beta", Float(3.0)),
    ];
    check(
        &[1, 2],
        &[5.0, 20.0],
        op("Gemm", vector, &[wide, (&[2], &[1.0, 2.0])], &attributes),
    );
    let column: Constant = (&[2, 1], &[1.0, 10.0]);
    check(
        &[1, 1, 2, 1],
        &[21.0, 43.0],
        op("MatMul", plane, &[column], &[]),
    );
}

#[test]
fn convolutions() {
    let filter: [Constant; 2] = [(&[1, 1, 2, 2], &[1.0, 0.0, 0.0, 10.0]), (&[1], &[0.5])];
    let gives = |expected: [f32; 4], attributes| {
        check(
            &[1, 1, 2, 2],
            &expected,
            op("Conv", plane, &filter, attributes),
        );
    };
    gives([41.5, 2.5, 3.5, 4.5], &[("auto_pad", Text("SAME_UPPER"))]);
    gives(
        [10.5, 20.5, 30.5, 41.5],
        &[("auto_pad", Text("SAME_LOWER"))],
    );
    gives([30.5, 41.5, 0.5, 3.5], &[("pads", Ints(&[0, 1, 1, 0]))]);
    gives(
        [40.5, 0.5, 0.5, 1.5],
        &[("pads", Ints(&[1; 4])), ("dilations", Ints(&[2, 2]))],
    );
    let doubling: Constant = (&[6, 1, 1, 1], &[1.0, 2.0, 1.0, 2.0, 1.0, 2.0]);
    let attributes = [("group", Int(3)), ("strides", Ints(&[2, 2]))];
    let expected = [1.0, 2.0, 5.0, 10.0, 9.0, 18.0];
    check(
        &[1, 6, 1, 1],
        &expected,
        op("Conv", picture, &[doubling], &attributes),
    );
}

#[test]
fn pools_and_reductions() {
    let means = [2.5, 6.5, 10.5];
    check(
        &[1, 3, 1, 1],
        &means,
        op("GlobalAveragePool", picture, &[], &[]),
    );
    check(
        &[1, 3, 1, 1],
        &[4.0, 8.0, 12.0],
        op("GlobalMaxPool", picture, &[], &[]),
    );
    let over_map = [("axes", Ints(&[2, -1])), ("keepdims", Int(0))];
    check(&[1, 3], &means, op("ReduceMean", picture, &[], &over_map));
    check(
        &[1, 3],
        &[10.0, 26.0, 42.0],
        op("ReduceSum", picture, &[], &over_map),
    );
    check(&[1, 1], &[46f32.sqrt()], op("ReduceL2", vector, &[], &[]));

    let padded = |flag| {
        let size = [("kernel_shape", Ints(&[2, 2])), ("strides", Ints(&[1, 2]))];
        Vec::from_iter(
            size.into_iter()
                .chain([("pads", Ints(&[0, 1, 0, 0])), (flag, Int(1))]),
        )
    };
    check(
        &[1, 1, 1, 2],
        &[3.0, 4.0],
        op("MaxPool", plane, &[], &padded("ceil_mode")),
    );
    check(
        &[1, 1, 1, 2],
        &[2.0, 3.0],
        op("AveragePool", plane, &[], &padded("ceil_mode")),
    );
    check(
        &[1, 1, 1, 1],
        &[1.0],
        op("AveragePool", plane, &[], &padded("count_include_pad")),
    );
}

#[test]
fn resizing() {
    let wider: [Constant; 2] = [(&[0], &[]), (&[4], &[1.0, 1.0, 1.0, 2.0])];
    let gives = |row: [f32; 4], attributes| {
        let expected = [row, row.map(|n| n + 2.0)].concat();
        check(
            &[1, 1, 2, 4],
            &expected,
            op("Resize", plane, &wider, attributes),
        );
    };
    gives([1.0, 1.0, 2.0, 2.0], &[]);
    gives([1.0, 1.25, 1.75, 2.0], &[("mode", Text("linear"))]);
    let corners = [
        ("mode", Text("linear")),
        ("coordinate_transformation_mode", Text("align_corners")),
    ];
    gives([1.0, 4.0 / 3.0, 5.0 / 3.0, 2.0], &corners);
}

#[test]
fn moving_numbers() {
    let swapped = [("perm", Ints(&[0, 1, 3, 2]))];
    check(
        &[1, 1, 2, 2],
        &[1.0, 3.0, 2.0, 4.0],
        op("Transpose", plane, &[], &swapped),
    );
    check(
        &[2, 2],
        &[1.0, 2.0, 3.0, 4.0],
        op("Squeeze", plane, &[], &[]),
    );
    check(
        &[1, 4, 1],
        &[-4.0, -1.0, 2.0, 5.0],
        op("Unsqueeze", vector, &[], &[("axes", Ints(&[-1]))]),
    );
    check(
        &[1, 1],
        &[-4.0],
        op(
            "Split",
            vector,
            &[],
            &[("axis", Int(1)), ("split", Ints(&[1, 3]))],
        ),
    );
    let joined = [-4.0, -1.0, 2.0, 5.0, 0.0];
    check(
        &[1, 5],
        &joined,
        op("Concat", vector, &[(&[1, 1], &[0.0])], &[("axis", Int(-1))]),
    );
    check(
        &[1, 5],
        &joined,
        op("Pad", vector, &[], &[("pads", Ints(&[0, 0, 0, 1]))]),
    );
    check(&[1, 2], &[5.0, -1.0], |m| {
        let (x, indices) = (vector(m), m.ints(&[-1, 1]));
        m.op("Gather", &[&x, &indices], &[("axis", Int(1))])
    });
    check(&[2, 4], &[-4.0, -1.0, 2.0, 5.0].repeat(2), |m| {
        let (x, shape) = (vector(m), m.ints(&[2, 1]));
        m.op("Expand", &[&x, &shape], &[])
    });
}

#[test]
fn shapes_are_worked_out_at_load() {
    let all: Vec<_> = (1..=12u8).map(f32::from).collect();
    check(&[1, 4, 3], &all, |m| {
        let [one, nine, two, rest] = [1, 9, 2, -1].map(|n| m.ints(&[n]));
        let shape = m.op("Shape", &["x"], &[]);
        let channels = m.op("Gather", &[&shape, &one], &[]);
        let four = m.op("Div", &[&nine, &two], &[]);
        let four = m.op("Cast", &[&four], &[("to", Int(7))]);
        let shape = m.op("Concat", &[&rest, &four, &channels], &[("axis", Int(0))]);
        m.op("Reshape", &["x", &shape], &[])
    });
}

#[test]
fn quantised_weights_become_floats_by_tensor_by_axis_and_by_block() {
    let dequantised = |expected: &[f32], shape: &[i64], scales: &[f32], attributes: &[_]| {
        check(&[1, 2], expected, |m| {
            let codes = m.codes(&[2, 4], &[1, 2, 3, 4, -1, -2, -3, -4]);
            let zeros = m.codes(shape, &vec![1; scales.len()]);
            let scales = m.floats(shape, scales);
            let weights = m.op("DequantizeLinear", &[&codes, &scales, &zeros], attributes);
            let x = vector(m);
            m.op("Gemm", &[&x, &weights], &[("transB", Int(1))])
        });
    };
    dequantised(&[9.0, -11.0], &[], &[0.5], &[]);
    dequantised(&[18.0, -44.0], &[2], &[1.0, 2.0], &[("axis", Int(0))]);
    dequantised(
        &[37.0, -99.0],
        &[2, 2],
        &[1.0, 2.0, 3.0, 4.0],
        &[("block_size", Int(2))],
    );
}

#[test]
fn a_linear_layer_reads_a_flattened_map_channel_by_channel() {
    check(&[1, 1], &[10.0 * 2.0 + 100.0 * 5.0 + 12.0], |m| {
        let mut weights = [0.0; 12];
        (weights[1], weights[4], weights[11]) = (10.0, 100.0, 1.0);
        let (weights, x) = (m.floats(&[1, 12], &weights), m.op("Flatten", &["x"], &[]));
        m.op("Gemm", &[&x, &weights], &[("transB", Int(1))])
    });
}
