//! Made-up people, whose faces score what a test wants.

use menshen_access::PersonKey;

use crate::gallery::Groups;

pub const WIDTH: usize = 128;

pub fn key(person: usize) -> PersonKey {
    PersonKey((person as u128).to_le_bytes())
}

pub fn groups(names: &[&str]) -> Groups {
    names.iter().map(|name| name.parse().unwrap()).collect()
}

/// Scores zero against any other of the first 64.
pub fn face(person: usize) -> Vec<f32> {
    like(person, 1.0)
}

/// Scores `cosine` against that person's face, and zero against the others'.
pub fn like(person: usize, cosine: f32) -> Vec<f32> {
    let mut vector = vec![0.0; WIDTH];
    (vector[2 * person], vector[2 * person + 1]) = (cosine, (1.0 - cosine * cosine).sqrt());
    vector
}
