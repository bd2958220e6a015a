//! Writes small ONNX files, sharing no code with the reader.

use std::io::Write;

use tempfile::NamedTempFile;

pub enum Attribute {
    Int(i64),
    Float(f32),
    Ints(&'static [i64]),
    Text(&'static str),
}

/// A model whose input is called `x`. Each call returns the name of the value that it adds.
pub struct Onnx {
    graph: Vec<u8>,
    pub opset: i64,
}

fn varint(number: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (number as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

fn ints(tag: i64, numbers: &[i64]) -> Vec<u8> {
    let fields = numbers
        .iter()
        .map(|&n| [varint(tag << 3), varint(n)].concat());
    fields.flatten().collect()
}

fn field(tag: i64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(tag << 3 | 2), &varint(bytes.len() as i64), bytes].concat()
}

impl Onnx {
    /// A length of zero is left open.
    pub fn new(input: [i64; 4]) -> Self {
        let dims = input.map(|length| field(1, ints(1, &[length]))).concat();
        let kind = field(2, field(1, [ints(1, &[1]), field(2, dims)].concat()));
        Self {
            graph: field(11, [field(1, "x"), kind].concat()),
            opset: 13,
        }
    }

    pub fn floats(&mut self, shape: &[i64], values: &[f32]) -> String {
        let raw: Vec<_> = values.iter().flat_map(|n| n.to_le_bytes()).collect();
        self.constant([ints(1, shape), ints(2, &[1]), field(9, raw)].concat())
    }

    pub fn codes(&mut self, shape: &[i64], values: &[i8]) -> String {
        let raw: Vec<_> = values.iter().map(|code| *code as u8).collect();
        self.constant([ints(1, shape), ints(2, &[3]), field(9, raw)].concat())
    }

    /// Seeded weights, scaled so that a layer keeps the size of its input.
    pub fn random(&mut self, shape: &[i64]) -> String {
        let mut rng = fastrand::Rng::with_seed(shape.iter().sum::<i64>() as u64);
        let fan_in: i64 = shape[1..].iter().product();
        let weight = |_| (rng.f32() - 0.5) * 4.0 / (fan_in as f32).sqrt();
        self.floats(
            shape,
            &(0..shape[0] * fan_in).map(weight).collect::<Vec<_>>(),
        )
    }

    pub fn ints(&mut self, values: &[i64]) -> String {
        self.constant(
            [
                ints(1, &[values.len() as i64]),
                ints(2, &[7]),
                ints(7, values),
            ]
            .concat(),
        )
    }

    fn constant(&mut self, tensor: Vec<u8>) -> String {
        let name = format!("c{}", self.graph.len());
        self.graph
            .extend(field(5, [tensor, field(8, &name)].concat()));
        name
    }

    pub fn op(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, Attribute)]) -> String {
        let name = format!("v{}", self.graph.len());
        self.named(&name, op, inputs, attributes);
        name
    }

    fn named(&mut self, name: &str, op: &str, inputs: &[&str], attributes: &[(&str, Attribute)]) {
        let mut node: Vec<_> = inputs.iter().flat_map(|input| field(1, input)).collect();
        node.extend([field(2, name), field(4, op)].concat());
        for (name, attribute) in attributes {
            let value = match attribute {
                Attribute::Float(n) => [&[2 << 3 | 5][..], &n.to_le_bytes()].concat(),
                Attribute::Int(n) => ints(3, &[*n]),
                Attribute::Text(text) => field(4, text),
                Attribute::Ints(numbers) => ints(8, numbers),
            };
            node.extend(field(5, [field(1, name), value].concat()));
        }
        self.graph.extend(field(1, node));
    }

    pub fn output(&mut self, name: &str, value: &str) {
        self.named(name, "Identity", &[value], &[]);
        self.graph.extend(field(12, field(1, name)));
    }

    pub fn bytes(&self) -> Vec<u8> {
        [field(7, &self.graph), field(8, ints(2, &[self.opset]))].concat()
    }

    pub fn save(&self) -> NamedTempFile {
        saved(&self.bytes())
    }
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix("-own.onnx").unwrap();
    file.write_all(bytes).unwrap();
    file
}
