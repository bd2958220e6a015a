//! Times the gallery's exact search on one core, over random 256-dimensional templates. These are
//! all about equally far from a probe, which is the worst case for pruning.
//!
//! `cargo bench -p benches --bench search`

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use benches as _;
use menshen_access::PersonKey;
use menshen_recognition::Gallery;
use models::QuantisedEmbedding;

const WIDTH: usize = 256;
const BATCH: usize = 16;

fn main() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut face = || {
        // The sum of three uniform values approximates a normal distribution.
        let number = |_| rng.f32() + rng.f32() + rng.f32() - 1.5;
        QuantisedEmbedding::new(&(0..WIDTH).map(number).collect::<Vec<_>>()).context("no direction")
    };
    let probes = (0..BATCH).map(|_| face()).collect::<Result<Vec<_>>>()?;
    let probes: Vec<_> = probes.iter().collect();
    let groups = (0..20).map(|group| Ok([format!("group {group}").parse()?].into()));
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let key = |person: usize| PersonKey((person as u128).to_le_bytes());
    // Reading this evicts the gallery from every CPU cache.
    let ballast = vec![1u64; 16 << 20];
    let evict = || {
        drop(black_box(
            black_box(&ballast).iter().sum::<u64>().to_string(),
        ))
    };

    println!("{:<52} {:>10} {:>10}", "", "fastest ms", "median ms");
    let mut gallery = Gallery::new(WIDTH);
    for people in [1_000, 20_000, 100_000, 1_000_000] {
        for person in gallery.people()..people {
            gallery.put(key(person), &groups[person % groups.len()], &face()?);
        }
        let all = (0..people).filter_map(|person| gallery.compare(key(person), probes[0]));
        let best = all.max_by(|a, b| a.score.0.total_cmp(&b.score.0));
        ensure!(
            gallery.nearest(probes[0])[0] == best,
            "the search is not exact"
        );

        let one = |run: usize| gallery.nearest(probes[run % BATCH]);
        time(
            &format!("{people} people: one search, from memory"),
            evict,
            one,
        );
        time("  one after another", || (), one);
        time(
            &format!("  {BATCH} in one scan, from memory"),
            evict,
            |_| gallery.nearest_each(&probes),
        );
        time("  a change, made to a copy", evict, |run| {
            let mut next = gallery.clone();
            next.put(key(run), &groups[0], probes[0]);
            next
        });
    }
    Ok(())
}

fn time<T>(name: &str, before: impl Fn(), work: impl Fn(usize) -> T) {
    let timed = |run| {
        before();
        let began = Instant::now();
        black_box(work(run));
        began.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<f64> = (0..41).map(timed).collect();
    times.sort_by(f64::total_cmp);
    println!(
        "{name:<52} {:>10.3} {:>10.3}",
        times[0],
        times[times.len() / 2]
    );
}
