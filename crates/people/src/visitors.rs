//! Begins and ends visits. Visitors are people with a host and a list of zones, who are erased when the visit ends.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use menshen_access::{Card, Moment, Person, PersonId, Reason, Visit, ZoneId};
use menshen_store::{Db, StoredName, random};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{PeopleError, PersonChange, PersonUpdate, TokenScope};

/// So that a visit which ends soon after midnight begins the evening before.
const MIN_DEFAULT_VISIT: SignedDuration = SignedDuration::from_hours(12);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    /// Default: a generated id.
    id: Option<PersonId>,
    name: String,
    /// The host must have access to each of the zones.
    host: PersonId,
    /// Default: the zone "default".
    zones: Option<BTreeSet<ZoneId>>,
    /// Default: the start of the last day, or 12 hours before the end if that is earlier.
    valid_from: Option<Moment>,
    valid_until: Moment,
    consent: Option<bool>,
    cards: Option<BTreeSet<Card>>,
}

impl Invitation {
    pub fn register(self, db: &Db, token_scope: &TokenScope<'_>) -> Result<Person, PeopleError> {
        let now = Timestamp::now().to_zoned_datetime(db.time_zone().clone());
        let zones = self.zones.unwrap_or_else(|| [ZoneId::default()].into());
        let zones = db.zone_names()?.require_all(&zones, &BTreeSet::new())?;
        if zones.is_empty() || self.valid_until.end(db.time_zone()) <= now.timestamp() {
            return Err(PeopleError::BadVisit);
        }
        let (host, mut campuses) = (token_scope.get_for_read(db, &self.host)?, BTreeSet::new());
        for id in &zones {
            let zone = db.zone(id)?.ok_or(PeopleError::BadVisit)?;
            let visits = host.profile.visit.as_ref().map(|_| Reason::NotInvited);
            if let Some(why) = (host
                .profile
                .barred_reason(&now)
                .or(zone.exclusion_reason(&host.profile)))
            .or(visits)
            {
                return Err(PeopleError::BadHost(self.host, why));
            }
            campuses.insert(zone.campus);
        }
        let generated_id = format!("visitor-{}", hex::encode(random::<5>()?))
            .parse()
            .ok();
        let id = self
            .id
            .or(generated_id)
            .ok_or(PeopleError::BadVisit)?
            .as_stored(db)?;
        let start = self
            .valid_from
            .unwrap_or_else(|| default_start(self.valid_until, db));
        let update = PersonUpdate {
            name: Some(self.name),
            consent: self.consent,
            campuses: Some(campuses),
            cards: self.cards,
            valid_from: Some(Some(start)),
            valid_until: Some(Some(self.valid_until)),
            ..PersonUpdate::default()
        };
        let mut plan = PersonChange::prepare(db, &id, update)?;
        if plan.old.is_some() {
            return Err(PeopleError::Exists(id));
        }
        let host = host.key;
        plan.new.visit = Some(Visit { host, zones });
        plan.check(db, token_scope, |_, _| Ok(false))?;
        Ok(plan.commit(db, &token_scope.grant.id)?)
    }
}

/// Their cards can be lent again at once. Their face or code still lets them out.
pub fn end_visit(db: &Db, token_scope: &TokenScope<'_>, id: &PersonId) -> Result<(), PeopleError> {
    let visitor = token_scope.get_for_read(db, id)?.profile;
    if visitor.visit.is_none() {
        return Err(PeopleError::NotFound(id.clone()));
    }
    let (zone, now) = (db.time_zone(), Timestamp::now());
    let just_before = now - SignedDuration::from_secs(1);
    let update = PersonUpdate {
        cards: Some(BTreeSet::new()),
        valid_from: (visitor.valid_from)
            .filter(|it| it.start(zone) > just_before)
            .map(|_| Some(Moment::Instant(just_before))),
        valid_until: (visitor.valid_until)
            .filter(|it| it.end(zone) > now)
            .map(|_| Some(Moment::Instant(now))),
        ..PersonUpdate::default()
    };
    let plan = PersonChange::prepare(db, &visitor.id, update)?;
    plan.check(db, token_scope, |_, _| Ok(false))?;
    Ok(plan.commit(db, &token_scope.grant.id).map(drop)?)
}

fn default_start(until: Moment, db: &Db) -> Moment {
    let end = match until {
        Moment::Day(_) => return until,
        Moment::Clock(clock) => clock,
        Moment::Instant(instant) => db.time_zone().to_datetime(instant),
    };
    let earlier = end.checked_sub(MIN_DEFAULT_VISIT).unwrap_or(end);
    match earlier.date() == end.date() {
        true => Moment::Day(end.date()),
        false => Moment::Clock(earlier),
    }
}
