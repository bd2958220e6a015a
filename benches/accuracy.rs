//! Measures what the quick search for faces costs in accuracy, against the reference's one pass at
//! 640 pixels. Staff enrol with three photos and try their fourth; strangers try too.
//!
//! `cargo bench -p benches --bench accuracy`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use benches::{LIMITS, central, read, shared};
use models::{Engine, Face, Image, ModelError, ModelSet};

const THRESHOLD: f32 = 0.55;

type Search = fn(&Engine, &Image) -> Result<Vec<Face>, ModelError>;

fn main() -> Result<()> {
    let engine = Engine::load(&ModelSet::in_dir(shared("models")))?;
    measure(&engine, "find_faces", Engine::find_faces)?;
    measure(&engine, "detect at 640", |engine, image| {
        engine.detect(image, 640)
    })
}

fn measure(engine: &Engine, name: &str, search: Search) -> Result<()> {
    // A photo with no face gets zeros, which match nobody.
    let embed = |photo: &Path| -> Result<Vec<f32>> {
        let image = Image::decode(&read(photo)?, LIMITS)?;
        Ok(match central(search(engine, &image)?, &image) {
            Some(face) => engine.embed(&image, &face)?,
            None => vec![0.0; engine.embedding_len()],
        })
    };
    let staff = listing("faces/staff")?;
    let mut gallery = Vec::new();
    for person in &staff {
        let mut sum = vec![0.0; engine.embedding_len()];
        for photo in ["1.jpg", "2.jpg", "3.jpg"] {
            sum.iter_mut()
                .zip(embed(&person.join(photo))?)
                .for_each(|(sum, n)| *sum += n);
        }
        let length = dot(&sum, &sum).sqrt().max(f32::MIN_POSITIVE);
        gallery.push(sum.iter().map(|n| n / length).collect::<Vec<_>>());
    }
    let identify = |probe: &[f32]| {
        let scores = gallery
            .iter()
            .map(|template| dot(template, probe))
            .enumerate();
        let matches = scores.filter(|&(_, score)| score >= THRESHOLD);
        matches
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    };

    let (mut right, mut wrong, mut total_score) = (0, 0, 0.0);
    for (index, person) in staff.iter().enumerate() {
        let probe = embed(&person.join("4.jpg"))?;
        total_score += dot(&probe, &gallery[index]);
        match identify(&probe) {
            Some(found) if found == index => right += 1,
            Some(_) => wrong += 1,
            None => {}
        }
    }
    let strangers = listing("faces/strangers")?;
    let mut admitted = 0;
    for photo in &strangers {
        admitted += usize::from(identify(&embed(photo)?).is_some());
    }
    println!(
        "{name}: {right} of {} staff admitted, mean score {:.3}; {wrong} as someone else; \
         {admitted} of {} strangers",
        staff.len(),
        total_score / staff.len() as f32,
        strangers.len(),
    );
    Ok(())
}

fn listing(dir: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(shared(dir))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
