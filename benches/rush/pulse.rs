//! Generates the arrivals: the person, gate, time and purpose of each.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use benches::test_data;
use menshen_access::Purpose;

pub const BUILDINGS: usize = 10;
pub const GATES: usize = 100;
/// Of a person's four photos, these are enrolled, and the gates see the others.
pub const ENROLLED: [&str; 2] = ["1.jpg", "2.jpg"];
const SEEN: [&str; 2] = ["3.jpg", "4.jpg"];
const STRANGERS: f64 = 0.05;
/// The pulse starts and ends at this share of its peak rate.
const QUIET: f64 = 0.3;
/// The part of the pulse that is at the peak rate.
pub const PEAK: Range<f64> = 0.25..0.75;

pub struct People {
    pub staff: Vec<(String, PathBuf)>,
    strangers: Vec<PathBuf>,
}

impl People {
    pub fn find() -> Result<Self> {
        let list = |folder| -> Result<Vec<PathBuf>> {
            let folder = test_data(folder);
            let entries =
                fs::read_dir(&folder).with_context(|| format!("cannot list {folder:?}"))?;
            let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
            paths.sort();
            Ok(paths)
        };
        let named = |folder: PathBuf| Some((folder.file_name()?.to_str()?.to_owned(), folder));
        Ok(Self {
            staff: list("faces/staff")?.into_iter().filter_map(named).collect(),
            strangers: list("faces/strangers")?,
        })
    }
}

/// One person at one gate.
#[derive(Clone)]
pub struct Approach {
    /// The seed for this approach's frames. It is unique to the approach.
    pub seed: u64,
    pub at: Duration,
    pub gate: usize,
    pub purpose: Purpose,
    pub photo: PathBuf,
    /// `None` for a stranger.
    pub person: Option<String>,
}

/// Poisson arrivals. The people and their order follow from the seed alone, whatever the rate.
pub struct Pulse {
    pub seed: u64,
    /// Arrivals per second at the peak.
    pub rate: f64,
    pub length: Duration,
    /// Whether the rate ramps up and down. Otherwise it stays at the peak.
    pub ramps: bool,
    /// The weights of access, attendance and visitors.
    pub mix: [f64; 3],
}

impl Pulse {
    pub fn approaches(&self, people: &People) -> Vec<Approach> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let (mut approaches, mut at) = (Vec::new(), 0.0);
        loop {
            at -= (1.0 - rng.f64()).ln() / self.rate_at(at);
            if at >= self.length.as_secs_f64() {
                return approaches;
            }
            let (photo, person) = if rng.f64() < STRANGERS {
                let strangers = &people.strangers;
                (strangers[rng.usize(..strangers.len())].clone(), None)
            } else {
                let (id, folder) = &people.staff[rng.usize(..people.staff.len())];
                (folder.join(SEEN[rng.usize(..SEEN.len())]), Some(id.clone()))
            };
            let [access, attendance, visitors] = self.mix;
            let purpose = match rng.f64() * (access + attendance + visitors) {
                drawn if drawn < access => Purpose::Access,
                drawn if drawn < access + attendance => Purpose::Attendance,
                _ => Purpose::Visitor,
            };
            approaches.push(Approach {
                seed: rng.u64(..),
                at: Duration::from_secs_f64(at),
                gate: rng.usize(..GATES),
                purpose,
                photo,
                person,
            });
        }
    }

    fn rate_at(&self, seconds: f64) -> f64 {
        let part = seconds / self.length.as_secs_f64();
        let climbed = (part / PEAK.start).min((1.0 - part) / (1.0 - PEAK.end));
        match self.ramps {
            true => self.rate * (QUIET + (1.0 - QUIET) * climbed.min(1.0)),
            false => self.rate,
        }
    }
}
