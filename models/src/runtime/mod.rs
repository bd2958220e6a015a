//! Runs a graph on Burn tensors. They are held as Burn's primitives, whose number of axes is not
//! part of their type, because it is known only once a file is read.

mod batch;
mod burn_ops;
mod device_batcher;
mod input;
mod network;
mod plan;
#[cfg(test)]
mod tests;

use burn::backend::ops::FloatTensorOps;
use burn::backend::{
    Dispatch, DispatchDevice, DispatchTensor, FlexDevice, Shape, TensorData, try_read_sync,
};
pub(crate) use burn_ops::{BurnOp, evaluate};
pub(crate) use input::PixelFormat;
pub use network::Network;

use crate::error::Fault;
use crate::graph::Array;

pub(crate) type Tensor = DispatchTensor;

const CPU: DispatchDevice = DispatchDevice::Flex(FlexDevice);

/// The best adapter that wgpu finds, which may be a software one.
pub(crate) fn gpu() -> Result<DispatchDevice, Fault> {
    #[cfg(feature = "wgpu")]
    return Ok(burn::backend::WgpuDevice::default().into());
    #[cfg(not(feature = "wgpu"))]
    Err("this build has no GPU support; build it with `--features wgpu`".into())
}

/// Burn has no tensor without axes, so a scalar gets one.
fn shape_of(dims: &[usize]) -> Shape {
    match dims {
        [] => Shape::new([1]),
        _ => dims.to_vec().into(),
    }
}

pub(crate) fn upload(shape: &[usize], values: Vec<f32>) -> Tensor {
    upload_to(&CPU, shape, values)
}

fn upload_to(device: &DispatchDevice, shape: &[usize], values: Vec<f32>) -> Tensor {
    let data = TensorData::new(values, shape_of(shape));
    Dispatch::float_from_data(data, device)
}

pub(crate) fn download(tensor: Tensor) -> Result<Array, Fault> {
    let data = try_read_sync(Dispatch::float_into_data(tensor))
        .ok_or("a result cannot be read without waiting")?
        .map_err(|error| error.to_string())?;
    Ok(Array {
        shape: data.shape().to_vec(),
        values: data.try_into_vec().map_err(|error| error.to_string())?,
    })
}
