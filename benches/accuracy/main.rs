//! Measures every figure in docs/recognition.md except search speed, with the node's decision code.
//! Staff enrol with their first photos and present their fourth. It takes a few minutes, and fails
//! if anyone is admitted as someone else or false accepts exceed the target.
//!
//! `cargo bench -p benches --bench accuracy -- [f32] [cascade approaches region migration quality frames enrolment]`

mod frames;
mod matching;
mod site;
mod variants;

use anyhow::{Result, ensure};
use benches::{arguments, test_data};
use bytes::Bytes;
use menshen_access::Template;
use menshen_recognition::*;
use proxy_config::{Precision, Recognition};
use site::{Photos, each, enrolled};

type Section = fn(&Bench) -> Result<()>;

const SECTIONS: [(&str, Section); 7] = [
    ("cascade", matching::cascade),
    ("approaches", matching::approaches),
    ("region", matching::region),
    ("migration", matching::migration),
    ("enrolment", matching::enrolment),
    ("quality", frames::quality),
    ("frames", frames::settings),
];

pub struct Bench {
    photos: Photos,
    usual: Recognizer,
    scout: FrameScorer,
    /// For each person and each of their photos, the templates of both embedders.
    staff: Vec<Vec<Vec<Template>>>,
    crowd: Vec<Vec<Template>>,
    one_photo: Snapshot,
    three_photos: Snapshot,
    with_crowd: Snapshot,
}

fn load(config: &Recognition) -> Result<Recognizer> {
    Ok(Recognizer::load(&test_data("models"), config)?)
}

fn main() -> Result<()> {
    let mut wanted = arguments();
    let mut config = Recognition::default();
    if wanted.extract_if(.., |word| word == "f32").count() > 0 {
        config.precision = Precision::F32;
    }
    let known = |word: &String| SECTIONS.iter().any(|(name, _)| name == word);
    ensure!(wanted.iter().all(known), "{wanted:?} are not all sections");
    let usual = load(&config)?;
    let photos = Photos::read()?;
    let templates = |photo: &Bytes| {
        let portrait = usual.prepare_enrolment(photo, config.enrolment_image);
        portrait.map_or(Vec::new(), |portrait| portrait.templates)
    };
    let staff: Vec<Vec<_>> = each(&photos.staff, |_, own| own.iter().map(templates).collect());
    let crowd = each(&photos.crowd, |_, photo| templates(photo));
    let first = |count: usize| staff.iter().map(move |own| own[..count].concat());
    let bench = Bench {
        scout: FrameScorer::load(&test_data("models"), &config)?,
        one_photo: enrolled(first(1).enumerate()),
        three_photos: enrolled(first(3).enumerate()),
        with_crowd: enrolled(first(3).chain(crowd.clone()).enumerate()),
        photos,
        usual,
        staff,
        crowd,
    };
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n== {name}");
            section(&bench)?;
        }
    }
    Ok(())
}
