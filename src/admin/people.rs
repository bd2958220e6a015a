//! `/v1/people`, `/v1/visitors` and `/v1/groups`.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::input::{Id, JsonBody, Params, page_size};
use super::{Admin, By, Shared, created_or_ok};
use crate::exchange::Problem;
use crate::people::{Invitation, PeopleError, PersonUpdate, Plan, Reach};
use crate::store::{
    CampusId, Card, Db, ErasureCause, Grant, GroupId, LearnedPhoto, Moment, PeopleCursor, Person,
    PersonId, Profile, Receipt, RuleId, Status, StoreError, ZoneId,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Person)]
pub struct Shown {
    id: PersonId,
    name: String,
    consent: bool,
    consented_at: Option<Timestamp>,
    /// They may gain photos at gates.
    learning_consent: bool,
    /// How many, with the learned ones.
    photos: u32,
    learned: Vec<LearnedPhoto>,
    campuses: BTreeSet<CampusId>,
    groups: BTreeSet<GroupId>,
    cards: BTreeSet<Card>,
    status: Status,
    valid_from: Option<Moment>,
    valid_until: Option<Moment>,
    shift: Option<RuleId>,
    /// Null for all but visitors.
    visit: Option<Visit>,
}

#[derive(Serialize, ToSchema)]
struct Visit {
    /// Null once they are erased.
    host: Option<PersonId>,
    zones: BTreeSet<ZoneId>,
}

pub fn show(
    db: &Db,
    Person {
        key,
        profile,
        photos,
    }: Person,
) -> Result<Shown, StoreError> {
    let visit = profile.visit.map(|visit| {
        let host = db.identity(Some(visit.host))?.map(|host| host.id);
        let zones = visit.zones;
        Ok::<_, StoreError>(Visit { host, zones })
    });
    Ok(Shown {
        id: profile.id,
        name: profile.name,
        consent: profile.consented_at.is_some(),
        consented_at: profile.consented_at,
        learning_consent: profile.learning_consented_at.is_some(),
        photos,
        learned: db.learned(key)?,
        campuses: profile.campuses,
        groups: profile.groups,
        cards: profile.cards,
        status: profile.status,
        valid_from: profile.valid_from,
        valid_until: profile.valid_until,
        shift: profile.shift,
        visit: visit.transpose()?,
    })
}

impl Admin {
    /// Everyone who is wanted and whom the caller sees, read a page at a time.
    pub(super) async fn everyone(
        &self,
        by: &Grant,
        is_wanted: impl Fn(&Profile) -> bool + Clone + Send + 'static,
    ) -> Result<Vec<Person>, StoreError> {
        let (mut all, mut next) = (Vec::new(), Some(PeopleCursor::default()));
        while let Some(after) = next {
            let (by, is_wanted, page) = (by.clone(), is_wanted.clone(), 2000);
            let read = self.store.read_bulk(move |db| {
                let reach = Reach::of(db, &by)?;
                db.people(after, page, |it| is_wanted(it) && reach.sees(it))
            });
            let (people, more) = read.await?;
            all.extend(people);
            next = more;
        }
        Ok(all)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Part of an id, a name or a card's number, in any case.
    search: Option<String>,
    group: Option<GroupId>,
    status: Option<Status>,
    /// Only visitors, or none of them.
    visitors: Option<bool>,
    limit: Option<usize>,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    after: Option<PeopleCursor>,
}

#[derive(Serialize, ToSchema)]
pub struct PeoplePage {
    people: Vec<Shown>,
    /// Null at the end. A page before that may be short, or empty.
    next: Option<String>,
}

/// List or search people
#[utoipa::path(get, path = "/v1/people", params(Search), responses((status = 200, body = PeoplePage)))]
pub async fn list(
    State(admin): Shared,
    Extension(by): By,
    Params(query): Params<Search>,
) -> Result<Json<PeoplePage>, Problem> {
    let limit = page_size(query.limit)?;
    let text = query.search.map(|text| text.trim().to_lowercase());
    let is_wanted = move |person: &Profile| {
        let cards = person.cards.iter().map(Card::to_string);
        let mut texts = [person.id.as_str().to_owned(), person.name.clone()]
            .into_iter()
            .chain(cards);
        query
            .group
            .as_ref()
            .is_none_or(|group| person.groups.contains(group))
            && query.status.is_none_or(|status| status == person.status)
            && query
                .visitors
                .is_none_or(|wanted| wanted == person.visit.is_some())
            && (text.as_ref()).is_none_or(|text| texts.any(|it| it.to_lowercase().contains(text)))
    };
    let page = admin.store.read_bulk(move |db| {
        let (reach, after) = (Reach::of(db, &by)?, query.after.unwrap_or_default());
        let (people, next) = db.people(after, limit, |it| reach.sees(it) && is_wanted(it))?;
        Ok(Json(PeoplePage {
            people: people
                .into_iter()
                .map(|it| show(db, it))
                .collect::<Result<_, _>>()?,
            next: next.map(|cursor| cursor.0.to_string()),
        }))
    });
    page.await
}

/// Show a person
#[utoipa::path(get, path = "/v1/people/{id}", responses((status = 200, body = Shown)))]
pub async fn get(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
) -> Result<Json<Shown>, Problem> {
    let read = move |db: &Db| Ok(Json(show(db, Reach::of(db, &by)?.to_see(db, &id)?)?));
    admin.store.read_bulk(read).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Adding {
    /// Refuse if the id is taken.
    only_new: Option<bool>,
}

/// Add or change a person
#[utoipa::path(put, path = "/v1/people/{id}", params(Adding), request_body = PersonUpdate,
    responses((status = 200, body = Shown), (status = 201, body = Shown)))]
pub async fn put(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    Params(Adding { only_new }): Params<Adding>,
    JsonBody(update): JsonBody<PersonUpdate>,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let put = admin.store.write(move |db| {
        let plan = Plan::of(db, &id, update)?;
        plan.check(db, &Reach::of(db, &by)?, |_, _| Ok(false))?;
        if only_new == Some(true) && plan.old.is_some() {
            return Err(crate::people::PeopleError::Exists(id).into());
        }
        let status = created_or_ok(plan.old.is_none());
        Ok((status, Json(show(db, plan.commit(db, &by.id)?)?)))
    });
    put.await
}

/// Register a visitor, who is erased when the visit ends
#[utoipa::path(post, path = "/v1/visitors", request_body = Invitation, responses((status = 201, body = Shown)))]
pub async fn invite(
    State(admin): Shared,
    Extension(by): By,
    JsonBody(invitation): JsonBody<Invitation>,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let invited = admin.store.write(move |db| {
        let visitor = invitation.register(db, &Reach::of(db, &by)?)?;
        Ok((StatusCode::CREATED, Json(show(db, visitor)?)))
    });
    invited.await
}

#[derive(Serialize, ToSchema)]
pub struct Erased {
    id: PersonId,
    #[serde(flatten)]
    receipt: Receipt,
}

/// Erase a person for good
#[utoipa::path(delete, path = "/v1/people/{id}", responses((status = 200, body = Erased)))]
pub async fn erase(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
) -> Result<Json<Erased>, Problem> {
    let erased = admin.store.write(move |db| {
        // Without a limit nothing is read, so a damaged record can be erased too.
        if !by.zones.is_empty() {
            Reach::of(db, &by)?.to_change(db, &id)?;
        }
        let key = (db.person_key(&id)?).ok_or_else(|| PeopleError::NotFound(id.clone()))?;
        let receipt = db.erase_person(key, ErasureCause::Request, &by.id)?;
        Ok(Json(Erased { id, receipt }))
    });
    erased.await
}

#[derive(Serialize, ToSchema)]
pub struct Receipts {
    receipts: Vec<Receipt>,
}

/// List the receipts for the erasure of whoever had this id
#[utoipa::path(get, path = "/v1/people/{id}/receipts", responses((status = 200, body = Receipts)))]
pub async fn receipts(
    State(admin): Shared,
    Id(id): Id<PersonId>,
) -> Result<Json<Receipts>, Problem> {
    let receipts = admin.store.read_bulk(move |db| db.receipts(&id)).await?;
    Ok(Json(Receipts { receipts }))
}

#[derive(Serialize, ToSchema)]
pub struct Groups {
    groups: Vec<Group>,
}

#[derive(Serialize, ToSchema)]
struct Group {
    id: GroupId,
    people: usize,
}

/// List the groups that people are in
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, body = Groups)))]
pub async fn groups(State(admin): Shared, Extension(by): By) -> Result<Json<Groups>, Problem> {
    let mut counts = BTreeMap::new();
    for person in admin.everyone(&by, |it| !it.groups.is_empty()).await? {
        for group in person.profile.groups {
            *counts.entry(group).or_default() += 1;
        }
    }
    let groups = counts.into_iter().map(|(id, people)| Group { id, people });
    Ok(Json(Groups {
        groups: groups.collect(),
    }))
}
