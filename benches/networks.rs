//! Times each network alone on one thread, from bytes in to numbers out, on the same files and
//! sizes as `time_networks.py` gives ONNX Runtime and OpenVINO.
//!
//! `cargo bench -p benches --bench networks -- [KERNELS] [NETWORK]`, such as `stock` or `yunet`.

use anyhow::Result;
use benches::{Table, arguments, shared};
use models::Image;
use models::internals::{Kernels, Network};

const NETWORKS: [(&str, u32, u32); 6] = [
    ("yunet_s_dynamic", 320, 320),
    ("yunet_s_dynamic", 640, 480),
    ("intel_reid_0095", 128, 128),
    ("mobilefacenet_192", 112, 112),
    ("minifasnet_v2_2.7", 80, 80),
    ("minifasnet_v1se_4.0", 80, 80),
];

fn main() -> Result<()> {
    let mut words = arguments();
    let named = |kernels: &Kernels| words.iter().any(|word| word == kernels.name());
    let kernels = Kernels::available().into_iter().find(named);
    let kernels = kernels.unwrap_or_else(Kernels::fastest);
    words.retain(|word| word != kernels.name());

    let table = Table::new(&format!("Network, on {} kernels", kernels.name()));
    for (name, width, height) in NETWORKS {
        if words.iter().all(|word| name.contains(word)) {
            let size = [height as usize, width as usize];
            let network =
                Network::open(&shared(&format!("models/onnx/{name}.onnx")), size, kernels)?;
            let noise = (0..width * height * 3).map(|n| (n.wrapping_mul(0x9e37_79b9) >> 24) as u8);
            let image = Image::from_rgb(width, height, noise.collect())?;
            table.time(&format!("{name} {width}x{height}"), || {
                network.run(&image, size)
            })?;
        }
    }
    Ok(())
}
