//! People's records: their consent and photos, who may change them, visitors, and rosters.

mod backfill;
mod enrol;
mod enrolment_worker;
mod error;
mod learning;
mod look_alikes;
pub mod migration;
mod problem;
pub mod roster;
mod scope;
pub mod timesheets;
mod update;
mod visitors;

pub use enrol::{EnrolOptions, Enroller};
pub use error::PeopleError;
pub use learning::GatePhoto;
pub use problem::image_problem;
pub use scope::TokenScope;
pub use update::{PersonChange, PersonUpdate};
pub use visitors::{Invitation, end_visit};

const MAX_NAME_CHARS: usize = 256;
const MAX_PHOTOS: u32 = 32;
const MAX_CAMPUSES: usize = 16;
const MAX_GROUPS: usize = 64;
const MAX_CARDS: usize = 8;
const MAX_LOST_CARDS: usize = 64;
const MAX_FORMER_CARDS: usize = 16;
const MAX_VISIT_DAYS: i64 = 90;
