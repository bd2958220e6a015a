//! What an import did, or would do.

use menshen_access::PersonId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportReport)]
pub struct Report {
    pub dry_run: bool,
    /// The headings that mean nothing here.
    pub ignored_columns: Vec<String>,
    pub rows: Vec<RowReport>,
    /// Those on its campuses who have access, and whom it does not mention.
    pub missing: Vec<Missing>,
    /// Why their access was not ended, if that was asked for.
    pub missing_problem: Option<String>,
    /// Such as that a group is new.
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ImportOutcome)]
pub enum Outcome {
    Added,
    Changed,
    Unchanged,
    Rejected,
    Hidden,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportRow)]
pub struct RowReport {
    pub row: usize,
    pub id: Option<PersonId>,
    /// As it was read.
    pub name: Option<String>,
    pub outcome: Outcome,
    /// The fields that it sets or changes.
    pub fields: Vec<String>,
    /// Each way in which it differs from the store.
    pub changes: Vec<Difference>,
    /// Such as D5.
    pub cell: Option<String>,
    /// Why it was rejected, what of it was left out, or that it erases a face.
    pub problem: Option<String>,
    /// Whether their photos may be added now.
    pub consent: bool,
    /// How many they have.
    pub photos: u32,
    /// What its photo column names.
    pub photo_files: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportChange)]
pub struct Difference {
    pub field: String,
    /// Empty for none. A list has `; ` between its items.
    pub old: String,
    pub new: String,
    pub effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ImportEffect)]
pub enum Effect {
    Applied,
    /// It would widen their access, and waits for `allow_widening`.
    Held,
    /// The old value was set by hand, and stays.
    Kept,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportMissing)]
pub struct Missing {
    pub id: PersonId,
    pub name: String,
    /// An earlier roster had them. No import ends the access of anyone else.
    pub was_listed: bool,
    pub ended: bool,
}
