//! Compares names: normalisation, look-alike characters and likely typos.

use unicode_normalization::UnicodeNormalization;

/// Shorter names differ by one letter on purpose.
const MIN_TYPO_LENGTH: usize = 4;

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
}

/// Applies NFKC, collapses whitespace and removes invisible characters.
pub fn normalize_name(name: &str) -> String {
    let usual: String = name.chars().filter(|c| !is_invisible(*c)).nfkc().collect();
    Vec::from_iter(usual.split_whitespace()).join(" ")
}

/// A key that is equal for names that look the same, such as with a Cyrillic А for an A. It is not
/// for display.
pub fn confusable_skeleton(name: &str) -> String {
    let mut skeleton = String::new();
    for c in normalize_name(name).chars() {
        match c {
            // Unicode confuses 1 with l and 0 with O, but people type them as different keys.
            _ if c.is_ascii() => skeleton.push(c),
            '—' | '―' => skeleton.push('-'),
            _ => skeleton.extend(unicode_security::skeleton(c.encode_utf8(&mut [0; 4]))),
        }
    }
    skeleton
}

/// A key that is equal for names that differ only in case, spaces and punctuation.
pub fn loose_key(name: &str) -> String {
    // A search makes one for every person, and these steps change no plain ASCII.
    let lower = match name.bytes().all(|it| matches!(it, b' '..=b'~')) {
        true => name.to_ascii_lowercase(),
        false => confusable_skeleton(&normalize_name(name).to_lowercase()),
    };
    lower.replace(|c: char| c.is_whitespace() || c.is_ascii_punctuation(), "")
}

/// Whether a new name is probably a typo of a known one. `floor-1` and `floor-2` are distinct, as
/// are `team a` and `team b`, and 华东部 and 华南部.
pub fn is_likely_typo(new: &str, known: &str) -> bool {
    let labels = |name: &str| {
        let words = name.split(|c: char| !c.is_alphabetic());
        let short = words
            .filter(|word| (1..=2).contains(&word.len()))
            .map(str::to_lowercase);
        let numbers = name
            .split(|c: char| !c.is_ascii_digit())
            .filter(|it| !it.is_empty());
        (
            Vec::from_iter(short),
            Vec::from_iter(numbers.map(str::to_owned)),
        )
    };
    let ([a, b], [of_a, of_b]) = ([new, known].map(loose_key), [new, known].map(labels));
    let is_long = |it: &str| it.is_ascii() && it.len() >= MIN_TYPO_LENGTH;
    a == b && of_a.1 == of_b.1
        || is_long(&a) && is_long(&b) && of_a == of_b && strsim::osa_distance(&a, &b) == 1
}

/// The known name to suggest, if any is close enough.
pub fn closest_match<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = loose_key(name);
    let distances = known.map(|it| (strsim::osa_distance(&wanted, &loose_key(it)), it));
    let max_distance = wanted.chars().count().div_ceil(3);
    distances
        .min()
        .filter(|(distance, _)| *distance <= max_distance)
        .map(|(_, it)| it)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_looks_the_same_is_the_same_and_nothing_else() {
        for (a, b) in [
            ("００１２", "0012"),
            ("Zoe\u{308}", "Zoë"),
            ("R\u{200b}&D", "R&D"),
            ("a\u{a0} b", "a b"),
            ("E‑7", "E-7"),
            ("\u{410}17", "A17"),
            ("研发（一）", "研发(一)"),
        ] {
            assert_eq!(confusable_skeleton(a), confusable_skeleton(b));
        }
        for (a, b) in [
            ("12", "012"),
            ("l1", "11"),
            ("e7", "E7"),
            ("Zoe", "Zoë"),
            ("O", "0"),
        ] {
            assert_ne!(confusable_skeleton(a), confusable_skeleton(b));
        }
    }

    #[test]
    fn a_slip_is_told_from_a_sibling() {
        for (new, known) in [
            ("nroth", "north"),
            ("contractor", "contractors"),
            ("hr", "HR"),
            ("R & D", "R&D"),
        ] {
            assert!(is_likely_typo(new, known), "{new}");
        }
        for (new, known) in [
            ("floor-1", "floor-2"),
            ("room 1-12", "room 11-2"),
            ("team a", "team b"),
            ("east", "west"),
            ("north", "south"),
            ("lab", "law"),
            ("华东销售部", "华南销售部"),
        ] {
            assert!(!is_likely_typo(new, known), "{new}");
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn tidying_changes_no_appearance(name in "[a-zＡ-Ｚ０-９é张 \u{3000}\u{200b}\u{301}‑-]{0,12}") {
            prop_assert_eq!(confusable_skeleton(&normalize_name(&name)), confusable_skeleton(&name));
        }
    }
}
