//! Three-way merge of a roster row, the stored person and the previously imported row. An unchanged
//! row never undoes a manual edit, and access is widened only if the operator allows it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use menshen_access::{
    CampusId, Card, GroupId, Moment, Profile, RosterValues, RuleId, Status, Zone,
};
use menshen_text::loose_key;

use super::report::{Difference, Effect};
use crate::PersonUpdate;

/// The changes that the operator allows. Each mode includes the one before.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum MergeMode {
    #[default]
    NarrowOnly,
    AllowWidening,
    /// Also overwrite manual edits.
    Overwrite,
}

pub struct Merge<'a> {
    pub mode: MergeMode,
    pub zones: &'a [Zone],
    pub now: Timestamp,
    pub time_zone: &'a TimeZone,
    /// A card was revoked before the store recorded which cards those were.
    pub has_unknown_recall: bool,
}

pub struct Merged {
    pub update: PersonUpdate,
    pub listing: RosterValues,
    pub differences: Vec<Difference>,
}

trait DisplayValue: Clone + PartialEq {
    fn display_value(&self) -> String;
}

macro_rules! shown {
    ($($kind:ty = |$it:ident| $text:expr;)+) => {$(
        impl DisplayValue for $kind {
            fn display_value(&self) -> String {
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

impl<T: DisplayValue> DisplayValue for BTreeSet<T> {
    fn display_value(&self) -> String {
        Vec::from_iter(self.iter().map(T::display_value)).join("; ")
    }
}

struct FieldMerger {
    mode: MergeMode,
    differences: Vec<Difference>,
}

impl FieldMerger {
    fn effect(&self, undoes_manual_edit: bool, widens: bool) -> Effect {
        match self.mode {
            MergeMode::Overwrite => Effect::Applied,
            _ if undoes_manual_edit => Effect::Kept,
            MergeMode::NarrowOnly if widens => Effect::Held,
            _ => Effect::Applied,
        }
    }

    fn record_difference<T: DisplayValue>(
        &mut self,
        field: &str,
        old: &T,
        new: &T,
        effect: Effect,
    ) {
        self.differences.extend((old != new).then(|| Difference {
            field: field.to_owned(),
            old: old.display_value(),
            new: new.display_value(),
            effect,
        }));
    }

    /// Returns the new value, if it changes. A roster change that narrows access overrides even a
    /// manual edit, so that leavers lose access.
    fn merge_value<T: DisplayValue>(
        &mut self,
        (field, blank): (&str, T),
        (current, last_imported, incoming): (T, &mut Option<T>, Option<T>),
        widens: impl Fn(&T, &T) -> bool,
    ) -> Option<T> {
        let incoming = incoming?;
        let was_narrowed = last_imported
            .as_ref()
            .is_some_and(|last_imported| widens(&current, last_imported));
        let is_manual_edit = current != *last_imported.as_ref().unwrap_or(&blank);
        let widens = widens(&current, &incoming);
        let roster_changed = last_imported.as_ref() != Some(&incoming);
        let effect = self.effect(
            !roster_changed || is_manual_edit && (widens || incoming == blank),
            widens,
        );
        self.record_difference(field, &current, &incoming, effect);
        // A manual restriction still counts as manual after the roster comes to agree with it.
        if effect != Effect::Held
            && !(was_narrowed && current == incoming && self.mode != MergeMode::Overwrite)
        {
            *last_imported = Some(incoming.clone());
        }
        (effect == Effect::Applied).then_some(incoming)
    }

    /// `widens` is called for each item that would be added (true) or removed (false).
    fn merge_set<T: DisplayValue + Ord>(
        &mut self,
        field: &str,
        (current, last_imported, incoming): (&BTreeSet<T>, &mut BTreeSet<T>, BTreeSet<T>),
        widens: impl Fn(&T, bool) -> bool,
    ) -> BTreeSet<T> {
        let toggled = |effect| {
            let differing = current.symmetric_difference(&incoming).filter(|item| {
                let is_added = incoming.contains(item);
                self.effect(
                    last_imported.contains(item) == is_added,
                    widens(item, is_added),
                ) == effect
            });
            BTreeSet::from_iter(differing.cloned())
        };
        let [applied, held, kept] = [Effect::Applied, Effect::Held, Effect::Kept].map(toggled);
        let new = current ^ &applied;
        self.record_difference(field, current, &new, Effect::Applied);
        self.record_difference(field, &new, &(&new ^ &held), Effect::Held);
        self.record_difference(field, &new, &(&new ^ &kept), Effect::Kept);
        *last_imported = &incoming ^ &held;
        new
    }
}

impl Merge<'_> {
    /// The names in `incoming` must have their stored spelling.
    pub fn merge(&self, current: &Profile, incoming: PersonUpdate) -> Merged {
        let mut listing = current.listing.as_deref().cloned().unwrap_or_default();
        let mut merger = FieldMerger {
            mode: self.mode,
            differences: Vec::new(),
        };
        let start = |it: &(Option<Moment>,)| {
            it.0.map_or(self.now, |it| it.start(self.time_zone).max(self.now))
        };
        let update = PersonUpdate {
            name: merger.merge_value(
                ("name", String::new()),
                (current.name.clone(), &mut listing.name, incoming.name),
                |_, _| false,
            ),
            consent: merger.merge_value(
                ("consent", false),
                (
                    current.consented_at.is_some(),
                    &mut listing.consent,
                    incoming.consent,
                ),
                |_, _| false,
            ),
            status: merger.merge_value(
                ("status", Status::Active),
                (current.status, &mut listing.status, incoming.status),
                |old, new| new < old,
            ),
            valid_from: (merger.merge_value(
                ("valid_from", (None,)),
                (
                    (current.valid_from,),
                    &mut listing.valid_from,
                    incoming.valid_from.map(|it| (it,)),
                ),
                |old, new| start(new) < start(old),
            ))
            .map(|it| it.0),
            valid_until: self.merge_valid_until(
                &mut merger,
                current,
                &mut listing,
                incoming.valid_until,
            ),
            shift: (merger.merge_value(
                ("shift", (None,)),
                (
                    (current.shift.clone(),),
                    &mut listing.shift,
                    incoming.shift.map(|it| (it,)),
                ),
                |_, _| false,
            ))
            .map(|it| it.0),
            campuses: incoming
                .campuses
                .map(|incoming| campuses(&mut merger, current, &mut listing, incoming)),
            groups: incoming.groups.map(|incoming| {
                let last_imported = listing.groups.get_or_insert_default();
                merger.merge_set(
                    "groups",
                    (&current.groups, last_imported, incoming),
                    |group, is_added| self.widens_access(group, is_added),
                )
            }),
            cards: incoming
                .cards
                .map(|incoming| self.merge_cards(&mut merger, current, &mut listing, incoming)),
            ..PersonUpdate::default()
        };
        Merged {
            differences: merger.differences,
            update,
            listing,
        }
    }

    /// Whether joining or leaving the group could admit them to more doors or at more hours.
    fn widens_access(&self, group: &GroupId, joins: bool) -> bool {
        (self.zones.iter()).any(|zone| {
            zone.group_schedules.contains_key(group) && zone.groups != [group.clone()].into()
                || joins && zone.groups.contains(group)
        })
    }

    fn merge_valid_until(
        &self,
        merger: &mut FieldMerger,
        current: &Profile,
        listing: &mut RosterValues,
        incoming: Option<Option<Moment>>,
    ) -> Option<Option<Moment>> {
        let end = |it: &(Option<Moment>,)| {
            it.0.map_or(Timestamp::MAX, |it| it.end(self.time_zone).max(self.now))
        };
        let mut until = current.valid_until;
        if let Some((ended, before)) = listing.missed.take().filter(|(it, _)| until == Some(*it)) {
            let has_left = incoming.is_some_and(|incoming| end(&(incoming,)) == self.now);
            let effect = merger.effect(false, !has_left);
            if !has_left {
                merger.record_difference("valid_until", &(until,), &(before,), effect);
            }
            if effect == Effect::Held || has_left {
                listing.missed = Some((ended, before));
                return None;
            }
            until = before;
        }
        let new = merger.merge_value(
            ("valid_until", (None,)),
            ((until,), &mut listing.valid_until, incoming.map(|it| (it,))),
            |old, new| end(new) > end(old),
        );
        Some(new.map_or(until, |it| it.0))
    }

    /// A card that the person has never had does not count as widening their access.
    fn merge_cards(
        &self,
        merger: &mut FieldMerger,
        current: &Profile,
        listing: &mut RosterValues,
        incoming: BTreeSet<Card>,
    ) -> BTreeSet<Card> {
        let as_stored = |cards: &BTreeSet<Card>| {
            let stored = |card: &Card| {
                current
                    .cards
                    .iter()
                    .find(|it| it.normalized() == card.normalized())
                    .unwrap_or(card)
                    .clone()
            };
            BTreeSet::from_iter(cards.iter().map(stored))
        };
        let (lost, incoming): (BTreeSet<_>, _) =
            (as_stored(&incoming).into_iter()).partition(|it| it.is_among(&current.lost_cards));
        let is_doubted = self.has_unknown_recall && listing.cards.is_none();
        let was_taken = |card: &Card| is_doubted || card.is_among(&current.former_cards);
        let mut last_imported = match &listing.cards {
            Some(last_imported) => {
                let again = incoming.iter().filter(|it| it.is_among(last_imported));
                as_stored(last_imported)
                    .into_iter()
                    .filter(|it| !it.is_among(&incoming))
                    .chain(again.cloned())
                    .collect()
            }
            // On the first import, a new card replaces the cards that the row lacks.
            None => {
                let replaces = incoming.difference(&current.cards).any(|it| !was_taken(it));
                let taken = incoming
                    .iter()
                    .filter(|it| it.is_among(&current.former_cards));
                taken
                    .chain(current.cards.iter().filter(|_| replaces))
                    .cloned()
                    .collect()
            }
        };
        let new = merger.merge_set(
            "cards",
            (&current.cards, &mut last_imported, incoming.clone()),
            |card, is_added| is_added && was_taken(card),
        );
        merger.record_difference("cards", &new, &(&new | &lost), Effect::Kept);
        // Leave the listing unset until all the row's cards are applied, so the doubt persists.
        listing.cards = (!is_doubted || incoming.is_subset(&new)).then_some(last_imported);
        new
    }
}

fn campuses(
    merger: &mut FieldMerger,
    current: &Profile,
    listing: &mut RosterValues,
    incoming: BTreeSet<CampusId>,
) -> BTreeSet<CampusId> {
    let last_imported = listing
        .campuses
        .get_or_insert_with(Profile::default_campuses);
    let (before, noted) = (last_imported.clone(), merger.differences.len());
    let new = merger.merge_set(
        "campuses",
        (&current.campuses, last_imported, incoming.clone()),
        |_, is_added| is_added,
    );
    if !new.is_empty() {
        return new;
    }
    // Everyone needs at least one campus, so the whole move is held.
    *last_imported = before;
    merger.differences.truncate(noted);
    merger.record_difference("campuses", &current.campuses, &incoming, Effect::Held);
    current.campuses.clone()
}

/// HR may reuse a leaver's id for a new hire. If the name has changed, returns the credential or
/// group that would carry over from one to the other.
pub fn inherited_by_new_holder(
    old: &menshen_access::Person,
    has_phone: bool,
    new: &Profile,
    incoming: &PersonUpdate,
) -> Option<&'static str> {
    let words = |name: &str| {
        BTreeSet::from_iter(
            name.split([' ', ','])
                .map(loose_key)
                .filter(|it| !it.is_empty()),
        )
    };
    if loose_key(&old.profile.name) == loose_key(&new.name)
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
        .any(|card| !card.is_among(incoming.cards.iter().flatten()))
    {
        Some("a card")
    } else {
        (!new
            .groups
            .is_subset(incoming.groups.as_ref().unwrap_or(&BTreeSet::new())))
        .then_some("a group")
    }
}
