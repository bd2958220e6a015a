//! Compares the processor with the GPU: the speed of a frame's four networks as threads are added,
//! and how far the embeddings and liveness scores stray from the processor's in f32. In int8 the
//! detector may choose a slightly different box, which moves both.
//!
//! `cargo run -p models --profile dist --features wgpu --example devices`

use std::error::Error;
use std::iter::zip;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use models::{Device, Engine, Image, ImageLimits, LivenessNet, ModelError, ModelSet, Precision};

const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 8 << 20,
    max_pixels: 25_000_000,
};
const PHOTOS: usize = 100;
const THREADS: [usize; 3] = [1, 4, 16];
/// The first rounds compile shaders for each size of batch.
const ROUNDS: usize = 4;

type Failure = Box<dyn Error + Send + Sync>;

struct Frame {
    time: Duration,
    embedding: Vec<f32>,
    log_odds: [f32; 2],
}

fn main() -> Result<(), Failure> {
    let test_data = env::var("MENSHEN_TEST_DATA").map_err(|_| "set MENSHEN_TEST_DATA")?;
    let test_data = Path::new(&test_data);
    let mut people: Vec<_> = fs::read_dir(test_data.join("faces/staff"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<_, Failure>>()?;
    people.sort();
    let photos: Vec<_> = (people.iter().take(PHOTOS))
        .map(|it| Ok(Image::decode(&fs::read(it.join("1.jpg"))?, LIMITS)?))
        .collect::<Result<_, Failure>>()?;
    let load = |device, precision| {
        Engine::load(&ModelSet {
            device,
            precision,
            ..ModelSet::in_dir(test_data.join("models"))
        })
    };
    let reference = round(&load(Device::Cpu, Precision::F32)?, &photos, 1)?;

    println!(
        "Device, threads: frames a second, median, slowest while warming up; least cosine, largest gap in log odds"
    );
    for device in [Device::Cpu, Device::Gpu] {
        let engine = load(device, Precision::default())?;
        for threads in THREADS {
            let mut slowest = Duration::ZERO;
            for _ in 1..ROUNDS {
                let times = round(&engine, &photos, threads)?
                    .into_iter()
                    .map(|it| it.time);
                slowest = times.fold(slowest, Duration::max);
            }
            let began = Instant::now();
            let mut frames = round(&engine, &photos, threads)?;
            let rate = frames.len() as f64 / began.elapsed().as_secs_f64();
            let (mut cosine, mut gap) = (1.0_f32, 0.0_f32);
            for (own, other) in zip(&frames, reference.iter().cycle()) {
                let products = zip(&own.embedding, &other.embedding).map(|(a, b)| a * b);
                cosine = cosine.min(products.sum());
                let gaps = zip(own.log_odds, other.log_odds).map(|(a, b)| (a - b).abs());
                gap = gaps.fold(gap, f32::max);
            }
            frames.sort_by_key(|it| it.time);
            let median = frames[frames.len() / 2].time;
            println!(
                "{device:?}, {threads}: {rate:.0}, {median:.1?}, {slowest:.0?}; {cosine:.6}, {gap:.4}"
            );
        }
    }
    Ok(())
}

/// Each thread takes every photo.
fn round(engine: &Engine, photos: &[Image], threads: usize) -> Result<Vec<Frame>, ModelError> {
    let frame = |photo: &Image| {
        let began = Instant::now();
        let faces = engine.find_faces(photo)?;
        let face = faces
            .iter()
            .max_by(|a, b| a.bounds.width.total_cmp(&b.bounds.width));
        let face = face.expect("each photo has a face");
        let log_odds = |net| engine.liveness(photo, face, net).map(|it| it.log_odds);
        Ok(Frame {
            log_odds: [log_odds(LivenessNet::Near)?, log_odds(LivenessNet::Wide)?],
            embedding: engine.embed(photo, face)?,
            time: began.elapsed(),
        })
    };
    thread::scope(|scope| {
        let all = || Vec::from_iter(photos.iter().map(frame));
        let running = Vec::from_iter((0..threads).map(|_| scope.spawn(all)));
        let frames = running.into_iter().map(|it| it.join().expect("no panic"));
        frames.flatten().collect()
    })
}
