//! A visitor is a person with a host and a list of zones, whom the store erases when their time ends.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{PeopleError, PersonUpdate, Plan, Reach};
use crate::store::{Card, Db, Moment, Person, PersonId, Reason, Visit, ZoneId, random};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    /// Left out: one is made up.
    id: Option<PersonId>,
    name: String,
    /// They must be admitted to each of the zones themselves.
    host: PersonId,
    /// Left out: the zone "default".
    zones: Option<BTreeSet<ZoneId>>,
    valid_from: Option<Moment>,
    valid_until: Moment,
    consent: Option<bool>,
    cards: Option<BTreeSet<Card>>,
}

impl Invitation {
    pub fn register(self, db: &Db, reach: &Reach<'_>) -> Result<Person, PeopleError> {
        let now = Timestamp::now().to_zoned_datetime(db.time_zone().clone());
        let zones = self.zones.unwrap_or_else(|| [ZoneId::default()].into());
        if zones.is_empty() || self.valid_until.end(db.time_zone()) <= now.timestamp() {
            return Err(PeopleError::BadVisit);
        }
        let (host, mut campuses) = (reach.to_see(db, &self.host)?, BTreeSet::new());
        for id in &zones {
            let zone = db
                .zone(id)?
                .ok_or_else(|| PeopleError::NoZone(id.clone()))?;
            let visits = host.profile.visit.as_ref().map(|_| Reason::NotInvited);
            if let Some(why) =
                (host.profile.barred(&now).or(zone.excludes(&host.profile))).or(visits)
            {
                return Err(PeopleError::BadHost(self.host, why));
            }
            campuses.insert(zone.campus);
        }
        let made_up = format!("visitor-{}", hex::encode(random::<5>()?))
            .parse()
            .ok();
        let id = self.id.or(made_up).ok_or(PeopleError::BadVisit)?;
        let update = PersonUpdate {
            name: Some(self.name),
            consent: self.consent,
            campuses: Some(campuses),
            cards: self.cards,
            valid_from: Some(self.valid_from),
            valid_until: Some(Some(self.valid_until)),
            ..PersonUpdate::default()
        };
        let mut plan = Plan::of(db, &id, update)?;
        if plan.old.is_some() {
            return Err(PeopleError::Exists(id));
        }
        let host = host.key;
        plan.new.visit = Some(Visit { host, zones });
        plan.check(db, reach, |_, _| Ok(false))?;
        Ok(plan.commit(db, &reach.grant.id)?)
    }
}
