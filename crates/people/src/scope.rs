//! Which people a token may see and change, when it is limited to some zones.

use menshen_access::{Grant, Person, PersonId, PersonKey, Profile, Role, Zone};
use menshen_store::{Db, StoreError, StoredName};

use crate::PeopleError;

pub struct TokenScope<'a> {
    pub grant: &'a Grant,
    /// Empty for a token that is not limited to zones.
    zones: Vec<Zone>,
}

impl<'a> TokenScope<'a> {
    pub fn load(db: &Db, grant: &'a Grant) -> Result<Self, StoreError> {
        let zones = match grant.zones.is_empty() {
            true => Vec::new(),
            false => db.zones()?,
        };
        Ok(Self { grant, zones })
    }

    /// Whether one of the token's zones admits the person.
    pub fn can_see(&self, person: &Profile) -> bool {
        self.grant.zones.is_empty()
            || self
                .zones_admitting(person)
                .any(|zone| self.grant.covers_zone(&zone.id))
    }

    /// The person must be visible, and no other zone may admit them by group or invitation. Called
    /// before and after a change, this stops a token from granting or revoking access to other
    /// zones.
    pub fn check_change(&self, person: &Profile) -> Result<(), PeopleError> {
        if self.grant.role == Role::Guard && person.visit.is_none() {
            return Err(PeopleError::NotForGuards);
        }
        let is_open = |zone: &Zone| zone.groups.is_empty() && person.visit.is_none();
        let is_own = |zone: &Zone| self.grant.covers_zone(&zone.id) || is_open(zone);
        match self.can_see(person) && self.zones_admitting(person).all(is_own) {
            true => Ok(()),
            false => Err(PeopleError::OutOfScope),
        }
    }

    pub fn get_for_read(&self, db: &Db, id: &PersonId) -> Result<Person, PeopleError> {
        let person = db
            .person_by_id(&id.as_stored(db)?)?
            .filter(|it| self.can_see(&it.profile));
        person.ok_or_else(|| PeopleError::NotFound(id.clone()))
    }

    pub fn get_for_update(&self, db: &Db, id: &PersonId) -> Result<Person, PeopleError> {
        let person = self.get_for_read(db, id)?;
        self.check_change(&person.profile).map(|()| person)
    }

    /// The person's id, if they are visible to the token. A guard may not learn whose a card is.
    pub fn visible_id(&self, db: &Db, key: PersonKey) -> Result<Option<PersonId>, StoreError> {
        let is_told = |it: &Profile| self.grant.role != Role::Guard || it.visit.is_some();
        let seen = (db.person(key)?).filter(|it| self.can_see(&it.profile) && is_told(&it.profile));
        Ok(seen.map(|person| person.profile.id))
    }

    fn zones_admitting(&self, person: &Profile) -> impl Iterator<Item = &Zone> {
        (self.zones.iter()).filter(|zone| zone.exclusion_reason(person).is_none())
    }
}
