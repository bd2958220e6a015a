//! Measures whether the networks would gain from batching on a CPU. Eight images stacked into one
//! stand in for a batch: the arithmetic is the same, and weights and calls are shared.
//!
//! `cargo bench -p benches --bench batching`

use anyhow::Result;
use benches::{Table, test_data};
use models::Image;
use models::internals::{Kernels, Network};

const BATCH: usize = 8;

fn main() -> Result<()> {
    let table = Table::new("Eight pictures");
    let open = |file: &str, [height, width]: [usize; 2]| -> Result<_> {
        let path = test_data(&format!("models/onnx/{file}.onnx"));
        let network = Network::open(&path, [height, width], Kernels::fastest())?;
        let rgb = (0..height * width * 3).map(|at| (at * 7) as u8).collect();
        let image = Image::from_rgb(width as u32, height as u32, rgb)?;
        Ok(move || network.run(&image, [height, width]))
    };
    let mut chain = Vec::new();
    for (file, [height, width]) in [
        ("yunet_s_dynamic", [256, 320]),
        ("intel_reid_0095", [128, 128]),
    ] {
        let (one, stacked) = (
            open(file, [height, width])?,
            open(file, [BATCH * height, width])?,
        );
        table.time(&format!("{file}, one at a time"), || {
            (0..BATCH).try_for_each(|_| one().map(drop))
        })?;
        table.time(&format!("{file}, stacked"), &stacked)?;
        chain.push(one);
    }
    chain.push(open("minifasnet_v2_2.7", [80, 80])?);

    table.time("with liveness, picture by picture", || {
        (0..BATCH)
            .flat_map(|_| &chain)
            .try_for_each(|run| run().map(drop))
    })?;
    table.time("with liveness, network by network", || {
        chain
            .iter()
            .flat_map(|run| [run; BATCH])
            .try_for_each(|run| run().map(drop))
    })?;
    Ok(())
}
