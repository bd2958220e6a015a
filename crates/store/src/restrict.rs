//! Restricts a restored person or gate to the rights that a newer version of it has. It never
//! grants any.

use menshen_access::{DoorCommands, Gate, Person, PhotoKey, Profile, Status};

use crate::{Db, StoreError};

impl Db {
    /// `photos` are those of the newer version, if known.
    pub(super) fn restrict_person(
        &self,
        Person {
            key, mut profile, ..
        }: Person,
        newer: Profile,
        photos: Option<&[PhotoKey]>,
    ) -> Result<(), StoreError> {
        if newer.status != Status::Active && profile.status != Status::Blocked {
            profile.status = newer.status;
        }
        if newer.consented_at.is_none() {
            (profile.consented_at, profile.withdrawn_at) = (None, newer.withdrawn_at);
        }
        if newer.learning_consented_at != profile.learning_consented_at {
            profile.learning_consented_at = None;
        }
        let zone = self.time_zone();
        let starts = [profile.valid_from, newer.valid_from].into_iter().flatten();
        profile.valid_from = starts.max_by_key(|start| start.start(zone));
        let ends = [profile.valid_until, newer.valid_until]
            .into_iter()
            .flatten();
        profile.valid_until = ends.min_by_key(|end| end.end(zone));
        profile.groups.retain(|group| newer.groups.contains(group));
        profile.cards.retain(|card| card.is_among(&newer.cards));
        for card in newer.lost_cards {
            if self.card_holder(&card)?.is_none_or(|holder| holder == key) {
                profile.lost_cards.insert(card);
            }
        }
        profile.former_cards = newer.former_cards;
        profile.pin.take_if(|own| Some(&*own) != newer.pin.as_ref());
        profile.code_serial = profile.code_serial.max(newer.code_serial);
        self.put_person(profile)?;
        let is_gone = |own: &PhotoKey| photos.is_some_and(|newer| !newer.contains(own));
        if self.learned_keys(key)?.iter().any(is_gone) {
            self.erase_learned(key)?;
        }
        if self.photo_keys(key)?.iter().any(is_gone) {
            self.erase_face(key)?;
        }
        Ok(())
    }

    pub(super) fn restrict_gate(&self, gate: Gate, newer: &Gate) -> Result<(), StoreError> {
        let narrowed = Gate {
            certificate: gate
                .certificate
                .filter(|own| Some(*own) == newer.certificate),
            rights: &gate.rights & &newer.rights,
            door: DoorCommands {
                lockdown: gate.door.lockdown || newer.door.lockdown,
                held_until: None,
                ..newer.door
            },
            ..gate
        };
        self.put_gate(&narrowed).map(drop)
    }

    pub(super) fn photo_keys(
        &self,
        person: menshen_access::PersonKey,
    ) -> Result<Vec<PhotoKey>, StoreError> {
        self.query_all("SELECT key FROM photos WHERE person = ?", [person], |row| {
            row.get(0)
        })
    }

    fn learned_keys(&self, person: menshen_access::PersonKey) -> Result<Vec<PhotoKey>, StoreError> {
        let sql =
            "SELECT key FROM photos WHERE person = ? AND key IN (SELECT photo FROM learned_photos)";
        self.query_all(sql, [person], |row| row.get(0))
    }
}
