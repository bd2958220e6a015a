//! One campus's people under one model, in shards by group, and the exact search through them all.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use menshen_access::{GroupId, PersonKey, Score};
use models::{EmbeddingBlock, QuantisedEmbedding};

/// How many people are sampled for calibration. Scoring all their pairs takes a few milliseconds.
const SAMPLE_SIZE: usize = 512;

pub type Groups = BTreeSet<GroupId>;
/// The best match and the runner-up.
pub type Nearest = [Option<Candidate>; 2];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub person: PersonKey,
    pub score: Score,
}

/// Two galleries with the same version hold the same people.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Version(u64);

impl Version {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Copy-on-write: changing a clone copies one shard and one index page, while searches continue in
/// the original.
#[derive(Clone)]
pub struct Gallery {
    shards: Vec<Arc<Shard>>,
    /// The shards that have room, for each set of groups.
    open_shards: Arc<HashMap<Groups, Vec<u32>>>,
    /// Each person's shard, in pages by their key's first byte.
    index: Vec<Arc<HashMap<PersonKey, u32>>>,
    /// One photo each of the people with the lowest keys, which are random.
    sample: Arc<BTreeMap<PersonKey, QuantisedEmbedding>>,
    width: usize,
    people: usize,
    version: Version,
}

/// People who are in the same groups.
#[derive(Clone)]
struct Shard {
    groups: Groups,
    people: Vec<PersonKey>,
    rows: EmbeddingBlock,
}

impl Gallery {
    pub fn new(width: usize) -> Self {
        Self {
            shards: Vec::new(),
            open_shards: Arc::default(),
            sample: Arc::default(),
            index: std::iter::repeat_n(Arc::default(), 256).collect(),
            width,
            people: 0,
            version: Version::next(),
        }
    }

    pub fn people(&self) -> usize {
        self.people
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// A row of the wrong width is ignored, and the person is left out.
    pub fn put(&mut self, person: PersonKey, groups: &Groups, row: &QuantisedEmbedding) {
        self.remove(person);
        if row.width() != self.width {
            return;
        }
        let room = self
            .open_shards
            .get(groups)
            .and_then(|open| open.last().copied());
        let number = room.unwrap_or_else(|| {
            self.shards.push(Arc::new(Shard {
                groups: groups.clone(),
                people: Vec::new(),
                rows: EmbeddingBlock::new(self.width),
            }));
            let number = self.shards.len() as u32 - 1;
            Arc::make_mut(&mut self.open_shards).insert(groups.clone(), vec![number]);
            number
        });
        let shard = Arc::make_mut(&mut self.shards[number as usize]);
        shard.people.push(person);
        shard.rows.push(row);
        if shard.people.len() == EmbeddingBlock::CAPACITY {
            Arc::make_mut(&mut self.open_shards)
                .get_mut(groups)
                .map(Vec::pop);
        }
        Arc::make_mut(&mut self.index[index_page(person)]).insert(person, number);
        (self.people, self.version) = (self.people + 1, Version::next());
    }

    /// Offers one photo of an enrolled person for the sample. A stranger presents a single photo,
    /// not a centroid.
    pub fn sample(&mut self, person: PersonKey, photo: &[f32]) {
        let is_wanted = self.sample.len() < SAMPLE_SIZE
            || (self.sample.last_key_value()).is_some_and(|(last, _)| person < *last);
        if is_wanted
            && self.contains(person)
            && let Some(photo) =
                QuantisedEmbedding::new(photo).filter(|it| it.width() == self.width)
        {
            let sample = Arc::make_mut(&mut self.sample);
            sample.insert(person, photo);
            if sample.len() > SAMPLE_SIZE {
                sample.pop_last();
            }
        }
    }

    /// Scores each sampled person's photo against every other sampled person's row.
    pub fn stranger_scores(&self) -> Vec<f32> {
        let (mut rows, mut scores) = (EmbeddingBlock::new(self.width), Vec::new());
        let enrolled = self.sample.keys().filter_map(|person| self.row(*person));
        enrolled.for_each(|row| rows.push(&row));
        for (own, photo) in self.sample.values().enumerate() {
            let others = (0..self.sample.len()).filter(|other| *other != own);
            scores.extend(others.map(|other| rows.score(other, photo)));
        }
        scores
    }

    /// Returns whether the person was present.
    pub fn remove(&mut self, person: PersonKey) -> bool {
        let Some((number, row)) = self.locate(person) else {
            return false;
        };
        let shard = Arc::make_mut(&mut self.shards[number]);
        if shard.people.len() == EmbeddingBlock::CAPACITY {
            let open = Arc::make_mut(&mut self.open_shards).entry(shard.groups.clone());
            open.or_default().push(number as u32);
        }
        shard.people.swap_remove(row);
        shard.rows.swap_remove(row);
        if self.sample.contains_key(&person) {
            Arc::make_mut(&mut self.sample).remove(&person);
        }
        Arc::make_mut(&mut self.index[index_page(person)]).remove(&person);
        (self.people, self.version) = (self.people - 1, Version::next());
        true
    }

    pub fn everyone(&self) -> impl Iterator<Item = PersonKey> {
        self.shards.iter().flat_map(|shard| &shard.people).copied()
    }

    /// Everyone, with the checksum of their row.
    pub fn checksums(&self) -> impl Iterator<Item = (PersonKey, u64)> {
        self.shards.iter().flat_map(|shard| {
            let people = shard.people.iter().enumerate();
            people.map(|(row, person)| (*person, shard.rows.get(row).checksum()))
        })
    }

    pub fn contains(&self, person: PersonKey) -> bool {
        self.index[index_page(person)].contains_key(&person)
    }

    pub fn row(&self, person: PersonKey) -> Option<QuantisedEmbedding> {
        self.locate(person)
            .map(|(shard, row)| self.shards[shard].rows.get(row))
    }

    pub fn compare(&self, person: PersonKey, probe: &QuantisedEmbedding) -> Option<Candidate> {
        let (shard, row) = self
            .locate(person)
            .filter(|_| probe.width() == self.width)?;
        let score = Score(self.shards[shard].rows.score(row, probe));
        Some(Candidate { person, score })
    }

    pub fn nearest(&self, probe: &QuantisedEmbedding) -> Nearest {
        self.nearest_each(&[probe])[0]
    }

    /// Reads the gallery from memory once, for all the probes.
    pub fn nearest_each(&self, probes: &[&QuantisedEmbedding]) -> Vec<Nearest> {
        let floor = |top: &Nearest| top[1].map_or(f32::NEG_INFINITY, |second| second.score.0);
        let mut tops = vec![[None; 2]; probes.len()];
        for shard in &self.shards {
            let each = probes.iter().zip(&mut tops);
            for (probe, top) in each.filter(|(probe, _)| probe.width() == self.width) {
                shard.rows.search(probe, floor(top), &mut |row, score| {
                    let (person, score) = (shard.people[row], Score(score));
                    top[1] = Some(Candidate { person, score });
                    if top[0].is_none_or(|best| score > best.score) {
                        top.swap(0, 1);
                    }
                    floor(top)
                });
            }
        }
        tops
    }

    /// The person's shard, and their row in it.
    fn locate(&self, person: PersonKey) -> Option<(usize, usize)> {
        let shard = *self.index[index_page(person)].get(&person)? as usize;
        let mut people = self.shards[shard].people.iter();
        Some((shard, people.position(|key| *key == person)?))
    }
}

fn index_page(person: PersonKey) -> usize {
    person.0[0].into()
}
