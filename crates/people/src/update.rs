//! A change to one person. Validation is separate from the commit, so a dry run can stop between.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    CampusId, Card, GroupId, Moment, Person, PersonId, PersonKey, Pin, Profile, Role, RuleId,
    ShiftRecord, Status, TokenId, nullable,
};
use menshen_store::{AuditAction, Db, StoreError};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    MAX_CAMPUSES, MAX_CARDS, MAX_FORMER_CARDS, MAX_GROUPS, MAX_LOST_CARDS, MAX_NAME_CHARS,
    MAX_VISIT_DAYS, PeopleError, TokenScope,
};

/// Omitted fields keep their values, so changing a name can never withdraw consent.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PersonUpdate {
    /// Required for a new person.
    pub name: Option<String>,
    /// False erases their face.
    pub consent: Option<bool>,
    /// A separate consent to photos being added from gates. False erases those photos.
    pub learning_consent: Option<bool>,
    pub campuses: Option<BTreeSet<CampusId>>,
    pub groups: Option<BTreeSet<GroupId>>,
    pub cards: Option<BTreeSet<Card>>,
    /// All their lost cards. These are removed from `cards` and cannot be given to anyone.
    pub lost_cards: Option<BTreeSet<Card>>,
    /// 4 to 12 digits, for zones with `card_and_pin`. It cannot be read back.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    pub pin: Option<Option<Pin>>,
    pub status: Option<Status>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Moment>)]
    pub valid_from: Option<Option<Moment>>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Moment>)]
    pub valid_until: Option<Option<Moment>>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<RuleId>)]
    pub shift: Option<Option<RuleId>>,
}

impl PersonUpdate {
    pub(super) fn apply_to(self, old: Profile, now: Timestamp) -> Profile {
        let (consented_at, withdrawn_at) = match (self.consent, old.consented_at) {
            (Some(true), None) => (Some(now), None),
            (Some(false), Some(_)) => (None, Some(now)),
            _ => (old.consented_at, old.withdrawn_at),
        };
        let learning_consented_at = match self.learning_consent {
            Some(true) => old.learning_consented_at.or(Some(now)),
            None if consented_at.is_some() => old.learning_consented_at,
            _ => None,
        };
        let lost_cards = self.lost_cards.unwrap_or_else(|| old.lost_cards.clone());
        let mut cards = self.cards.unwrap_or_else(|| old.cards.clone());
        cards.retain(|card| !card.is_among(&lost_cards) || card.is_among(&old.lost_cards));
        let taken = old.cards.iter().chain(&old.former_cards);
        let former = taken
            .filter(|card| !card.is_among(&cards))
            .take(MAX_FORMER_CARDS);
        Profile {
            former_cards: former.cloned().collect(),
            cards,
            lost_cards,
            learning_consented_at,
            pin: (self.pin).map_or(old.pin, |new| new.map(|it| it.hash(now.as_microsecond()))),
            name: self.name.unwrap_or(old.name),
            consented_at,
            withdrawn_at,
            campuses: self.campuses.unwrap_or(old.campuses),
            groups: self.groups.unwrap_or(old.groups),
            status: self.status.unwrap_or(old.status),
            valid_from: self.valid_from.unwrap_or(old.valid_from),
            valid_until: self.valid_until.unwrap_or(old.valid_until),
            shift: self.shift.unwrap_or(old.shift),
            ..old
        }
    }
}

pub struct PersonChange {
    pub old: Option<Person>,
    pub new: Profile,
}

impl PersonChange {
    pub fn prepare(db: &Db, id: &PersonId, update: PersonUpdate) -> Result<Self, StoreError> {
        let old = db.person_by_id(id)?;
        let base = old.as_ref().map(|old| old.profile.clone());
        let base = base.unwrap_or_else(|| Profile::new(id.clone(), String::new()));
        let new = update.apply_to(base, Timestamp::now());
        Ok(Self { old, new })
    }

    /// Normalises new names to their stored spelling, and returns a notice for each new group.
    pub fn resolve_names(&mut self, db: &Db) -> Result<Vec<String>, PeopleError> {
        check_limits(&self.new)?;
        let blank = Profile::new(self.new.id.clone(), String::new());
        let old = self.old.as_ref().map_or(&blank, |old| &old.profile);
        let new = &mut self.new;
        let mut groups = db.group_names()?;
        if !new.campuses.is_subset(&old.campuses) {
            new.campuses = db
                .campus_names()?
                .require_all(&new.campuses, &old.campuses)?;
        }
        if let Some(shift) = new
            .shift
            .as_mut()
            .filter(|it| Some(&**it) != old.shift.as_ref())
        {
            *shift = db.rule_names::<ShiftRecord>()?.require(shift)?;
        }
        let mut notices = Vec::new();
        for group in &new.groups - &old.groups {
            let (stored, notice) = groups.find_or_add(&group)?;
            new.groups.remove(&group);
            new.groups.insert(stored);
            notices.extend(notice);
        }
        Ok(notices)
    }

    /// `releases_card` returns whether a card's current holder is about to lose it anyway.
    pub fn check(
        &self,
        db: &Db,
        token_scope: &TokenScope<'_>,
        releases_card: impl Fn(&Card, PersonKey) -> Result<bool, StoreError>,
    ) -> Result<(), PeopleError> {
        let (new, changed) = (&self.new, self.changed_fields());
        if let Some(old) = &self.old {
            token_scope.check_change(&old.profile)?;
        }
        check_limits(new)?;
        token_scope.check_change(new)?;
        if new.learning_consented_at.is_some() && new.consented_at.is_none() {
            return Err(PeopleError::NoConsent(new.id.clone()));
        }
        if changed.contains(&"status") && token_scope.grant.role == Role::Enroller {
            return Err(PeopleError::NotForEnrollers);
        }
        self.check_cards(db, token_scope, releases_card)?;
        let (zone, now) = (db.time_zone(), Timestamp::now());
        let end = new.valid_until.map(|until| until.end(zone));
        let longest = SignedDuration::from_hours(24 * (MAX_VISIT_DAYS + 1));
        let is_redated = changed.iter().any(|field| field.starts_with("valid_"));
        if is_redated && end.is_some() && new.valid_from.map(|from| from.start(zone)) >= end {
            Err(PeopleError::BadValidity)
        } else if new.visit.is_some()
            && (end.is_none_or(|end| end.duration_since(now) > longest)
                || new.valid_from.is_none() && changed.contains(&"valid_from"))
        {
            Err(PeopleError::BadVisit)
        } else {
            Ok(())
        }
    }

    fn check_cards(
        &self,
        db: &Db,
        token_scope: &TokenScope<'_>,
        releases_card: impl Fn(&Card, PersonKey) -> Result<bool, StoreError>,
    ) -> Result<(), PeopleError> {
        let (new, old) = (&self.new, self.old.as_ref().map(|old| &old.profile));
        let had = old.iter().flat_map(|it| {
            it.cards
                .iter()
                .chain(&it.lost_cards)
                .chain(&it.former_cards)
        });
        if let Some(card) = new
            .lost_cards
            .iter()
            .find(|card| !card.is_among(had.clone()))
        {
            return Err(PeopleError::NotTheirCard(card.clone()));
        } else if let Some(card) = new.cards.iter().find(|card| card.is_among(&new.lost_cards)) {
            return Err(PeopleError::CardLost(card.clone()));
        }
        for card in new.cards.iter().chain(&new.lost_cards) {
            if let Some(holder) = db.card_holder(card)?
                && self.old.as_ref().is_none_or(|old| old.key != holder)
            {
                if db
                    .person(holder)?
                    .is_some_and(|it| card.is_among(&it.profile.lost_cards))
                {
                    return Err(PeopleError::CardLost(card.clone()));
                } else if !releases_card(card, holder)? {
                    return Err(PeopleError::CardTaken(token_scope.visible_id(db, holder)?));
                }
            }
        }
        Ok(())
    }

    /// The names of the fields that differ from what they were, or from their defaults.
    pub fn changed_fields(&self) -> Vec<&'static str> {
        let (new, blank) = (&self.new, Profile::new(self.new.id.clone(), String::new()));
        let old = self.old.as_ref().map_or(&blank, |old| &old.profile);
        let fields = [
            ("name", old.name != new.name),
            ("consent", old.consented_at != new.consented_at),
            (
                "learning_consent",
                old.learning_consented_at != new.learning_consented_at,
            ),
            ("campuses", old.campuses != new.campuses),
            ("groups", old.groups != new.groups),
            ("cards", old.cards != new.cards),
            ("lost_cards", old.lost_cards != new.lost_cards),
            ("pin", old.pin != new.pin),
            ("status", old.status != new.status),
            ("valid_from", old.valid_from != new.valid_from),
            ("valid_until", old.valid_until != new.valid_until),
            ("shift", old.shift != new.shift),
            ("visit", old.visit != new.visit),
            ("history", old.history != new.history),
        ];
        let differing = fields.into_iter().filter(|(_, differs)| *differs);
        differing.map(|(name, _)| name).collect()
    }

    /// Writes nothing if nothing changed.
    pub fn commit(self, db: &Db, by: &TokenId) -> Result<Person, StoreError> {
        let changed = self.changed_fields();
        let action = match self.old {
            Some(old) if old.profile == self.new => return Ok(old),
            Some(_) if changed.is_empty() => return db.put_person(self.new),
            Some(_) => "person.change",
            None => "person.add",
        };
        let person = db.put_person(self.new)?;
        // Other values could identify the person after they are erased.
        let detail = json!({
            "fields": changed,
            "consent": person.profile.consented_at.is_some(),
            "learning_consent": person.profile.learning_consented_at.is_some(),
            "status": person.profile.status,
        });
        let audited = AuditAction {
            action,
            person: Some(person.key),
            detail,
        };
        db.audit(by, audited).map(|()| person)
    }
}

fn check_limits(person: &Profile) -> Result<(), PeopleError> {
    if !(1..=MAX_CAMPUSES).contains(&person.campuses.len()) || person.groups.len() > MAX_GROUPS {
        Err(PeopleError::BadMembership)
    } else if person.name.trim().is_empty() || person.name.chars().count() > MAX_NAME_CHARS {
        Err(PeopleError::BadName)
    } else if person.cards.len() > MAX_CARDS || person.lost_cards.len() > MAX_LOST_CARDS {
        Err(PeopleError::TooManyCards)
    } else {
        Ok(())
    }
}
