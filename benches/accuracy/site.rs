//! The test photos, galleries built from them, and simulated approaches to a gate.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fs, thread};

use anyhow::Result;
use benches::{read, test_data};
use bytes::Bytes;
use menshen_access::{
    CampusId, Change, ChangeNumber, Changes, Digest, Gate, GateKey, Liveness, MatchResult,
    PersonKey, Purpose, Reason, SecondLook, Template, Zone, ZoneId,
};
use menshen_recognition::*;
use menshen_runtime::timings::Timings;

/// A fixed time, so that cached results never expire and a repeated frame needs no inference.
pub static NOW: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Photos {
    /// Four photos of each person.
    pub staff: Vec<Vec<Bytes>>,
    pub strangers: Vec<Bytes>,
    pub crowd: Vec<Bytes>,
    /// One photo of each person on the one-region list.
    pub region: Vec<Bytes>,
}

impl Photos {
    pub fn read() -> Result<Self> {
        let photos = |dir: &Path| -> Result<Vec<Bytes>> {
            listing(dir)?
                .iter()
                .map(|path| Ok(read(path)?.into()))
                .collect()
        };
        let staff = listing(&test_data("faces/staff"))?;
        let list = fs::read_to_string(test_data("inputs/one-region.txt"))?;
        let region = list.lines().map(|line| {
            let first = if line.starts_with("staff") {
                "/1.jpg"
            } else {
                ""
            };
            Ok(read(&test_data(&format!("faces/{line}{first}")))?.into())
        });
        Ok(Self {
            region: region.collect::<Result<_>>()?,
            staff: staff.iter().map(|dir| photos(dir)).collect::<Result<_>>()?,
            strangers: photos(&test_data("faces/strangers"))?,
            crowd: photos(&test_data("faces/crowd"))?,
        })
    }
}

fn listing(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A parallel map that preserves order.
pub fn each<T: Sync, U: Send>(items: &[T], work: impl Fn(usize, &T) -> U + Sync) -> Vec<U> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = items.len().div_ceil(cores).max(1);
    thread::scope(|scope| {
        let start = |(part, items): (usize, _)| {
            let (work, numbered) = (&work, (part * share..).zip(items));
            scope.spawn(move || {
                numbered
                    .map(|(at, item)| work(at, item))
                    .collect::<Vec<_>>()
            })
        };
        let threads: Vec<_> = items.chunks(share).enumerate().map(start).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}

pub fn key(person: usize) -> PersonKey {
    PersonKey((person as u128).to_le_bytes())
}

pub fn enrolled(people: impl IntoIterator<Item = (usize, Vec<Template>)>) -> Snapshot {
    let person = |(person, templates)| Change::Person {
        key: key(person),
        templates,
        campuses: [CampusId::default()].into(),
        groups: [].into(),
        is_barred: false,
    };
    let mut snapshot = Snapshot::default();
    snapshot.apply(Changes {
        list: people.into_iter().map(person).collect(),
        through: ChangeNumber::default(),
    });
    snapshot
}

pub fn zone(liveness: Liveness, second_look: SecondLook) -> Zone {
    Zone {
        liveness,
        second_look,
        ..Zone::new(ZoneId::default())
    }
}

/// A simulated gate with no earlier attempts.
#[derive(Clone)]
pub struct Door<'a> {
    pub recognizer: &'a Recognizer,
    pub snapshot: &'a Snapshot,
    pub settings: Settings,
    pub claim: Option<PersonKey>,
}

impl<'a> Door<'a> {
    /// Liveness is off, because it would reject a tenth of these web photos.
    pub fn new(recognizer: &'a Recognizer, snapshot: &'a Snapshot, look: SecondLook) -> Self {
        Self {
            recognizer,
            snapshot,
            settings: Settings::new(&zone(Liveness::Off, look), Purpose::Access, None),
            claim: None,
        }
    }

    pub fn show(&self, frame: &Bytes) -> MatchResult {
        self.approach([Input::Frames(vec![frame.clone()])])
    }

    /// Tries each input in turn, until one is admitted.
    pub fn approach(&self, tries: impl IntoIterator<Item = Input>) -> MatchResult {
        static GATES: AtomicU64 = AtomicU64::new(0);
        let number = GateKey(u128::from(GATES.fetch_add(1, Ordering::Relaxed)).to_le_bytes());
        let gate = Gate::new(
            number,
            "gate".parse().unwrap(),
            Digest::of([]),
            Default::default(),
        );
        let mut last = None::<MatchResult>;
        for input in tries {
            let case = Job {
                input,
                claim: self.claim,
                gate: gate.clone(),
                settings: self.settings.clone(),
                late: false,
                timings: Timings::start(),
            };
            last = Some(
                self.recognizer
                    .recognize_one(case, self.snapshot, *NOW)
                    .finding
                    .unwrap(),
            );
            if last.as_ref().is_some_and(admits) {
                break;
            }
        }
        last.expect("an approach has a try")
    }
}

pub fn admits(finding: &MatchResult) -> bool {
    finding.reason == Reason::Matched
}

pub fn count<T>(items: impl IntoIterator<Item = T>, wanted: impl Fn(T) -> bool) -> usize {
    items
        .into_iter()
        .map(|item| usize::from(wanted(item)))
        .sum()
}

/// How many of the staff, in order, were admitted as themselves, and how many as someone else.
pub fn right_and_wrong<'a>(staff: impl IntoIterator<Item = &'a MatchResult>) -> (usize, usize) {
    let admitted = staff
        .into_iter()
        .enumerate()
        .filter(|(_, found)| admits(found));
    let (right, wrong): (Vec<_>, Vec<_>) =
        admitted.partition(|(at, found)| found.person == Some(key(*at)));
    (right.len(), wrong.len())
}
