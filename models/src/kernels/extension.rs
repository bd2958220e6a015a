//! Registers the kernels as operations of Burn's CPU backend, and says which ops they can run.

use burn::backend::tensor::FloatTensor;
use burn::backend::{Backend, Dispatch, ExtensionType, Flex, backend_extension};

use super::chain::Chain;
use super::isa::Isa;
use super::{Kernels, blend, pool};
use crate::error::Fault;
use crate::graph::Op;
use crate::runtime::Tensor;

/// An optional tensor, in the form that Burn's dispatch can carry.
#[derive(ExtensionType)]
pub(crate) enum Residual<B: Backend> {
    Some(FloatTensor<B>),
    None,
}

impl Residual<Flex> {
    fn into_option(self) -> Option<FloatTensor<Flex>> {
        match self {
            Self::Some(tensor) => Some(tensor),
            Self::None => None,
        }
    }
}

#[backend_extension(Flex)]
pub(crate) trait FusedOps: Backend {
    fn chain(
        x: FloatTensor<Self>,
        #[extension_type] residual: Residual<Self>,
        chain: &Chain,
    ) -> FloatTensor<Self>;

    fn global_mean(x: FloatTensor<Self>, isa: Isa) -> FloatTensor<Self>;

    fn gate(
        x: FloatTensor<Self>,
        gate: FloatTensor<Self>,
        #[extension_type] residual: Residual<Self>,
        isa: Isa,
    ) -> FloatTensor<Self>;

    fn upsample(
        x: FloatTensor<Self>,
        #[extension_type] residual: Residual<Self>,
        zoom: [usize; 2],
        isa: Isa,
    ) -> FloatTensor<Self>;
}

impl FusedOps for Flex {
    fn chain(x: FloatTensor<Self>, residual: Residual<Self>, chain: &Chain) -> FloatTensor<Self> {
        chain.run(x, residual.into_option())
    }

    fn global_mean(x: FloatTensor<Self>, isa: Isa) -> FloatTensor<Self> {
        pool::global_mean(x, isa)
    }

    fn gate(
        x: FloatTensor<Self>,
        gate: FloatTensor<Self>,
        residual: Residual<Self>,
        isa: Isa,
    ) -> FloatTensor<Self> {
        blend::gate(x, gate, residual.into_option(), isa)
    }

    fn upsample(
        x: FloatTensor<Self>,
        residual: Residual<Self>,
        zoom: [usize; 2],
        isa: Isa,
    ) -> FloatTensor<Self> {
        blend::upsample(x, zoom, residual.into_option(), isa)
    }
}

/// One or more nodes of a graph, ready to run on a kernel.
pub(crate) enum Fused {
    Chain(Chain),
    GlobalMean(Isa),
    Gate(Isa),
    Upsample([usize; 2], Isa),
}

impl Fused {
    /// `None` if the op is left to Burn.
    pub fn new(op: &Op, kernels: Kernels) -> Option<Self> {
        let isa = kernels.isa()?;
        Some(match op {
            Op::GlobalMean => Self::GlobalMean(isa),
            Op::Gate => Self::Gate(isa),
            Op::Upsample(zoom) => Self::Upsample(*zoom, isa),
            _ => Self::Chain(Chain::new(op, isa)?),
        })
    }

    /// Takes on the op that alone reads this one's result, if it can. The residual, if any, is then
    /// that op's.
    pub fn extend(&mut self, op: &Op) -> bool {
        match self {
            Self::Chain(chain) => chain.extend(op),
            _ => false,
        }
    }

    /// The inputs must have shapes that the graph accepts.
    pub fn run(&self, inputs: Vec<Tensor>) -> Result<Tensor, Fault> {
        let mut inputs = inputs.into_iter();
        let mut next = || inputs.next().ok_or("an input is missing");
        let residual = |tensor: Result<_, _>| tensor.map_or(Residual::None, Residual::Some);
        Ok(match *self {
            Self::Chain(ref chain) => Dispatch::chain(next()?, residual(next()), chain),
            Self::GlobalMean(isa) => Dispatch::global_mean(next()?, isa),
            Self::Gate(isa) => Dispatch::gate(next()?, next()?, residual(next()), isa),
            Self::Upsample(zoom, isa) => Dispatch::upsample(next()?, residual(next()), zoom, isa),
        })
    }
}
