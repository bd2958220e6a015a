//! `/v1/people` and `/v1/visitors`.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use menshen_access::{
    CampusId, Card, Grant, GroupId, Moment, Person, PersonId, Profile, Reason, Role, RuleId,
    Status, ZoneId,
};
use menshen_admin::input::{JsonBody, Params, page_size};
use menshen_exchange::Problem;
use menshen_exchange::problem::in_use;
use menshen_people::{Invitation, PersonChange, PersonUpdate, TokenScope};
use menshen_store::{Db, LearnedPhoto, PeopleCursor, StoreError, name_problem};
use menshen_text::loose_key;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::path_id::Id;
use crate::versions::{IfMatch, WithEtag, version_of_person};
use crate::{Admin, AdminState, CallerGrant, created_or_ok};

#[derive(Serialize, ToSchema)]
#[schema(as = Person)]
pub struct PersonView {
    id: PersonId,
    name: String,
    consent: bool,
    consented_at: Option<Timestamp>,
    /// Whether they consent to photos being added from gates.
    learning_consent: bool,
    /// The number of photos, including learned ones.
    photos: u32,
    learned: Vec<LearnedPhoto>,
    campuses: BTreeSet<CampusId>,
    groups: BTreeSet<GroupId>,
    cards: BTreeSet<Card>,
    lost_cards: BTreeSet<Card>,
    has_pin: bool,
    status: Status,
    /// Why no gate admits them now: their status or their dates. Null if neither bars them.
    barred: Option<Reason>,
    valid_from: Option<Moment>,
    valid_until: Option<Moment>,
    shift: Option<RuleId>,
    /// Null for all but visitors.
    visit: Option<Visit>,
    /// For `If-Match`.
    version: String,
    /// Only after a change that created a group or altered past days.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    notices: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Visit {
    /// Null once the host is erased.
    host: Option<PersonId>,
    zones: BTreeSet<ZoneId>,
}

/// Fails if the person was changed or replaced since the caller read them.
pub fn check_version(db: &Db, id: &PersonId, condition: &IfMatch) -> Result<(), Problem> {
    let current = db.person_by_id(id).ok().flatten();
    condition.check(current.as_ref().map(version_of_person))
}

pub fn to_view(db: &Db, person: Person) -> Result<PersonView, StoreError> {
    let version = version_of_person(&person);
    let Person {
        key,
        profile,
        photos,
    } = person;
    let barred =
        profile.barred_reason(&Timestamp::now().to_zoned_datetime(
            db.campus_time_zone(&menshen_access::home_campus(&profile.campuses))?,
        ));
    let visit = profile.visit.map(|visit| {
        let host = db.identity(Some(visit.host))?.map(|host| host.id);
        let zones = visit.zones;
        Ok::<_, StoreError>(Visit { host, zones })
    });
    Ok(PersonView {
        id: profile.id,
        name: profile.name,
        consent: profile.consented_at.is_some(),
        consented_at: profile.consented_at,
        learning_consent: profile.learning_consented_at.is_some(),
        photos,
        learned: db.learned_photos(key)?,
        campuses: profile.campuses,
        groups: profile.groups,
        cards: profile.cards,
        lost_cards: profile.lost_cards,
        has_pin: profile.pin.is_some(),
        version,
        notices: Vec::new(),
        status: profile.status,
        barred,
        valid_from: profile.valid_from,
        valid_until: profile.valid_until,
        shift: profile.shift,
        visit: visit.transpose()?,
    })
}

impl PersonView {
    /// A card's number is enough to copy it, so a guard gets none of the staff's.
    fn shown_to(mut self, by: &Grant) -> Self {
        if by.role == Role::Guard && self.visit.is_none() {
            (self.cards, self.lost_cards) = Default::default();
        }
        self
    }
}

impl Admin {
    /// Everyone who matches `is_wanted` and is visible to the caller, read a page at a time.
    pub(super) async fn visible_people(
        &self,
        by: &Grant,
        is_wanted: impl Fn(&Profile) -> bool + Clone + Send + 'static,
    ) -> Result<Vec<Person>, StoreError> {
        let (mut all, mut next) = (Vec::new(), Some(PeopleCursor::default()));
        while let Some(after) = next {
            let (by, is_wanted, page) = (by.clone(), is_wanted.clone(), 2000);
            let read = self.store.read_bulk(move |db| {
                let token_scope = TokenScope::load(db, &by)?;
                db.people(after, page, |it| is_wanted(it) && token_scope.can_see(it))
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
pub struct PeopleQuery {
    /// Part of an id, a name or a card number. Case-insensitive.
    search: Option<String>,
    group: Option<GroupId>,
    status: Option<Status>,
    /// True lists only visitors; false excludes them.
    visitors: Option<bool>,
    /// Only those who have no photo that the node's models can match.
    #[serde(default)]
    without_face: bool,
    limit: Option<usize>,
    /// The `next` value of the previous page.
    #[param(value_type = Option<String>)]
    after: Option<PeopleCursor>,
}

#[derive(Serialize, ToSchema)]
pub struct PeoplePage {
    people: Vec<PersonView>,
    /// The cursor of the next page; null on the last. Earlier pages may be short or empty.
    next: Option<String>,
}

/// List or search people
#[utoipa::path(get, path = "/v1/people", params(PeopleQuery), responses((status = 200, body = PeoplePage)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(mut query): Params<PeopleQuery>,
) -> Result<Json<PeoplePage>, Problem> {
    let limit = page_size(query.limit)?;
    if let Some(group) = query.group.take() {
        query.group = Some(
            admin
                .store
                .read_bulk(Db::group_names)
                .await?
                .require(&group)
                .map_err(name_problem)?,
        );
    }
    admin.audit_read(&by, "people.list").await?;
    let text = query.search.map(|text| loose_key(&text));
    let (sees_cards, recognizer) = (
        by.role != Role::Guard,
        admin.recognizer.as_ref().and_then(|it| it.get().ok()),
    );
    let is_wanted = move |person: &Profile| {
        let cards = person
            .cards
            .iter()
            .filter(|_| sees_cards)
            .map(Card::to_string);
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
            && (text.as_ref()).is_none_or(|text| texts.any(|it| loose_key(&it).contains(text)))
    };
    let page = admin.store.read_bulk(move |db| {
        let (token_scope, after) = (TokenScope::load(db, &by)?, query.after.unwrap_or_default());
        let is_listed = |it: &Profile| token_scope.can_see(it) && is_wanted(it);
        let models = Vec::from_iter(recognizer.iter().flat_map(|it| it.deciding_models()));
        let (people, next) = match query.without_face {
            true => db.people_without_face(&models, after, limit, is_listed)?,
            false => db.people(after, limit, is_listed)?,
        };
        Ok(Json(PeoplePage {
            people: people
                .into_iter()
                .map(|it| to_view(db, it).map(|view| view.shown_to(&by)))
                .collect::<Result<_, _>>()?,
            next: next.map(|cursor| cursor.0.to_string()),
        }))
    });
    page.await
}

/// Show a person
#[utoipa::path(get, path = "/v1/people/{id}", responses((status = 200, body = PersonView)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<WithEtag<PersonView>, Problem> {
    let read = move |db: &Db| {
        Ok::<_, Problem>(
            to_view(db, TokenScope::load(db, &by)?.get_for_read(db, &id)?)?.shown_to(&by),
        )
    };
    let view = admin.store.read_bulk(read).await?;
    Ok(WithEtag(view.version.clone(), view))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PutPersonQuery {
    /// Fail if the id already exists.
    only_new: Option<bool>,
    /// The first day of a change of shift, groups or campuses. Default: today.
    from: Option<jiff::civil::Date>,
    /// The last day of that change. Default: no end.
    until: Option<jiff::civil::Date>,
    /// Apply the change even if it alters past days.
    confirm: Option<bool>,
}

/// Add or change a person
#[utoipa::path(put, path = "/v1/people/{id}", params(PutPersonQuery), request_body = PersonUpdate,
    responses((status = 200, body = PersonView), (status = 201, body = PersonView)))]
pub async fn put(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    Params(PutPersonQuery {
        only_new,
        from,
        until,
        confirm,
    }): Params<PutPersonQuery>,
    condition: IfMatch,
    JsonBody(update): JsonBody<PersonUpdate>,
) -> Result<(StatusCode, Json<PersonView>), Problem> {
    let put = admin.store.write(move |db| {
        check_version(db, &id, &condition)?;
        let mut plan = PersonChange::prepare(db, &id, update.clone())?;
        let mut notices = plan.resolve_names(db)?;
        plan.check(db, &TokenScope::load(db, &by)?, |_, _| Ok(false))?;
        if only_new == Some(true) && plan.old.is_some() {
            return Err(menshen_people::PeopleError::Exists(id).into());
        }
        let effective_dates = crate::attendance::effective_dates::EffectiveDates {
            from,
            until,
            confirm,
        };
        notices.extend(crate::history::apply_effective_dates(
            db,
            &mut plan,
            &update,
            effective_dates,
        )?);
        let status = created_or_ok(plan.old.is_none());
        let view = to_view(db, plan.commit(db, &by.id)?)?;
        Ok((status, Json(PersonView { notices, ..view })))
    });
    put.await
}

/// Remove a person whom this token has just added, and who has no history yet
#[utoipa::path(post, path = "/v1/people/{id}/discard", responses((status = 204)))]
pub async fn discard(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<StatusCode, Problem> {
    let discarded = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        match db.discard_person(person.key, &by.id)? {
            true => Ok(StatusCode::NO_CONTENT),
            false => Err(in_use(format!(
                "{id} has a history, so they can only be erased"
            ))),
        }
    });
    discarded.await
}

/// Register a visitor, who is erased when the visit ends
#[utoipa::path(post, path = "/v1/visitors", request_body = Invitation, responses((status = 201, body = PersonView)))]
pub async fn invite(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(invitation): JsonBody<Invitation>,
) -> Result<(StatusCode, Json<PersonView>), Problem> {
    let invited = admin.store.write(move |db| {
        let visitor = invitation.register(db, &TokenScope::load(db, &by)?)?;
        Ok((StatusCode::CREATED, Json(to_view(db, visitor)?)))
    });
    invited.await
}

/// End a visit now, or cancel one that has not begun
#[utoipa::path(post, path = "/v1/visitors/{id}/end", responses((status = 204)))]
pub async fn end_visit(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<StatusCode, Problem> {
    let ended = admin.store.write(move |db| {
        menshen_people::end_visit(db, &TokenScope::load(db, &by)?, &id)?;
        Ok(StatusCode::NO_CONTENT)
    });
    ended.await
}
