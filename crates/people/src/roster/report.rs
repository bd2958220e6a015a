//! What an import did, or would do.

use menshen_access::PersonId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportReport)]
pub struct Report {
    pub dry_run: bool,
    /// The headings that were not recognised.
    pub ignored_columns: Vec<String>,
    pub rows: Vec<RowReport>,
    /// People on the roster's campuses who have access but are not in it.
    pub missing: Vec<Missing>,
    /// Why their access was not ended, if that was requested.
    pub missing_problem: Option<String>,
    /// Such as that a group was created.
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
    /// The name in the row.
    pub name: Option<String>,
    pub outcome: Outcome,
    /// The fields that the row sets or changes.
    pub fields: Vec<String>,
    /// Each difference between the row and the stored person.
    pub changes: Vec<Difference>,
    /// Such as D5.
    pub cell: Option<String>,
    /// Why the row was rejected, which part was skipped, or a warning that it erases a face.
    pub problem: Option<String>,
    /// Whether their photos may be added now.
    pub consent: bool,
    /// The number of photos that the person has.
    pub photos: u32,
    /// The files that the photo column names.
    pub photo_files: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportChange)]
pub struct Difference {
    pub field: String,
    /// Empty for no value. List items are separated by `; `.
    pub old: String,
    pub new: String,
    pub effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ImportEffect)]
pub enum Effect {
    Applied,
    /// Not applied: it would widen access, which needs `allow_widening`.
    Held,
    /// Not applied: the old value was set manually.
    Kept,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportMissing)]
pub struct Missing {
    pub id: PersonId,
    pub name: String,
    /// Whether an earlier roster listed them. An import ends access only for such people.
    pub was_listed: bool,
    pub ended: bool,
}
