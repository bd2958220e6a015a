//! A campus's recently seen people, who are searched before the whole gallery. A hit has no
//! runner-up to be checked against, so only people with no look-alike are held.

use std::collections::{BTreeMap, HashMap};

use menshen_access::{PersonKey, Score};
use models::Direction;

use crate::gallery::{Gallery, Groups, Nearest, Version};

pub struct HotSet {
    capacity: usize,
    /// Each recent person's place in LRU order, and the reverse map.
    turns: HashMap<PersonKey, u64>,
    by_turn: BTreeMap<u64, PersonKey>,
    /// Recent people who have not been compared with the gallery yet.
    unvetted: BTreeMap<u64, PersonKey>,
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
            turns: HashMap::new(),
            by_turn: BTreeMap::new(),
            unvetted: BTreeMap::new(),
            rows: Gallery::new(width),
            width,
            version: None,
        }
    }

    pub fn nearest(&self, gallery: &Gallery, probe: &Direction) -> Nearest {
        match self.version == Some(gallery.version()) {
            true => self.rows.nearest(probe),
            false => [None; 2],
        }
    }

    pub fn saw(&mut self, person: PersonKey) {
        let turn = self
            .by_turn
            .last_key_value()
            .map_or(0, |(turn, _)| turn + 1);
        let earlier = self.turns.insert(person, turn);
        earlier.map(|earlier| self.by_turn.remove(&earlier));
        self.by_turn.insert(turn, person);
        if earlier.is_none_or(|earlier| self.unvetted.remove(&earlier).is_some()) {
            self.unvetted.insert(turn, person);
        }
        if self.by_turn.len() > self.capacity
            && let Some((turn, oldest)) = self.by_turn.pop_first()
        {
            self.turns.remove(&oldest);
            self.unvetted.remove(&turn);
            self.rows.remove(oldest);
        }
    }

    /// Up to `limit` people for [`without_look_alikes`], latest first. If the gallery has changed,
    /// every row is dropped and must be checked again.
    pub fn take_unvetted(&mut self, gallery: &Gallery, most: usize) -> Vec<PersonKey> {
        if self.version.replace(gallery.version()) != Some(gallery.version()) {
            self.rows = Gallery::new(self.width);
            self.turns.retain(|person, _| gallery.contains(*person));
            self.by_turn.retain(|_, person| gallery.contains(*person));
            self.unvetted = self.by_turn.clone();
        }
        let latest = std::iter::from_fn(|| self.unvetted.pop_last());
        latest.take(most).map(|(_, person)| person).collect()
    }

    pub fn hold(&mut self, gallery: &Gallery, vetted: Vec<(PersonKey, Direction)>) {
        for (person, row) in vetted {
            if self.version == Some(gallery.version()) && self.turns.contains_key(&person) {
                self.rows.put(person, &Groups::new(), &row);
            }
        }
    }
}

/// Those of `people` against whom nobody else scores `limit`. It scans the gallery, so call it with
/// no lock held.
pub fn vet(gallery: &Gallery, people: Vec<PersonKey>, limit: Score) -> Vec<(PersonKey, Direction)> {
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
        gallery.put(key(person), &Groups::new(), &Direction::of(face).unwrap());
    }

    fn held(hot: &HotSet, gallery: &Gallery) -> Vec<usize> {
        let finds = |person: &usize| {
            let [best, _] = hot.nearest(gallery, &Direction::of(&face(*person)).unwrap());
            best.is_some_and(|best| best.person == key(*person))
        };
        (0..5).filter(finds).collect()
    }

    fn tidy(hot: &mut HotSet, gallery: &Gallery) {
        let people = hot.take_unvetted(gallery, 10);
        hot.hold(gallery, vet(gallery, people, Score(0.45)));
    }

    #[test]
    fn it_holds_the_latest_people_and_loses_one_at_once_to_a_twin_or_an_erasure() {
        let (mut gallery, mut hot) = (Gallery::new(WIDTH), HotSet::new(3, WIDTH));
        (0..5).for_each(|person| enrol(&mut gallery, person, &face(person)));
        for person in [0, 1, 2, 0, 3] {
            hot.saw(key(person));
            tidy(&mut hot, &gallery);
        }
        assert_eq!(held(&hot, &gallery), [0, 2, 3]);

        enrol(&mut gallery, 9, &like(2, 0.5));
        assert!(held(&hot, &gallery).is_empty());
        tidy(&mut hot, &gallery);
        assert_eq!(held(&hot, &gallery), [0, 3]);

        gallery.remove(key(0));
        assert!(held(&hot, &gallery).is_empty());
        tidy(&mut hot, &gallery);
        assert_eq!((held(&hot, &gallery), hot.rows.people()), (vec![3], 1));
        assert!(!hot.turns.contains_key(&key(0)));
    }
}
