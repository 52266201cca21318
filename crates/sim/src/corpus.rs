//! Runs a fuzz target on its seeds and on seeded damage to them, so that none rots between fuzzing runs.

use std::path::Path;
use std::{fs, panic};

const MUTATIONS_PER_SEED: u64 = 25;

pub fn seeds(repository: &str, target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(repository).join("fuzz/seeds").join(target);
    fs::read_dir(folder).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect()
}

fn mutated(input: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    const AWKWARD: [&str; 9] = ["", "0", "-", "999999999999", "e308", "null", "\"", "é", "$"];
    let start = rng.usize(..input.len());
    let end = input.len().min(start + rng.usize(..3));
    [&input[..start], rng.choice(AWKWARD).unwrap().as_bytes(), &input[end..]].concat()
}

pub fn assert_survives(name: &str, target: fn(&[u8]), input: &[u8]) {
    let outcome = panic::catch_unwind(|| target(input));
    assert!(outcome.is_ok(), "{name} failed on {}", String::from_utf8_lossy(input));
}

pub fn assert_survives_damage(name: &str, target: fn(&[u8]), seed: &[u8]) {
    assert_survives(name, target, seed);
    for number in 0..MUTATIONS_PER_SEED {
        assert_survives(name, target, &mutated(seed, &mut fastrand::Rng::with_seed(number)));
    }
}
