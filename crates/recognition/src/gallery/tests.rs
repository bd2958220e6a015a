use super::*;
use crate::matching::cosine;
use crate::testing::{groups, key};

fn along(vector: &[f32]) -> QuantisedEmbedding {
    QuantisedEmbedding::new(vector).unwrap()
}

#[test]
fn after_any_changes_the_search_agrees_with_a_float_scan() {
    const ERROR: f32 = 0.005;
    let sets = [groups(&[]), groups(&[]), groups(&[]), groups(&["lab"])];
    for (seed, width, changes) in [
        (1, 33, 10 * EmbeddingBlock::CAPACITY),
        (2, 192, 200),
        (3, 256, 200),
        (4, 4096, 40),
    ] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut gallery, mut truth) = (Gallery::new(width), HashMap::new());
        for change in 0..changes {
            // Few people, so that shards fill, and rows are replaced and moved.
            let (person, set) = (key(rng.usize(..changes / 3)), &sets[rng.usize(..4)]);
            let vector: Vec<f32> = (0..width).map(|_| rng.f32() - 0.5).collect();
            let probe: Vec<f32> = vector.iter().map(|v| v + rng.f32() - 0.5).collect();
            if rng.u8(..4) == 0 {
                assert_eq!(gallery.remove(person), truth.remove(&person).is_some());
            } else {
                gallery.put(person, set, &along(&vector));
                truth.insert(person, (vector, set));
            }
            if change % (changes / 20) != 0 {
                continue;
            }

            let exact = |person| cosine(&truth[person].0, &probe).0;
            let mut best: Vec<f32> = truth.keys().map(exact).collect();
            best.sort_by(|a, b| b.total_cmp(a));
            let both = gallery.nearest_each(&[&along(&vec![1.0; width]), &along(&probe)]);
            let found: Vec<_> = both[1].into_iter().flatten().collect();
            assert_eq!(gallery.people(), truth.len());
            assert_eq!(found.len(), truth.len().min(2));
            for (found, best) in found.iter().zip(best) {
                let (own, set) = &truth[&found.person];
                assert!((found.score.0 - best).abs() < ERROR, "seed {seed}");
                assert!((found.score.0 - cosine(own, &probe).0).abs() < ERROR);
                assert_eq!(gallery.compare(found.person, &along(&probe)), Some(*found));
                let (shard, _) = gallery.locate(found.person).unwrap();
                assert_eq!(&gallery.shards[shard].groups, *set);
            }
        }
        let limit = changes / 3 / EmbeddingBlock::CAPACITY + 2;
        assert!(gallery.shards.len() <= limit, "room was not used again");
    }
}

#[test]
fn a_vector_with_no_direction_or_another_width_matches_nobody() {
    for odd in [[0.0, 0.0], [1.0, f32::NAN], [f32::INFINITY, 0.0]] {
        assert!(QuantisedEmbedding::new(&odd).is_none());
    }
    let (mut gallery, narrow) = (Gallery::new(2), along(&[1.0]));
    gallery.put(key(1), &groups(&[]), &along(&[1.0, 0.0]));

    gallery.put(key(2), &groups(&[]), &narrow);

    assert_eq!((gallery.people(), gallery.nearest(&narrow)), (1, [None; 2]));
    assert_eq!(gallery.compare(key(1), &narrow), None);
}

#[test]
fn a_copy_taken_earlier_does_not_see_a_change() {
    let (mut gallery, face) = (Gallery::new(2), along(&[1.0, 0.0]));
    gallery.put(key(1), &groups(&[]), &face);
    let earlier = gallery.clone();

    gallery.remove(key(1));

    assert!(earlier.nearest(&face)[0].is_some());
    assert!(gallery.nearest(&face)[0].is_none());
    assert_ne!(gallery.version(), earlier.version());
}
