//! Measures the figures in docs/recognition.md, and checks the thresholds against them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proxy_config::Recognition;

use super::matching::{centre, cosine, identify, threshold};
use super::*;
use crate::store::{
    Change, ChangeNumber, Changes, Liveness, PersonKey, Reason, Score, Template, Zone, ZoneId,
};

fn listing(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn key(index: usize) -> PersonKey {
    PersonKey((index as u128).to_le_bytes())
}

fn enrolled<'a>(people: impl IntoIterator<Item = &'a [Template]>) -> Snapshot {
    let person = |(index, templates): (usize, &[Template])| Change::Person {
        key: key(index),
        templates: templates.to_vec(),
    };
    let mut snapshot = Snapshot::default();
    snapshot.apply(Changes {
        list: people.into_iter().enumerate().map(person).collect(),
        through: ChangeNumber::default(),
    });
    snapshot
}

fn tally(outcomes: impl IntoIterator<Item = &'static str>) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    for outcome in outcomes {
        *counts.entry(outcome).or_default() += 1;
    }
    counts
}

fn outcome(found: Result<PersonKey, Reason>, truth: Option<usize>) -> &'static str {
    match found {
        Ok(person) if Some(person) == truth.map(key) => "right",
        Ok(_) => "wrong",
        Err(reason) => reason.as_str(),
    }
}

fn search(snapshot: &Snapshot, probe: &Template, truth: Option<usize>) -> &'static str {
    let gallery = snapshot.gallery(&probe.model).unwrap();
    let target = Zone::new(ZoneId::default()).false_accept_target;
    let threshold = threshold(target, gallery.people());
    outcome(identify(gallery.nearest(&probe.vector), threshold), truth)
}

#[test]
#[ignore = "a measurement of a few minutes, which needs the models and photos in ../shared"]
fn the_thresholds_hold_on_the_labelled_photos() {
    let shared = Path::new(env!("MENSHEN_SHARED"));
    let config = Recognition::default();
    let recognizer = Recognizer::load(&shared.join("models"), &config).unwrap();
    let templates = |photos: &[PathBuf]| -> Vec<Template> {
        let portrait = |photo| recognizer.portrait(&fs::read(photo).unwrap(), config.gate_image);
        let portraits = photos.iter().flat_map(portrait);
        portraits.map(|portrait| portrait.template).collect()
    };
    let folders = listing(&shared.join("faces/staff"));
    let photos: Vec<_> = folders.iter().map(|folder| listing(folder)).collect();
    let staff: Vec<_> = photos.iter().map(|four| templates(four)).collect();
    let [strangers, crowd] =
        ["faces/strangers", "faces/crowd"].map(|set| templates(&listing(&shared.join(set))));
    let others = [&strangers[..], &crowd].concat();
    let usable: usize = staff.iter().map(Vec::len).sum();
    println!("fit to enrol: {usable} staff, {} others", others.len());

    check_the_table(&staff, &others);

    let three = enrolled(staff.iter().map(|own| &own[..3]));
    for liveness in [Liveness::Off, Liveness::Balanced, Liveness::Strict] {
        let zone = Zone {
            liveness,
            ..Zone::new(ZoneId::default())
        };
        let counts = tally(photos.iter().enumerate().map(|(index, four)| {
            let (frames, laps) = ([fs::read(&four[3]).unwrap().into()], &mut Timings::start());
            let found = recognizer.recognize(&frames, config.gate_image, &zone, &three, laps);
            let found = found.unwrap();
            outcome(found.person.ok_or(found.reason), Some(index))
        }));
        println!("staff at {liveness}: {counts:?}");
        assert!(!counts.contains_key("wrong"));
    }

    let staff: Vec<_> = staff.into_iter().filter(|own| own.len() == 4).collect();
    let first = |count: usize| staff.iter().map(move |own| &own[..count]);
    let grown = enrolled(first(3).chain(crowd.chunks(1)));
    for (name, snapshot, unknown) in [
        ("one photo each", &enrolled(first(1)), &others),
        ("three photos each", &enrolled(first(3)), &others),
        ("with the crowd enrolled", &grown, &strangers),
    ] {
        let known = staff.iter().enumerate();
        let known = tally(known.map(|(index, own)| search(snapshot, &own[3], Some(index))));
        let counts = tally(unknown.iter().map(|probe| search(snapshot, probe, None)));
        println!("{name}: staff {known:?}, strangers {counts:?}");
        assert!(counts.get("wrong").unwrap_or(&0) * 500 <= unknown.len());
    }

    let twins = enrolled(first(2).flat_map(|two| two.chunks(1)));
    let found = staff.iter().map(|own| search(&twins, &own[3], None));
    let counts = tally(found.map(|found| if found == "wrong" { "allow" } else { found }));
    println!("each face under two ids: {counts:?}");

    let three = enrolled(first(3));
    let judge = |new: &Template, person, own| match likeness(new, key(person), own, false, &three) {
        Likeness::Duplicate(_) => "duplicate_face",
        Likeness::Different => "different_face",
        Likeness::Fits | Likeness::Repeat => "accepted",
    };
    let each = || staff.iter().enumerate();
    let own = tally(each().map(|(index, own)| judge(&own[3], index, &own[..3])));
    let again = tally(each().map(|(_, own)| judge(&own[3], usize::MAX, &[])));
    let mixed = tally(each().map(|(index, own)| judge(&others[index], index, &own[..3])));
    println!("enrolling: own photo {own:?}, under a new id {again:?}, a stranger's {mixed:?}");
}

/// Scores strangers against each person's first three photos, and then their last three.
fn check_the_table(staff: &[Vec<Template>], others: &[Template]) {
    let people = staff.iter().flat_map(|own| own.windows(3));
    let centres: Vec<_> = people.map(centre).collect();
    let against = |centre| others.iter().map(move |other| (centre, &other.vector));
    let pairs = centres.iter().flat_map(against);
    let mut scores: Vec<Score> = pairs.map(|(centre, other)| cosine(centre, other)).collect();
    scores.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("{} pairs, the highest {:?}", scores.len(), scores[0]);

    let target = Zone::new(ZoneId::default()).false_accept_target;
    for people in [20, 100, 250, 2_000, 20_000, 100_000] {
        let threshold = threshold(target, people);
        let passed = scores.partition_point(|score| *score >= threshold);
        let allowed = scores.len() as f64 * target.get() / people as f64;
        println!("{people} people, {threshold:?}: {passed} pairs pass, and {allowed:.1} may");
        assert!(passed as f64 <= allowed.ceil());
    }
}
