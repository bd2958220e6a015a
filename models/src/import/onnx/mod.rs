//! Imports an ONNX file, folding whatever depends only on constants and shapes.

mod arithmetic;
mod layers;
mod layout;
mod node_context;
mod proto;
mod quantised;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use prost::Message;

use self::node_context::NodeContext;
use self::proto::data_type;
use super::{decode_floats, from_half};
use crate::error::{Fault, ensure};
use crate::graph::{Array, Graph, Op, Value};

/// Before 7, broadcasting had other rules.
const OPSETS: RangeInclusive<i64> = 7..=25;
/// Constants with this many elements are worth a scan of the graph to free them early.
const LARGE_CONSTANT: usize = 1 << 16;

struct Reader {
    graph: Graph,
    opset: i64,
    /// `None` is a constant with no elements, which is how some files leave an input out.
    values: HashMap<String, Option<Value>>,
    /// Integer tensors. They are stored as f32, which is exact for realistic dimensions.
    integers: HashSet<Value>,
}

pub(super) fn read(
    bytes: &[u8],
    size: impl FnOnce(Option<[usize; 2]>) -> [usize; 2],
) -> Result<Graph, Fault> {
    let model = proto::Model::decode(bytes).map_err(|error| format!("it is not ONNX: {error}"))?;
    let file = model.graph.ok_or("it is not ONNX: it has no graph")?;
    let opset = model.opsets.iter().find(|opset| is_standard(&opset.domain));
    let opset = opset.ok_or("it names no ONNX opset")?.version;
    ensure!(
        OPSETS.contains(&opset),
        "its opset is {opset}, and only {OPSETS:?} are supported"
    );

    // Check ops first: for a quantised model, the op makes a clearer error than its data type.
    if let Some(node) = file.nodes.iter().find(|node| !is_supported(node)) {
        return Err(Fault::UnsupportedOp(match is_standard(&node.domain) {
            true => node.op.clone(),
            false => format!("{}.{}", node.domain, node.op),
        }));
    }

    // Older files list their weights among the inputs, and go on listing those that were replaced.
    let weights: HashSet<_> = file.initializers.iter().map(|w| &w.name).collect();
    let read: HashSet<_> = file.nodes.iter().flat_map(|node| &node.inputs).collect();
    let is_fed =
        |input: &&proto::ValueInfo| read.contains(&input.name) && !weights.contains(&input.name);
    let mut inputs = file.inputs.iter().filter(is_fed);
    let (Some(input), None) = (inputs.next(), inputs.next()) else {
        return Err("it must have exactly one input".into());
    };
    let (declared, interleaved) = image_input(input)?;
    let mut graph = Graph::new(size(declared))?;
    let picture = match interleaved {
        true => graph.push(Op::Transpose(vec![0, 2, 3, 1]), &[Graph::INPUT])?,
        false => Graph::INPUT,
    };
    let mut reader = Reader {
        graph,
        opset,
        values: HashMap::from([(input.name.clone(), Some(picture))]),
        integers: HashSet::new(),
    };

    for tensor in file.initializers {
        let value = reader.tensor(&tensor);
        let value = value.map_err(|fault| fault.at_node("constant", &tensor.name))?;
        reader.values.insert(tensor.name, value);
    }
    let mut last_readers = HashMap::new();
    for (index, node) in file.nodes.iter().enumerate() {
        last_readers.extend(node.inputs.iter().map(|input| (input, index)));
    }
    last_readers.extend(file.outputs.iter().map(|output| (&output.name, usize::MAX)));
    for (index, node) in file.nodes.iter().enumerate() {
        let name = node.outputs.first().map_or("", String::as_str);
        (reader.add(node)).map_err(|fault| fault.at_node(&node.op, name))?;
        for input in node.inputs.iter().filter(|it| last_readers[it] == index) {
            reader.release_constant(input);
        }
    }
    ensure!(!file.outputs.is_empty(), "it has no output");
    for output in file.outputs {
        let value = reader.values.get(&output.name).copied().flatten();
        let value = value.ok_or_else(|| format!("nothing makes its output {:?}", output.name))?;
        reader.graph.outputs.push((output.name, value));
    }
    Ok(reader.graph)
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Adds the nodes for an op with one output.
type Converter = fn(&mut NodeContext) -> Result<Value, Fault>;

fn converter(op: &str) -> Option<Converter> {
    (layers::converter(op).or(arithmetic::converter(op)))
        .or(layout::converter(op).or(quantised::converter(op)))
}

fn is_supported(node: &proto::Node) -> bool {
    let op = node.op.as_str();
    is_standard(&node.domain) && (matches!(op, "Constant" | "Split") || converter(op).is_some())
}

/// The declared height and width, and whether the channels come last.
fn image_input(port: &proto::ValueInfo) -> Result<(Option<[usize; 2]>, bool), Fault> {
    let shape = port.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let dims = shape.and_then(|tensor| tensor.shape.as_ref());
    let dims = dims.iter().flat_map(|shape| &shape.dims);
    let dims: Vec<_> = dims.map(|d| d.length.try_into().unwrap_or(0)).collect();
    let (size, interleaved) = match dims[..] {
        [0 | 1, 3, height, width] => ([height, width], false),
        [0 | 1, height, width, 3] => ([height, width], true),
        _ => return Err(format!("its input {dims:?} is not one colour picture").into()),
    };
    Ok(((!size.contains(&0)).then_some(size), interleaved))
}

impl Reader {
    fn add(&mut self, node: &proto::Node) -> Result<(), Fault> {
        let mut call = NodeContext::new(self, node)?;
        let outputs = match node.op.as_str() {
            "Constant" => vec![call.constant_op()?],
            "Split" => layout::split(&mut call)?.into_iter().map(Some).collect(),
            op => {
                let converter = converter(op).ok_or_else(|| Fault::UnsupportedOp(op.into()))?;
                vec![Some(converter(&mut call)?)]
            }
        };
        self.values
            .extend(node.outputs.iter().cloned().zip(outputs));
        Ok(())
    }

    /// Frees a large constant after its last use. Otherwise each folding step would retain a copy.
    fn release_constant(&mut self, name: &str) {
        let is_large = |it: &Array| it.values.len() >= LARGE_CONSTANT;
        if let Some(Some(value)) = self.values.remove(name)
            && self.graph.constant(value).is_some_and(is_large)
            && self.values.values().all(|other| *other != Some(value))
        {
            self.graph.free_if_unused(value);
        }
    }

    fn constant(&mut self, array: Array, whole: bool) -> Result<Value, Fault> {
        let value = self.graph.push(Op::Constant(array), &[])?;
        if whole {
            self.integers.insert(value);
        }
        Ok(value)
    }

    fn tensor(&mut self, tensor: &proto::Tensor) -> Result<Option<Value>, Fault> {
        ensure!(
            !tensor.external,
            "weights in another file are not supported"
        );
        if tensor.dims.contains(&0) {
            return Ok(None);
        }
        let shape: Result<_, _> = tensor.dims.iter().map(|&dim| dim.try_into()).collect();
        let shape = shape.map_err(|_| "it has a negative length")?;
        let raw = &tensor.raw[..];
        let values = match (tensor.data_type, raw.is_empty()) {
            (data_type::FLOAT, false) => decode_floats(raw, f32::from_le_bytes),
            (data_type::FLOAT16, false) => decode_floats(raw, from_half),
            (data_type::DOUBLE, false) => decode_floats(raw, |b| f64::from_le_bytes(b) as f32),
            (data_type::UINT8, false) => decode_floats(raw, |[byte]| f32::from(byte)),
            (data_type::INT8, false) => decode_floats(raw, |[byte]| f32::from(byte as i8)),
            (data_type::INT32, false) => decode_floats(raw, |b| i32::from_le_bytes(b) as f32),
            (data_type::INT64, false) => decode_floats(raw, |b| i64::from_le_bytes(b) as f32),
            (data_type::FLOAT, true) => tensor.floats.clone(),
            (data_type::FLOAT16, true) => (tensor.ints32.iter())
                .map(|&bits| from_half((bits as u16).to_le_bytes()))
                .collect(),
            (data_type::DOUBLE, true) => tensor.doubles.iter().map(|&n| n as f32).collect(),
            (data_type::UINT8 | data_type::INT8 | data_type::INT32, true) => {
                tensor.ints32.iter().map(|&n| n as f32).collect()
            }
            (data_type::INT64, true) => tensor.ints64.iter().map(|&n| n as f32).collect(),
            (other, _) => return Err(format!("its data type {other} is not supported").into()),
        };
        let whole = matches!(tensor.data_type, data_type::INT32 | data_type::INT64);
        self.constant(Array::new(shape, values)?, whole).map(Some)
    }
}
