//! One ONNX node as its converter sees it: inputs, attributes, and methods that add ops.

use super::{Reader, proto};
use crate::error::{Fault, ensure};
use crate::graph::{Array, Binary, Graph, Op, Value};
use crate::runtime::evaluate;

pub(super) struct NodeContext<'a> {
    reader: &'a mut Reader,
    node: &'a proto::Node,
    inputs: Vec<Option<Value>>,
}

impl<'a> NodeContext<'a> {
    pub fn new(reader: &'a mut Reader, node: &'a proto::Node) -> Result<Self, Fault> {
        let value = |name: &String| match reader.values.get(name) {
            Some(&value) => Ok(value),
            None if name.is_empty() => Ok(None),
            None => Err(format!("nothing makes its input {name:?}")),
        };
        let inputs = node.inputs.iter().map(value).collect::<Result<_, _>>()?;
        Ok(Self {
            reader,
            node,
            inputs,
        })
    }

    pub fn graph(&mut self) -> &mut Graph {
        &mut self.reader.graph
    }

    pub fn opset(&self) -> i64 {
        self.reader.opset
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn optional_input(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Value, Fault> {
        let input = self.optional_input(index);
        input.ok_or_else(|| format!("its input {index} is missing").into())
    }

    pub fn all_inputs(&self) -> Vec<Value> {
        self.inputs.iter().copied().flatten().collect()
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.reader.graph.shape(value).to_vec()
    }

    pub fn is_integer(&self, value: Value) -> bool {
        self.reader.integers.contains(&value)
    }

    /// An input that must be known at load.
    pub fn constant_input(&self, index: usize) -> Result<&Array, Fault> {
        let array = self.reader.graph.constant(self.input(index)?);
        array.ok_or_else(|| format!("its input {index} must be constant").into())
    }

    fn attribute(&self, name: &str) -> Option<&'a proto::Attribute> {
        self.node.attributes.iter().find(|a| a.name == name)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(|a| a.int)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|int| int != 0)
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        self.attribute(name).map(|a| a.float)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        let text = &self.attribute(name)?.text;
        Some(str::from_utf8(text).unwrap_or("?"))
    }

    pub fn ints(&self, name: &str) -> Option<&'a [i64]> {
        self.attribute(name).map(|a| &a.ints[..])
    }

    /// A setting that is an attribute in older opsets, and an input in newer ones.
    pub fn floats_from(&self, name: &str, index: usize) -> Result<Option<Vec<f32>>, Fault> {
        Ok(match (self.attribute(name), self.optional_input(index)) {
            (Some(a), _) if a.floats.is_empty() => Some(vec![a.float]),
            (Some(a), _) => Some(a.floats.clone()),
            (None, Some(_)) => Some(self.constant_input(index)?.values.clone()),
            (None, None) => None,
        })
    }

    /// A setting that is an attribute in older opsets, and an input in newer ones.
    pub fn ints_from(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>, Fault> {
        Ok(match (self.ints(name), self.optional_input(index)) {
            (Some(ints), _) => Some(ints.to_vec()),
            (None, Some(_)) => Some(
                self.constant_input(index)?
                    .values
                    .iter()
                    .map(|&n| n as i64)
                    .collect(),
            ),
            (None, None) => None,
        })
    }

    /// Adds an op, or its result if the inputs are constant.
    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Result<Value, Fault> {
        let graph = &mut self.reader.graph;
        let constants: Option<Vec<_>> = inputs.iter().map(|&x| graph.constant(x)).collect();
        match constants {
            Some(arrays) => {
                let result = evaluate(&op, &arrays)?;
                let whole = inputs.iter().all(|&x| self.is_integer(x));
                self.reader.constant(result, whole)
            }
            None => graph.push(op, inputs),
        }
    }

    /// Adds an op of the first input.
    pub fn apply(&mut self, op: Op) -> Result<Value, Fault> {
        self.push(op, &[self.input(0)?])
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value, Fault> {
        self.push(Op::Reshape(shape.iter().copied().map(Some).collect()), &[x])
    }

    pub fn with_scalar(&mut self, x: Value, op: Binary, scalar: f32) -> Result<Value, Fault> {
        let scalar = self.constant(Array::new(Vec::new(), vec![scalar])?, false)?;
        self.push(Op::Binary(op), &[x, scalar])
    }

    pub fn constant(&mut self, array: Array, whole: bool) -> Result<Value, Fault> {
        self.reader.constant(array, whole)
    }

    /// The op `Constant`.
    pub fn constant_op(&mut self) -> Result<Option<Value>, Fault> {
        let attribute = self.node.attributes.first().ok_or("it has no value")?;
        let ints = || attribute.ints.iter().map(|&n| n as f32).collect();
        let (shape, values, whole) = match (attribute.name.as_str(), &attribute.tensor) {
            ("value", Some(tensor)) => return self.reader.tensor(tensor),
            ("value_float", _) => (vec![], vec![attribute.float], false),
            ("value_int", _) => (vec![], vec![attribute.int as f32], true),
            ("value_floats", _) => (
                vec![attribute.floats.len()],
                attribute.floats.clone(),
                false,
            ),
            ("value_ints", _) => (vec![attribute.ints.len()], ints(), true),
            (name, _) => return Err(format!("{name} is not supported").into()),
        };
        self.constant(Array::new(shape, values)?, whole).map(Some)
    }
}

/// An axis or an index, which counts from the end if negative.
pub(super) fn resolve_index(index: i64, length: usize) -> Result<usize, Fault> {
    let from_start = match index < 0 {
        true => index + length as i64,
        false => index,
    };
    ensure!(
        (0..length as i64).contains(&from_start),
        "position {index} is not among {length}"
    );
    Ok(from_start as usize)
}

pub(super) fn lengths(ints: &[i64]) -> Result<Vec<usize>, Fault> {
    let lengths: Result<_, _> = ints.iter().map(|&n| usize::try_from(n)).collect();
    lengths.map_err(|_| format!("{ints:?} must not be negative").into())
}
