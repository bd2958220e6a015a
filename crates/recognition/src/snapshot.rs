//! All that a decision needs to know, as of one entry in the change log.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use menshen_access::{
    CampusId, Change, ChangeNumber, Changes, Digest, Fingerprint, Gate, GateKey, Grant, PersonKey,
    Score, Template, Zone, ZoneId,
};
use menshen_runtime::memory_budget::OwnerUsage;
use models::QuantisedEmbedding;

use crate::gallery::{Gallery, Groups};
use crate::matching::centroid;

#[derive(Clone, Default)]
pub struct GateUsage {
    pub door_memory: OwnerUsage,
    pub attendance_memory: OwnerUsage,
    pub card_memory: OwnerUsage,
    pub watches: OwnerUsage,
    pub feeds: OwnerUsage,
}

/// Cheap to clone: a change copies only the part that it touches.
#[derive(Clone, Default)]
pub struct Snapshot {
    as_of: ChangeNumber,
    galleries: HashMap<Fingerprint, HashMap<CampusId, Arc<Gallery>>>,
    removals: u64,
    /// The suspended and the blocked who have a face.
    barred: Arc<HashSet<PersonKey>>,
    /// Each gate's usage of the shared budgets.
    gate_usage: Arc<HashMap<GateKey, GateUsage>>,
    zones: Arc<HashMap<ZoneId, Zone>>,
    gates: Arc<HashMap<Digest, Gate>>,
    /// From a certificate's fingerprint to the hash of its gate's token.
    certified: Arc<HashMap<Digest, Digest>>,
    grants: Arc<HashMap<Digest, Grant>>,
}

impl Snapshot {
    pub fn as_of(&self) -> ChangeNumber {
        self.as_of
    }

    pub fn gallery(&self, model: &Fingerprint, campus: &CampusId) -> Option<&Gallery> {
        self.galleries.get(model)?.get(campus).map(Arc::as_ref)
    }

    pub fn campuses(&self, model: &Fingerprint) -> impl Iterator<Item = (&CampusId, &Gallery)> {
        let campuses = self.galleries.get(model).into_iter().flatten();
        campuses.map(|(campus, gallery)| (campus, gallery.as_ref()))
    }

    /// The galleries of every campus.
    pub fn galleries(&self, model: &Fingerprint) -> impl Iterator<Item = &Gallery> {
        self.campuses(model).map(|(_, gallery)| gallery)
    }

    /// How many people have templates only from other models than these.
    pub fn enrolled_by_other_models(&self, models: &[&Fingerprint]) -> usize {
        let others = self
            .galleries
            .keys()
            .filter(|other| !models.contains(other));
        let people = others
            .flat_map(|other| self.galleries(other))
            .flat_map(Gallery::everyone);
        let own = || models.iter().flat_map(|model| self.galleries(model));
        let stranded = people.filter(|person| !own().any(|own| own.contains(*person)));
        stranded.collect::<HashSet<_>>().len()
    }

    /// How many times a face has been removed, by erasing the person or withdrawing consent.
    pub(super) fn removals(&self) -> u64 {
        self.removals
    }

    pub fn barred(&self) -> usize {
        self.barred.len()
    }

    pub fn is_barred(&self, person: PersonKey) -> bool {
        self.barred.contains(&person)
    }

    pub fn nearest_barred(
        &self,
        model: &Fingerprint,
        face: &QuantisedEmbedding,
    ) -> Option<(PersonKey, Score)> {
        let scores = (self.galleries(model)).flat_map(|gallery| {
            self.barred
                .iter()
                .filter_map(|person| gallery.compare(*person, face))
        });
        scores
            .max_by(|a, b| a.score.0.total_cmp(&b.score.0))
            .map(|it| (it.person, it.score))
    }

    fn set_barred(&mut self, person: PersonKey, is_barred: bool) {
        match (self.is_barred(person), is_barred) {
            (false, true) => drop(Arc::make_mut(&mut self.barred).insert(person)),
            (true, false) => drop(Arc::make_mut(&mut self.barred).remove(&person)),
            _ => {}
        }
    }

    /// A gate that has just been revoked gets an empty count.
    pub fn gate_usage(
        &self,
        gate: GateKey,
        select: impl Fn(&GateUsage) -> &OwnerUsage,
    ) -> OwnerUsage {
        self.gate_usage
            .get(&gate)
            .map(select)
            .cloned()
            .unwrap_or_default()
    }

    fn forget_gate(&mut self, key: GateKey) {
        for (_, gate) in Arc::make_mut(&mut self.gates).extract_if(|_, gate| gate.key == key) {
            if let Some(certificate) = gate.certificate {
                Arc::make_mut(&mut self.certified).remove(&certificate.fingerprint);
            }
        }
    }

    pub fn zone(&self, id: &ZoneId) -> Option<&Zone> {
        self.zones.get(id)
    }

    pub fn zones(&self) -> impl Iterator<Item = &Zone> {
        self.zones.values()
    }

    pub fn certified_gate(&self, fingerprint: &Digest) -> Option<&Gate> {
        self.gate(self.certified.get(fingerprint)?)
    }

    pub fn gate(&self, token_hash: &Digest) -> Option<&Gate> {
        self.gates.get(token_hash)
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.gates.values()
    }

    pub fn grant(&self, token_hash: &Digest) -> Option<&Grant> {
        self.grants.get(token_hash)
    }

    pub fn apply(&mut self, changes: Changes) {
        for change in changes.list {
            match change {
                Change::Person {
                    key,
                    templates,
                    campuses,
                    groups,
                    is_barred,
                } => {
                    self.set_barred(key, is_barred && !templates.is_empty());
                    let had_face = self.remove_person(key);
                    self.removals += u64::from(had_face && templates.is_empty());
                    self.add_person(key, &templates, &campuses, &groups);
                }
                Change::PersonErased(key) => {
                    self.set_barred(key, false);
                    self.remove_person(key);
                    self.removals += 1;
                }
                Change::Zone(zone) => {
                    Arc::make_mut(&mut self.zones).insert(zone.id.clone(), zone);
                }
                Change::ZoneDeleted(id) => drop(Arc::make_mut(&mut self.zones).remove(&id)),
                Change::Token(grant) => {
                    let grants = Arc::make_mut(&mut self.grants);
                    grants.retain(|_, known| known.id != grant.id);
                    grants.insert(grant.token_hash, grant);
                }
                Change::TokenRevoked(id) => {
                    Arc::make_mut(&mut self.grants).retain(|_, grant| grant.id != id);
                }
                Change::Gate(gate) => {
                    self.forget_gate(gate.key);
                    Arc::make_mut(&mut self.gate_usage)
                        .entry(gate.key)
                        .or_default();
                    let certified = gate.certificate.map(|it| (it.fingerprint, gate.token_hash));
                    Arc::make_mut(&mut self.certified).extend(certified);
                    Arc::make_mut(&mut self.gates).insert(gate.token_hash, gate);
                }
                Change::GateRevoked(key) => {
                    self.forget_gate(key);
                    Arc::make_mut(&mut self.gate_usage).remove(&key);
                }
            }
        }
        self.as_of = changes.through;
    }

    /// Returns whether the person was in any gallery.
    fn remove_person(&mut self, person: PersonKey) -> bool {
        let all = self.galleries.values_mut().flat_map(HashMap::values_mut);
        let theirs = all.filter(|gallery| gallery.contains(person));
        theirs.fold(false, |any, gallery| {
            Arc::make_mut(gallery).remove(person) | any
        })
    }

    fn add_person(
        &mut self,
        person: PersonKey,
        templates: &[Template],
        campuses: &BTreeSet<CampusId>,
        groups: &Groups,
    ) {
        let models: HashSet<_> = templates.iter().map(|template| &template.model).collect();
        for model in models {
            let own = templates.iter().filter(|template| template.model == *model);
            let Some(row) = QuantisedEmbedding::new(&centroid(own.clone())) else {
                continue;
            };
            let galleries = self.galleries.entry(model.clone()).or_default();
            for campus in campuses {
                let gallery = galleries.entry(campus.clone());
                let gallery = gallery.or_insert_with(|| Arc::new(Gallery::new(row.width())));
                let gallery = Arc::make_mut(gallery);
                gallery.put(person, groups, &row);
                if let Some(photo) = own.clone().next() {
                    gallery.sample(person, &photo.vector);
                }
            }
        }
    }
}

/// The newest snapshot. Reading it takes no lock.
#[derive(Clone, Default)]
pub struct LiveSnapshot(Arc<ArcSwap<Snapshot>>);

impl LiveSnapshot {
    pub fn load(&self) -> Arc<Snapshot> {
        self.0.load_full()
    }

    /// For brief reads. Unlike `load`, it does not write to the shared reference count.
    pub fn read<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        read(&self.0.load())
    }

    /// For the single reader of the change log that keeps the snapshot current.
    pub fn change_applier(&self) -> impl FnMut(Changes) + Send + 'static {
        let live = self.clone();
        move |changes| {
            let mut next = Snapshot::clone(&live.load());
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
            let gallery = snapshot.gallery(&model(name), &CampusId::default())?;
            let [best, _] = gallery.nearest(&QuantisedEmbedding::new(&[1.0, 0.0])?);
            best.map(|best| (best.score.0 * 100.0).round())
        };
        let templates = vec![
            template("old", [1.0, 0.0]),
            template("old", [0.0, 1.0]),
            template("new", [0.0, 1.0]),
        ];
        let mut snapshot = Snapshot::default();

        snapshot.apply(only(Change::Person {
            is_barred: false,
            key,
            templates,
            campuses: [CampusId::default()].into(),
            groups: Default::default(),
        }));
        let scores = ["old", "new", "other"].map(|name| best(&snapshot, name));
        assert_eq!(scores, [Some(71.0), Some(0.0), None]);

        let stranded =
            ["new", "other"].map(|name| snapshot.enrolled_by_other_models(&[&model(name)]));
        assert_eq!(stranded, [0, 1]);

        snapshot.apply(only(Change::PersonErased(key)));
        assert_eq!(["old", "new"].map(|name| best(&snapshot, name)), [None; 2]);
    }
}
