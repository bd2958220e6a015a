//! Looks up a name among those of its kind, and rejects a new one that is too similar to another.

use std::collections::{BTreeMap, BTreeSet};

use menshen_text::{closest_match, confusable_skeleton, is_likely_typo, loose_key};

/// The limit on groups, and on campuses.
const MOST: usize = 5000;

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("there is no {kind} {name:?}; {}", nearest.as_ref().map_or_else(|| how_to_add(kind), |it| format!("did you mean {it:?}?")))]
    Unknown {
        kind: &'static str,
        name: String,
        nearest: Option<String>,
    },
    #[error(
        "the {kind} {name:?} would be new, and is nearly {nearest:?}; if it is meant, {}",
        if *kind == "zone" { "give it an id that differs more".to_owned() } else { how_to_add(kind) }
    )]
    TooSimilar {
        kind: &'static str,
        name: String,
        nearest: String,
    },
    #[error("that {0} would be one more than the {MOST} that a node may have")]
    TooMany(&'static str),
}

fn how_to_add(kind: &str) -> String {
    match kind {
        "group" => "add it with `menshen people groups --add NAME`".to_owned(),
        "campus" => "add it with `menshen campuses set ID`".to_owned(),
        _ => "create it first".to_owned(),
    }
}

/// The names of one kind.
pub struct Names<T> {
    kind: &'static str,
    known: BTreeMap<T, ComparisonKeys>,
}

struct ComparisonKeys {
    appearance: String,
    in_lower_case: String,
    letters: String,
}

impl ComparisonKeys {
    fn new(name: &str) -> Self {
        Self {
            appearance: confusable_skeleton(name),
            in_lower_case: confusable_skeleton(&name.to_lowercase()),
            letters: loose_key(name),
        }
    }
}

impl<T: AsRef<str> + Clone + Ord> Names<T> {
    pub fn new(kind: &'static str, known: impl IntoIterator<Item = T>) -> Self {
        let known = known
            .into_iter()
            .map(|it| (ComparisonKeys::new(it.as_ref()), it));
        let known = known.map(|(forms, name)| (name, forms)).collect();
        Self { kind, known }
    }

    fn find_by(&self, name: &T, form: fn(&ComparisonKeys) -> &str) -> Option<T> {
        if self.known.contains_key(name) {
            return Some(name.clone());
        }
        let wanted = ComparisonKeys::new(name.as_ref());
        let alike = self.known.iter().find(|(_, it)| form(it) == form(&wanted));
        alike.map(|(name, _)| name.clone())
    }

    /// Returns the stored spelling of a name that looks the same.
    pub fn find(&self, name: &T) -> Option<T> {
        self.find_by(name, |it| &it.appearance)
    }

    /// Like [`Self::find`], for imported files, in which people type names in any case.
    pub fn find_in_any_case(&self, name: &T) -> Option<T> {
        self.find_by(name, |it| &it.in_lower_case)
    }

    pub fn require(&self, name: &T) -> Result<T, NameError> {
        self.find(name).ok_or_else(|| NameError::Unknown {
            kind: self.kind,
            name: name.as_ref().to_owned(),
            nearest: closest_match(name.as_ref(), self.iter().map(T::as_ref)).map(str::to_owned),
        })
    }

    /// Resolves each name to its stored spelling. All must exist, except those in `unchecked`.
    pub fn require_all(
        &self,
        names: &BTreeSet<T>,
        unchecked: &BTreeSet<T>,
    ) -> Result<BTreeSet<T>, NameError> {
        let one = |name| {
            unchecked
                .get(name)
                .cloned()
                .map_or_else(|| self.require(name), Ok)
        };
        names.iter().map(one).collect()
    }

    /// Returns the stored spelling, or adds the name and returns a notice that it is new.
    pub fn find_or_add(&mut self, name: &T) -> Result<(T, Option<String>), NameError> {
        if let Some(known) = self.find(name) {
            return Ok((known, None));
        }
        let (kind, text) = (self.kind, name.as_ref());
        let forms = ComparisonKeys::new(text);
        let mut close = self
            .known
            .iter()
            .filter(|(_, it)| strsim::osa_distance(&it.letters, &forms.letters) < 2);
        self.check_capacity()?;
        if let Some((near, _)) = close.find(|(it, _)| is_likely_typo(text, it.as_ref())) {
            let [name, nearest] = [text, near.as_ref()].map(str::to_owned);
            return Err(NameError::TooSimilar {
                kind,
                name,
                nearest,
            });
        }
        self.known.insert(name.clone(), forms);
        Ok((name.clone(), Some(format!("the {kind} {text:?} is new"))))
    }

    /// Checks a new name that cannot be added any other way. It is rejected only if it differs from
    /// another just in case or punctuation; a near match gets a notice.
    pub fn check_similar(&self, name: &T) -> Result<Option<String>, NameError> {
        let (kind, text) = (self.kind, name.as_ref());
        let forms = ComparisonKeys::new(text);
        let distance = |it: &ComparisonKeys| strsim::osa_distance(&it.letters, &forms.letters);
        let Some((near, known)) = self.known.iter().min_by_key(|(_, it)| distance(it)) else {
            return Ok(None);
        };
        let [name, nearest] = [text, near.as_ref()].map(str::to_owned);
        match distance(known) {
            0 if !forms.letters.is_empty() => Err(NameError::TooSimilar {
                kind,
                name,
                nearest,
            }),
            1 => Ok(Some(format!(
                "the {kind} {name:?} is new, and is not {nearest:?}"
            ))),
            _ => Ok(None),
        }
    }

    /// Fails if no further name may be added.
    pub fn check_capacity(&self) -> Result<(), NameError> {
        (self.known.len() < MOST)
            .then_some(())
            .ok_or(NameError::TooMany(self.kind))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.known.keys()
    }

    pub fn collisions(&self) -> Vec<Collision> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for name in self.iter().map(T::as_ref) {
            // Folding the case last joins the names that look alike, too.
            alike
                .entry(confusable_skeleton(name).to_lowercase())
                .or_default()
                .push(name.to_owned());
        }
        let several = alike.into_values().filter(|names| names.len() > 1);
        several.map(|names| (self.kind, names)).collect()
    }
}

/// A kind of name, and stored names of that kind that look the same, or differ only in case.
pub type Collision = (&'static str, Vec<String>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_case_collide() {
        let found = Names::new("group", ["Sales", "sales", "scales"]).collisions();

        assert_eq!(found, [("group", vec!["Sales".into(), "sales".into()])]);
    }
}
