//! Which people a token may see and change, when it is limited to some zones.

use menshen_access::{Grant, Person, PersonId, PersonKey, Profile, Zone};
use menshen_store::{Db, Name, StoreError};

use crate::PeopleError;

pub struct Reach<'a> {
    pub grant: &'a Grant,
    /// Empty for a token that is not limited to zones.
    zones: Vec<Zone>,
}

impl<'a> Reach<'a> {
    pub fn of(db: &Db, grant: &'a Grant) -> Result<Self, StoreError> {
        let zones = match grant.zones.is_empty() {
            true => Vec::new(),
            false => db.zones()?,
        };
        Ok(Self { grant, zones })
    }

    /// Whether one of the token's zones admits the person.
    pub fn sees(&self, person: &Profile) -> bool {
        self.grant.zones.is_empty() || self.taking(person).any(|zone| self.grant.reaches(&zone.id))
    }

    /// The person must be visible, and no other zone may admit them by group or invitation. Called
    /// before and after a change, this stops a token from granting or revoking access to other
    /// zones.
    pub fn check_change(&self, person: &Profile) -> Result<(), PeopleError> {
        let is_open = |zone: &Zone| zone.groups.is_empty() && person.visit.is_none();
        let is_own = |zone: &Zone| self.grant.reaches(&zone.id) || is_open(zone);
        match self.sees(person) && self.taking(person).all(is_own) {
            true => Ok(()),
            false => Err(PeopleError::OutOfReach),
        }
    }

    pub fn to_see(&self, db: &Db, id: &PersonId) -> Result<Person, PeopleError> {
        let person = db
            .person_by_id(&id.as_stored(db)?)?
            .filter(|it| self.sees(&it.profile));
        person.ok_or_else(|| PeopleError::NotFound(id.clone()))
    }

    pub fn to_change(&self, db: &Db, id: &PersonId) -> Result<Person, PeopleError> {
        let person = self.to_see(db, id)?;
        self.check_change(&person.profile).map(|()| person)
    }

    /// The person's id, if they are visible to the token.
    pub fn id_of(&self, db: &Db, key: PersonKey) -> Result<Option<PersonId>, StoreError> {
        let seen = db.person(key)?.filter(|it| self.sees(&it.profile));
        Ok(seen.map(|person| person.profile.id))
    }

    fn taking(&self, person: &Profile) -> impl Iterator<Item = &Zone> {
        (self.zones.iter()).filter(|zone| zone.excludes(person).is_none())
    }
}
