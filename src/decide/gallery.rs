//! One model's templates in memory, as int8, and the exact search through them.

use std::sync::Arc;

use crate::store::{PersonKey, Score};

/// A change copies one shard, while searches go on in the old one.
const SHARDS: usize = 256;
/// A probe keeps 12 bits, so nearly all of a score's error is the stored row's.
const PROBE_RANGE: f32 = 2047.0;
/// The longest run of products that cannot overflow an `i32`.
const RUN: usize = 4096;

#[derive(Clone)]
pub struct Gallery {
    shards: Vec<Arc<Shard>>,
    width: usize,
    people: usize,
}

#[derive(Clone, Default)]
struct Shard {
    /// Each row's person, and the factor that gives the row unit length.
    people: Vec<(PersonKey, f32)>,
    rows: Vec<i8>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub person: PersonKey,
    pub score: Score,
}

impl Gallery {
    pub fn new(width: usize) -> Self {
        Self {
            shards: std::iter::repeat_n(Arc::default(), SHARDS).collect(),
            width,
            people: 0,
        }
    }

    pub fn people(&self) -> usize {
        self.people
    }

    /// Sets the person's row to the direction of `vector`. One that has none, or is of another
    /// width, leaves them out.
    pub fn put(&mut self, person: PersonKey, vector: &[f32]) {
        self.remove(person);
        if let Some((row, scale)) = self.quantise(vector, i8::MAX.into()) {
            let shard = Arc::make_mut(&mut self.shards[usize::from(person.0[0])]);
            shard.people.push((person, scale));
            shard.rows.extend(row.iter().map(|value| *value as i8));
            self.people += 1;
        }
    }

    pub fn remove(&mut self, person: PersonKey) {
        let shard = &mut self.shards[usize::from(person.0[0])];
        if let Some(index) = shard.people.iter().position(|(key, _)| *key == person) {
            let shard = Arc::make_mut(shard);
            shard.people.swap_remove(index);
            let last = shard.rows.len() - self.width;
            shard.rows.copy_within(last.., index * self.width);
            shard.rows[last..].fill(0);
            shard.rows.truncate(last);
            self.people -= 1;
        }
    }

    /// The best match and the runner-up.
    pub fn nearest(&self, probe: &[f32]) -> [Option<Candidate>; 2] {
        let mut top: [Option<Candidate>; 2] = [None, None];
        let Some((probe, probe_scale)) = self.quantise(probe, PROBE_RANGE) else {
            return top;
        };
        for shard in &self.shards {
            for (&(person, scale), row) in shard.people.iter().zip(shard.rows.chunks(self.width)) {
                let score = Score(dot(row, &probe) * scale * probe_scale);
                let beats = |held: Option<Candidate>| held.is_none_or(|held| score > held.score);
                if beats(top[0]) {
                    top = [Some(Candidate { person, score }), top[0]];
                } else if beats(top[1]) {
                    top[1] = Some(Candidate { person, score });
                }
            }
        }
        top
    }

    /// Whole numbers within ±`range`, and the factor that gives them unit length.
    fn quantise(&self, vector: &[f32], range: f32) -> Option<(Vec<i16>, f32)> {
        let peak = vector.iter().fold(0.0, |peak, v| v.abs().max(peak));
        if vector.len() != self.width || !peak.is_normal() || vector.iter().any(|v| v.is_nan()) {
            return None;
        }
        let whole = |value: &f32| (value / peak * range).round() as i16;
        let values: Vec<i16> = vector.iter().map(whole).collect();
        let squares: f32 = values.iter().map(|v| f32::from(*v).powi(2)).sum();
        Some((values, squares.sqrt().recip()))
    }
}

fn dot(row: &[i8], probe: &[i16]) -> f32 {
    let run = |(row, probe): (&[i8], &[i16])| {
        let products = row.iter().zip(probe);
        let products = products.map(|(a, b)| i32::from(*a) * i32::from(*b));
        products.sum::<i32>() as f32
    };
    row.chunks(RUN).zip(probe.chunks(RUN)).map(run).sum()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::decide::matching::cosine;

    #[test]
    fn after_any_changes_the_search_agrees_with_a_float_scan() {
        const ERROR: f32 = 0.004;
        for (seed, width) in [(1, 33), (2, 192), (3, 256), (4, RUN + 5)] {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut gallery, mut truth) = (Gallery::new(width), HashMap::new());
            for _ in 0..60 {
                // Few shards and few people, so that rows are replaced and moved.
                let mut person = PersonKey([rng.u8(..2); 16]);
                person.0[1] = rng.u8(..6);
                let vector: Vec<f32> = (0..width).map(|_| rng.f32() - 0.5).collect();
                let probe: Vec<f32> = vector.iter().map(|v| v + rng.f32() - 0.5).collect();
                if rng.u8(..3) == 0 {
                    gallery.remove(person);
                    truth.remove(&person);
                } else {
                    gallery.put(person, &vector);
                    truth.insert(person, vector);
                }

                let mut exact: Vec<f32> = truth.values().map(|v| cosine(v, &probe).0).collect();
                exact.sort_by(|a, b| b.total_cmp(a));
                let found: Vec<_> = gallery.nearest(&probe).into_iter().flatten().collect();
                assert_eq!(gallery.people(), truth.len());
                assert_eq!(found.len(), truth.len().min(2));
                for (found, exact) in found.iter().zip(exact) {
                    let own = cosine(&truth[&found.person], &probe).0;
                    assert!((found.score.0 - exact).abs() < ERROR, "seed {seed}");
                    assert!((found.score.0 - own).abs() < ERROR, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_vector_with_no_direction_or_another_width_matches_nobody() {
        let mut gallery = Gallery::new(2);
        gallery.put(PersonKey([1; 16]), &[1.0, 0.0]);

        for odd in [
            &[0.0, 0.0][..],
            &[1.0, f32::NAN],
            &[f32::INFINITY, 0.0],
            &[1.0],
        ] {
            gallery.put(PersonKey([2; 16]), odd);
            assert_eq!((gallery.people(), gallery.nearest(odd)), (1, [None, None]));
        }
    }

    #[test]
    fn a_copy_taken_earlier_does_not_see_a_change() {
        let mut gallery = Gallery::new(2);
        gallery.put(PersonKey([1; 16]), &[1.0, 0.0]);
        let earlier = gallery.clone();

        gallery.remove(PersonKey([1; 16]));

        assert!(earlier.nearest(&[1.0, 0.0])[0].is_some());
        assert!(gallery.nearest(&[1.0, 0.0])[0].is_none());
    }
}
