//! Helpers for the benchmarks: the product's allocator, the test data folder, and a timer.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};
use models::{Face, Image, ImageLimits};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gate's default limits.
pub const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 8 << 20,
    max_pixels: 25_000_000,
};

/// A path in the folder of models and photos that `MENSHEN_TEST_DATA` names.
pub fn test_data(path: &str) -> PathBuf {
    let Some(folder) = env::var_os("MENSHEN_TEST_DATA") else {
        eprintln!("set MENSHEN_TEST_DATA to the folder that docs/testing.md describes");
        std::process::exit(2);
    };
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(folder)
        .join(path)
}

/// The arguments after `--` on Cargo's command line.
pub fn arguments() -> Vec<String> {
    env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect()
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The face nearest the middle of the picture.
pub fn central(faces: Vec<Face>, image: &Image) -> Option<Face> {
    let distance = |face: &Face| {
        let [x, y] = face.bounds.centre();
        (x - image.width() as f32 / 2.0).hypot(y - image.height() as f32 / 2.0)
    };
    faces
        .into_iter()
        .min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

/// Prints a table of timings. The minimum reflects the code's cost; the median adds machine noise.
pub struct Table;

impl Table {
    const RUNS: usize = 200;
    /// Slow rows stop early, after this long.
    const SECONDS: u64 = 2;

    pub fn new(title: &str) -> Self {
        println!("{title:<44} {:>10} {:>10}", "fastest ms", "median ms");
        Self
    }

    pub fn time<T, E>(&self, name: &str, mut work: impl FnMut() -> Result<T, E>) -> Result<(), E> {
        let began = Instant::now();
        let mut times = Vec::new();
        while times.len() < Self::RUNS && began.elapsed().as_secs() < Self::SECONDS {
            let started = Instant::now();
            black_box(work()?);
            times.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        times.sort_by(f64::total_cmp);
        println!(
            "{name:<44} {:>10.3} {:>10.3}",
            times[0],
            times[times.len() / 2]
        );
        Ok(())
    }
}
