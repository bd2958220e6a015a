//! Three-way merge of a roster row, the stored person and the previously imported row. An unchanged
//! row never undoes a manual edit, and access is widened only if the operator allows it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use menshen_access::{CampusId, Card, GroupId, Listing, Moment, Profile, RuleId, Status, Zone};
use menshen_text::letters;

use super::report::{Difference, Effect};
use crate::PersonUpdate;

/// The changes that the operator allows. Each mode includes the one before.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Authority {
    #[default]
    Narrow,
    Widen,
    /// Also overwrite manual edits.
    Overwrite,
}

pub struct Merge<'a> {
    pub authority: Authority,
    pub zones: &'a [Zone],
    pub now: Timestamp,
    pub time_zone: &'a TimeZone,
    /// A card was revoked before the store recorded which cards those were.
    pub has_unknown_recall: bool,
}

pub struct Merged {
    pub update: PersonUpdate,
    pub listing: Listing,
    pub differences: Vec<Difference>,
}

trait Shown: Clone + PartialEq {
    fn shown(&self) -> String;
}

macro_rules! shown {
    ($($kind:ty = |$it:ident| $text:expr;)+) => {$(
        impl Shown for $kind {
            fn shown(&self) -> String {
                let $it = self;
                $text.to_string()
            }
        }
    )+};
}

shown! {
    String = |it| it;
    bool = |it| if *it { "yes" } else { "no" };
    Status = |it| it;
    Card = |it| it;
    GroupId = |it| it.as_str();
    CampusId = |it| it.as_str();
    (Option<Moment>,) = |it| it.0.map(|it| it.to_string()).unwrap_or_default();
    (Option<RuleId>,) = |it| it.0.as_ref().map_or("", RuleId::as_str);
}

impl<T: Shown> Shown for BTreeSet<T> {
    fn shown(&self) -> String {
        Vec::from_iter(self.iter().map(T::shown)).join("; ")
    }
}

struct Fields {
    authority: Authority,
    differences: Vec<Difference>,
}

impl Fields {
    fn effect(&self, undoes_hand: bool, widens: bool) -> Effect {
        match self.authority {
            Authority::Overwrite => Effect::Applied,
            _ if undoes_hand => Effect::Kept,
            Authority::Narrow if widens => Effect::Held,
            _ => Effect::Applied,
        }
    }

    fn note<T: Shown>(&mut self, field: &str, old: &T, new: &T, effect: Effect) {
        self.differences.extend((old != new).then(|| Difference {
            field: field.to_owned(),
            old: old.shown(),
            new: new.shown(),
            effect,
        }));
    }

    /// Returns the new value, if it changes. A roster change that narrows access overrides even a
    /// manual edit, so that leavers lose access.
    fn one<T: Shown>(
        &mut self,
        (field, blank): (&str, T),
        (own, listed, said): (T, &mut Option<T>, Option<T>),
        widens: impl Fn(&T, &T) -> bool,
    ) -> Option<T> {
        let said = said?;
        let was_narrowed = listed.as_ref().is_some_and(|listed| widens(&own, listed));
        let (is_by_hand, widens) = (
            own != *listed.as_ref().unwrap_or(&blank),
            widens(&own, &said),
        );
        let is_news = listed.as_ref() != Some(&said);
        let effect = self.effect(!is_news || is_by_hand && (widens || said == blank), widens);
        self.note(field, &own, &said, effect);
        // A manual restriction still counts as manual after the roster comes to agree with it.
        if effect != Effect::Held
            && !(was_narrowed && own == said && self.authority != Authority::Overwrite)
        {
            *listed = Some(said.clone());
        }
        (effect == Effect::Applied).then_some(said)
    }

    /// `widens` is called for each item that would be added (true) or removed (false).
    fn many<T: Shown + Ord>(
        &mut self,
        field: &str,
        (own, listed, said): (&BTreeSet<T>, &mut BTreeSet<T>, BTreeSet<T>),
        widens: impl Fn(&T, bool) -> bool,
    ) -> BTreeSet<T> {
        let toggled = |effect| {
            let differing = own.symmetric_difference(&said).filter(|item| {
                let comes = said.contains(item);
                self.effect(listed.contains(item) == comes, widens(item, comes)) == effect
            });
            BTreeSet::from_iter(differing.cloned())
        };
        let [applied, held, kept] = [Effect::Applied, Effect::Held, Effect::Kept].map(toggled);
        let new = own ^ &applied;
        self.note(field, own, &new, Effect::Applied);
        self.note(field, &new, &(&new ^ &held), Effect::Held);
        self.note(field, &new, &(&new ^ &kept), Effect::Kept);
        *listed = &said ^ &held;
        new
    }
}

impl Merge<'_> {
    /// The names in `incoming` must have their stored spelling.
    pub fn of(&self, own: &Profile, said: PersonUpdate) -> Merged {
        let mut listing = own.listing.as_deref().cloned().unwrap_or_default();
        let mut fields = Fields {
            authority: self.authority,
            differences: Vec::new(),
        };
        let start = |it: &(Option<Moment>,)| {
            it.0.map_or(self.now, |it| it.start(self.time_zone).max(self.now))
        };
        let update = PersonUpdate {
            name: fields.one(
                ("name", String::new()),
                (own.name.clone(), &mut listing.name, said.name),
                |_, _| false,
            ),
            consent: fields.one(
                ("consent", false),
                (
                    own.consented_at.is_some(),
                    &mut listing.consent,
                    said.consent,
                ),
                |_, _| false,
            ),
            status: fields.one(
                ("status", Status::Active),
                (own.status, &mut listing.status, said.status),
                |old, new| new < old,
            ),
            valid_from: (fields.one(
                ("valid_from", (None,)),
                (
                    (own.valid_from,),
                    &mut listing.valid_from,
                    said.valid_from.map(|it| (it,)),
                ),
                |old, new| start(new) < start(old),
            ))
            .map(|it| it.0),
            valid_until: self.end(&mut fields, own, &mut listing, said.valid_until),
            shift: (fields.one(
                ("shift", (None,)),
                (
                    (own.shift.clone(),),
                    &mut listing.shift,
                    said.shift.map(|it| (it,)),
                ),
                |_, _| false,
            ))
            .map(|it| it.0),
            campuses: said
                .campuses
                .map(|said| campuses(&mut fields, own, &mut listing, said)),
            groups: said.groups.map(|said| {
                let listed = listing.groups.get_or_insert_default();
                fields.many("groups", (&own.groups, listed, said), |group, comes| {
                    self.opens(group, comes)
                })
            }),
            cards: said
                .cards
                .map(|said| self.cards(&mut fields, own, &mut listing, said)),
            ..PersonUpdate::default()
        };
        Merged {
            differences: fields.differences,
            update,
            listing,
        }
    }

    /// Whether joining or leaving the group could admit them to more doors or at more hours.
    fn opens(&self, group: &GroupId, joins: bool) -> bool {
        (self.zones.iter()).any(|zone| {
            zone.group_schedules.contains_key(group) && zone.groups != [group.clone()].into()
                || joins && zone.groups.contains(group)
        })
    }

    fn end(
        &self,
        fields: &mut Fields,
        own: &Profile,
        listing: &mut Listing,
        said: Option<Option<Moment>>,
    ) -> Option<Option<Moment>> {
        let end = |it: &(Option<Moment>,)| {
            it.0.map_or(Timestamp::MAX, |it| it.end(self.time_zone).max(self.now))
        };
        let mut until = own.valid_until;
        if let Some((ended, before)) = listing.missed.take().filter(|(it, _)| until == Some(*it)) {
            let has_left = said.is_some_and(|said| end(&(said,)) == self.now);
            let effect = fields.effect(false, !has_left);
            if !has_left {
                fields.note("valid_until", &(until,), &(before,), effect);
            }
            if effect == Effect::Held || has_left {
                listing.missed = Some((ended, before));
                return None;
            }
            until = before;
        }
        let new = fields.one(
            ("valid_until", (None,)),
            ((until,), &mut listing.valid_until, said.map(|it| (it,))),
            |old, new| end(new) > end(old),
        );
        Some(new.map_or(until, |it| it.0))
    }

    /// A card that the person has never had does not count as widening their access.
    fn cards(
        &self,
        fields: &mut Fields,
        own: &Profile,
        listing: &mut Listing,
        said: BTreeSet<Card>,
    ) -> BTreeSet<Card> {
        let as_stored = |cards: &BTreeSet<Card>| {
            let stored = |card: &Card| {
                own.cards
                    .iter()
                    .find(|it| it.plain() == card.plain())
                    .unwrap_or(card)
                    .clone()
            };
            BTreeSet::from_iter(cards.iter().map(stored))
        };
        let (lost, said): (BTreeSet<_>, _) =
            (as_stored(&said).into_iter()).partition(|it| it.is_among(&own.lost_cards));
        let is_doubted = self.has_unknown_recall && listing.cards.is_none();
        let was_taken = |card: &Card| is_doubted || card.is_among(&own.former_cards);
        let mut listed = match &listing.cards {
            Some(listed) => {
                let again = said.iter().filter(|it| it.is_among(listed));
                as_stored(listed)
                    .into_iter()
                    .filter(|it| !it.is_among(&said))
                    .chain(again.cloned())
                    .collect()
            }
            // On the first import, a new card replaces the cards that the row lacks.
            None => {
                let replaces = said.difference(&own.cards).any(|it| !was_taken(it));
                let taken = said.iter().filter(|it| it.is_among(&own.former_cards));
                taken
                    .chain(own.cards.iter().filter(|_| replaces))
                    .cloned()
                    .collect()
            }
        };
        let new = fields.many(
            "cards",
            (&own.cards, &mut listed, said.clone()),
            |card, comes| comes && was_taken(card),
        );
        fields.note("cards", &new, &(&new | &lost), Effect::Kept);
        // Leave the listing unset until all the row's cards are applied, so the doubt persists.
        listing.cards = (!is_doubted || said.is_subset(&new)).then_some(listed);
        new
    }
}

fn campuses(
    fields: &mut Fields,
    own: &Profile,
    listing: &mut Listing,
    said: BTreeSet<CampusId>,
) -> BTreeSet<CampusId> {
    let listed = listing
        .campuses
        .get_or_insert_with(Profile::default_campuses);
    let (before, noted) = (listed.clone(), fields.differences.len());
    let new = fields.many(
        "campuses",
        (&own.campuses, listed, said.clone()),
        |_, comes| comes,
    );
    if !new.is_empty() {
        return new;
    }
    // Everyone needs at least one campus, so the whole move is held.
    *listed = before;
    fields.differences.truncate(noted);
    fields.note("campuses", &own.campuses, &said, Effect::Held);
    own.campuses.clone()
}

/// HR may reuse a leaver's id for a new hire. If the name has changed, returns the credential or
/// group that would carry over from one to the other.
pub fn left_to_a_namesake(
    old: &menshen_access::Person,
    has_phone: bool,
    new: &Profile,
    said: &PersonUpdate,
) -> Option<&'static str> {
    let words = |name: &str| {
        BTreeSet::from_iter(
            name.split([' ', ','])
                .map(letters)
                .filter(|it| !it.is_empty()),
        )
    };
    if letters(&old.profile.name) == letters(&new.name)
        || words(&old.profile.name) == words(&new.name)
    {
        None
    } else if old.photos > 0 {
        Some("a face")
    } else if has_phone {
        Some("a phone")
    } else if new
        .cards
        .iter()
        .any(|card| !card.is_among(said.cards.iter().flatten()))
    {
        Some("a card")
    } else {
        (!new
            .groups
            .is_subset(said.groups.as_ref().unwrap_or(&BTreeSet::new())))
        .then_some("a group")
    }
}
