//! Times each network alone on one thread, from input bytes to output values.
//!
//! `cargo bench -p benches --bench networks -- [KERNELS] [NETWORK]`, such as `stock` or `yunet`.
//! With `paced`, `against_peers.py` asks for one run at a time.

use std::io;
use std::time::Instant;

use anyhow::Result;
use benches::{Table, arguments, test_data};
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
    let mut take = |word: &str| words.extract_if(.., |given| given == word).count() > 0;
    let is_paced = take("paced");
    let kernels = Kernels::available().into_iter().find(|k| take(k.name()));
    let kernels = kernels.unwrap_or_else(Kernels::fastest);

    let table = Table::new(&format!("Network, on {} kernels", kernels.name()));
    for (name, width, height) in NETWORKS {
        if !words.iter().all(|word| name.contains(word)) {
            continue;
        }
        let path = test_data(&format!("models/onnx/{name}.onnx"));
        let size = [height as usize, width as usize];
        let network = Network::open(&path, size, kernels)?;
        let noise = (0..width * height * 3).map(|n| (n.wrapping_mul(0x9e37_79b9) >> 24) as u8);
        let image = Image::from_rgb(width, height, noise.collect())?;
        let run = || network.run(&image, size);
        if !is_paced {
            table.time(&format!("{name} {width}x{height}"), run)?;
            continue;
        }
        println!("{width} {height} {}", path.display());
        for _ in io::stdin()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| line == "run")
        {
            let started = Instant::now();
            run()?;
            println!("{}", started.elapsed().as_secs_f64());
        }
    }
    Ok(())
}
