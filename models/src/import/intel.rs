//! Reads Intel's IR: an XML list of layers and edges, with the constants in a file beside it.

use std::collections::HashMap;

use roxmltree::{Document, Node};

use super::{decode_floats, from_half};
use crate::error::{Fault, ensure};
use crate::graph::{Activation, Array, Binary, Conv, Graph, Op, Unary, Value, Window};

pub(super) fn read(layers: &[u8], weights: &[u8]) -> Result<Graph, Fault> {
    let text = str::from_utf8(layers).map_err(|_| "it is not text")?;
    let document = Document::parse(text).map_err(|error| format!("it is not XML: {error}"))?;
    let net = document.root_element();

    let mut sources = HashMap::new();
    for edge in child_elements(net, "edges") {
        let port = (attribute(edge, "to-layer")?, attribute(edge, "to-port")?);
        sources.insert(port, attribute(edge, "from-layer")?);
    }

    let is_input = |layer: &Node| layer.attribute("type") == Some("Parameter");
    let input = child_elements(net, "layers").find(is_input);
    let input = input.ok_or("it has no input")?;
    let [1, 3, height, width] = fixed_list(input, "shape")? else {
        return Err("its input is not one colour picture".into());
    };
    let mut graph = Graph::new([height, width])?;
    let mut values = HashMap::from([(attribute(input, "id")?, Graph::INPUT)]);

    for layer in child_elements(net, "layers").filter(|&layer| layer != input) {
        let (id, kind) = (attribute(layer, "id")?, attribute(layer, "type")?);
        let source = |port: Node| {
            let source = sources.get(&(id, port.attribute("id")?))?;
            values.get(source).copied()
        };
        let inputs: Option<Vec<_>> = child_elements(layer, "input").map(source).collect();
        let value = (inputs.ok_or_else(|| "an input is not connected".into()))
            .and_then(|inputs| add(&mut graph, layer, kind, &inputs, weights))
            .map_err(|fault| fault.at_node(kind, id))?;
        values.insert(id, value);
    }
    Ok(graph)
}

fn add(
    graph: &mut Graph,
    layer: Node,
    kind: &str,
    inputs: &[Value],
    weights: &[u8],
) -> Result<Value, Fault> {
    let constant_at = |value| graph.constant(value).ok_or("its weights are not constant");
    let (op, inputs) = match (kind, inputs) {
        ("Const", []) => (Op::Constant(constant(layer, weights)?), inputs),
        // Constants are widened as they are read.
        ("Convert", &[x]) => return Ok(x),
        ("Result", &[x]) => {
            graph.outputs.push((attribute(layer, "name")?.into(), x));
            return Ok(x);
        }
        ("Convolution" | "GroupConvolution", &[_, weights]) => {
            (Op::Conv(conv(layer, constant_at(weights)?)?), &inputs[..1])
        }
        ("PReLU", &[x, slopes]) => {
            let slopes = constant_at(slopes)?.per_channel(graph.shape(x));
            let slopes = slopes.ok_or("it needs one slope, or one for each channel")?;
            (Op::Activate(Activation::Leaky(slopes)), &inputs[..1])
        }
        ("AvgPool", &[x]) => {
            ensure!(
                graph.shape(x).ends_with(&fixed_list::<2>(layer, "kernel")?),
                "it does not cover the whole map"
            );
            (Op::GlobalMean, inputs)
        }
        ("Add", _) => (Op::Binary(Binary::Add), inputs),
        ("Multiply", _) => (Op::Binary(Binary::Mul), inputs),
        ("Sigmoid", _) => (Op::Unary(Unary::Sigmoid), inputs),
        _ => return Err(Fault::UnsupportedOp(kind.into())),
    };
    graph.push(op, inputs)
}

fn conv(layer: Node, weights: &Array) -> Result<Conv, Fault> {
    let (groups, outputs, inputs, size) = match weights.shape[..] {
        [outputs, inputs, h, w] => (1, outputs, inputs, [h, w]),
        [groups, outputs, inputs, h, w] => (groups, groups * outputs, inputs, [h, w]),
        _ => return Err("it is not two-dimensional".into()),
    };
    let [top, left] = fixed_list(layer, "pads_begin")?;
    let [bottom, right] = fixed_list(layer, "pads_end")?;
    let window = Window {
        size,
        stride: fixed_list(layer, "strides")?,
        dilation: fixed_list(layer, "dilations")?,
        padding: [(top, bottom), (left, right)],
    };
    let values = weights.values.clone();
    Ok(Conv::new(window, groups, [outputs, inputs], values))
}

fn constant(layer: Node, weights: &[u8]) -> Result<Array, Fault> {
    let ([offset], [size]) = (fixed_list(layer, "offset")?, fixed_list(layer, "size")?);
    let bytes = weights.get(offset..).and_then(|rest| rest.get(..size));
    let bytes = bytes.ok_or("it lies beyond the end of the weights file")?;
    let values = match attribute(data(layer)?, "element_type")? {
        "f16" => decode_floats(bytes, from_half),
        "f32" => decode_floats(bytes, f32::from_le_bytes),
        other => return Err(format!("its type {other} is not supported").into()),
    };
    Array::new(list(layer, "shape")?, values)
}

/// The elements inside the child with this name.
fn child_elements<'a, 'x>(
    node: Node<'a, 'x>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'x>> {
    let lists = node.children().filter(move |n| n.has_tag_name(name));
    lists.flat_map(|list| list.children().filter(Node::is_element))
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Result<&'a str, Fault> {
    let value = node.attribute(name);
    value.ok_or_else(|| format!("the attribute {name} is missing").into())
}

fn data<'a, 'x>(layer: Node<'a, 'x>) -> Result<Node<'a, 'x>, Fault> {
    let data = layer.children().find(|node| node.has_tag_name("data"));
    data.ok_or_else(|| "it has no settings".into())
}

fn list(layer: Node, name: &str) -> Result<Vec<usize>, Fault> {
    let items = attribute(data(layer)?, name)?.split_terminator(',');
    let list: Result<_, _> = items.map(|item| item.trim().parse()).collect();
    list.map_err(|_| format!("{name} is not a list of numbers").into())
}

fn fixed_list<const N: usize>(layer: Node, name: &str) -> Result<[usize; N], Fault> {
    let fixed_list = list(layer, name)?.try_into();
    fixed_list.map_err(|_| format!("{name} does not have {N} numbers").into())
}
