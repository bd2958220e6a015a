//! All that a decision needs to know, as of one entry in the change log.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::Gallery;
use super::matching::centre;
use crate::store::{
    Change, ChangeNumber, Changes, Digest, Fingerprint, Gate, PersonKey, Template, Zone, ZoneId,
};

/// Cheap to clone: a change copies only the part that it touches.
#[derive(Clone, Default)]
pub struct Snapshot {
    as_of: ChangeNumber,
    galleries: HashMap<Fingerprint, Gallery>,
    zones: Arc<HashMap<ZoneId, Zone>>,
    gates: Arc<HashMap<Digest, Gate>>,
}

impl Snapshot {
    pub fn as_of(&self) -> ChangeNumber {
        self.as_of
    }

    pub fn gallery(&self, model: &Fingerprint) -> Option<&Gallery> {
        self.galleries.get(model)
    }

    /// How many people have templates from models other than this one.
    pub fn enrolled_by_other_models(&self, model: &Fingerprint) -> usize {
        let others = self.galleries.iter().filter(|(other, _)| *other != model);
        others.map(|(_, gallery)| gallery.people()).sum()
    }

    pub fn zone(&self, id: &ZoneId) -> Option<&Zone> {
        self.zones.get(id)
    }

    pub fn gate(&self, token_hash: &Digest) -> Option<&Gate> {
        self.gates.get(token_hash)
    }

    pub fn apply(&mut self, changes: Changes) {
        for change in changes.list {
            match change {
                Change::Person { key, templates } => self.set_person(key, &templates),
                Change::PersonErased(key) => self.set_person(key, &[]),
                Change::Zone(zone) => {
                    Arc::make_mut(&mut self.zones).insert(zone.id.clone(), zone);
                }
                Change::Gate(gate) => {
                    let gates = Arc::make_mut(&mut self.gates);
                    gates.retain(|_, known| known.key != gate.key);
                    gates.insert(gate.token_hash, gate);
                }
                Change::GateRevoked(key) => {
                    Arc::make_mut(&mut self.gates).retain(|_, gate| gate.key != key);
                }
            }
        }
        self.as_of = changes.through;
    }

    fn set_person(&mut self, person: PersonKey, templates: &[Template]) {
        for Template { model, vector } in templates {
            self.galleries
                .entry(model.clone())
                .or_insert_with(|| Gallery::new(vector.len()));
        }
        for (model, gallery) in &mut self.galleries {
            match centre(templates.iter().filter(|template| template.model == *model)) {
                none if none.is_empty() => gallery.remove(person),
                centre => gallery.put(person, &centre),
            }
        }
    }
}

/// The newest snapshot. Reading it takes no lock.
#[derive(Clone, Default)]
pub struct LiveSnapshot(Arc<ArcSwap<Snapshot>>);

impl LiveSnapshot {
    pub fn now(&self) -> Arc<Snapshot> {
        self.0.load_full()
    }

    /// For the one reader of the change log that keeps this current.
    pub fn follower(&self) -> impl FnMut(Changes) + Send + 'static {
        let live = self.clone();
        move |changes| {
            let mut next = Snapshot::clone(&live.now());
            next.apply(changes);
            live.0.store(Arc::new(next));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_model_has_its_own_gallery_and_erasure_empties_them_all() {
        let (key, model) = (PersonKey([1; 16]), |name: &str| Fingerprint(name.into()));
        let template = |name, vector: [f32; 2]| Template {
            model: model(name),
            vector: vector.to_vec().into(),
        };
        let only = |change| Changes {
            list: vec![change],
            through: ChangeNumber::default(),
        };
        let best = |snapshot: &Snapshot, name| {
            let [best, _] = snapshot.gallery(&model(name))?.nearest(&[1.0, 0.0]);
            best.map(|best| (best.score.0 * 100.0).round())
        };
        let templates = vec![
            template("old", [1.0, 0.0]),
            template("old", [0.0, 1.0]),
            template("new", [0.0, 1.0]),
        ];
        let mut snapshot = Snapshot::default();

        snapshot.apply(only(Change::Person { key, templates }));
        let scores = ["old", "new", "other"].map(|name| best(&snapshot, name));
        assert_eq!(scores, [Some(71.0), Some(0.0), None]);

        snapshot.apply(only(Change::PersonErased(key)));
        assert_eq!(["old", "new"].map(|name| best(&snapshot, name)), [None; 2]);
    }
}
