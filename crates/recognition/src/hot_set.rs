//! A campus's recently seen people, who are searched before the whole gallery. A hit has no
//! runner-up to be checked against, so only people with no look-alike are held.

use std::collections::{BTreeMap, HashMap};

use menshen_access::{PersonKey, Score};
use models::QuantisedEmbedding;

use crate::gallery::{Gallery, Groups, Nearest, Version};

pub struct HotSet {
    capacity: usize,
    /// Each recent person's place in LRU order, and the reverse map.
    sequence_of: HashMap<PersonKey, u64>,
    by_sequence: BTreeMap<u64, PersonKey>,
    /// Recent people who have not been compared with the gallery yet.
    unchecked: BTreeMap<u64, PersonKey>,
    rows: Gallery,
    width: usize,
    /// The gallery version that `rows` were checked against. Another version may have lost one of
    /// them, or gained a twin.
    version: Option<Version>,
}

impl HotSet {
    pub fn new(capacity: usize, width: usize) -> Self {
        Self {
            capacity,
            sequence_of: HashMap::new(),
            by_sequence: BTreeMap::new(),
            unchecked: BTreeMap::new(),
            rows: Gallery::new(width),
            width,
            version: None,
        }
    }

    pub fn nearest(&self, gallery: &Gallery, probe: &QuantisedEmbedding) -> Nearest {
        match self.version == Some(gallery.version()) {
            true => self.rows.nearest(probe),
            false => [None; 2],
        }
    }

    pub fn touch(&mut self, person: PersonKey) {
        let sequence = self
            .by_sequence
            .last_key_value()
            .map_or(0, |(sequence, _)| sequence + 1);
        let earlier = self.sequence_of.insert(person, sequence);
        earlier.map(|earlier| self.by_sequence.remove(&earlier));
        self.by_sequence.insert(sequence, person);
        if earlier.is_none_or(|earlier| self.unchecked.remove(&earlier).is_some()) {
            self.unchecked.insert(sequence, person);
        }
        if self.by_sequence.len() > self.capacity
            && let Some((sequence, oldest)) = self.by_sequence.pop_first()
        {
            self.sequence_of.remove(&oldest);
            self.unchecked.remove(&sequence);
            self.rows.remove(oldest);
        }
    }

    /// Up to `limit` people for [`without_look_alikes`], latest first. If the gallery has changed,
    /// every row is dropped and must be checked again.
    pub fn take_unchecked(&mut self, gallery: &Gallery, limit: usize) -> Vec<PersonKey> {
        if self.version.replace(gallery.version()) != Some(gallery.version()) {
            self.rows = Gallery::new(self.width);
            self.sequence_of
                .retain(|person, _| gallery.contains(*person));
            self.by_sequence
                .retain(|_, person| gallery.contains(*person));
            self.unchecked = self.by_sequence.clone();
        }
        let latest = std::iter::from_fn(|| self.unchecked.pop_last());
        latest.take(limit).map(|(_, person)| person).collect()
    }

    pub fn insert(&mut self, gallery: &Gallery, checked: Vec<(PersonKey, QuantisedEmbedding)>) {
        for (person, row) in checked {
            if self.version == Some(gallery.version()) && self.sequence_of.contains_key(&person) {
                self.rows.put(person, &Groups::new(), &row);
            }
        }
    }
}

/// Those of `people` against whom nobody else scores `limit`. It scans the gallery, so call it with
/// no lock held.
pub fn without_look_alikes(
    gallery: &Gallery,
    people: Vec<PersonKey>,
    limit: Score,
) -> Vec<(PersonKey, QuantisedEmbedding)> {
    let with_row = |person| Some((person, gallery.row(person)?));
    let mut people: Vec<_> = people.into_iter().filter_map(with_row).collect();
    let rows: Vec<_> = people.iter().map(|(_, row)| row).collect();
    let mut nearest = gallery.nearest_each(&rows).into_iter();
    people.retain(|(person, _)| {
        let mut two = nearest.next().into_iter().flatten().flatten();
        two.all(|other| other.person == *person || other.score < limit)
    });
    people
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{WIDTH, face, key, like};

    fn enrol(gallery: &mut Gallery, person: usize, face: &[f32]) {
        gallery.put(
            key(person),
            &Groups::new(),
            &QuantisedEmbedding::new(face).unwrap(),
        );
    }

    fn held(hot: &HotSet, gallery: &Gallery) -> Vec<usize> {
        let finds = |person: &usize| {
            let [best, _] = hot.nearest(gallery, &QuantisedEmbedding::new(&face(*person)).unwrap());
            best.is_some_and(|best| best.person == key(*person))
        };
        (0..5).filter(finds).collect()
    }

    fn refresh(hot: &mut HotSet, gallery: &Gallery) {
        let people = hot.take_unchecked(gallery, 10);
        hot.insert(gallery, without_look_alikes(gallery, people, Score(0.45)));
    }

    #[test]
    fn it_holds_the_latest_people_and_loses_one_at_once_to_a_twin_or_an_erasure() {
        let (mut gallery, mut hot) = (Gallery::new(WIDTH), HotSet::new(3, WIDTH));
        (0..5).for_each(|person| enrol(&mut gallery, person, &face(person)));
        for person in [0, 1, 2, 0, 3] {
            hot.touch(key(person));
            refresh(&mut hot, &gallery);
        }
        assert_eq!(held(&hot, &gallery), [0, 2, 3]);

        enrol(&mut gallery, 9, &like(2, 0.5));
        assert!(held(&hot, &gallery).is_empty());
        refresh(&mut hot, &gallery);
        assert_eq!(held(&hot, &gallery), [0, 3]);

        gallery.remove(key(0));
        assert!(held(&hot, &gallery).is_empty());
        refresh(&mut hot, &gallery);
        assert_eq!((held(&hot, &gallery), hot.rows.people()), (vec![3], 1));
        assert!(!hot.sequence_of.contains_key(&key(0)));
    }
}
