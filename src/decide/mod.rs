//! From frames to a decision, for a node and a gate alike. The rules take a [`Snapshot`] and the
//! time, and do no I/O; only this module touches the engine. `exam.rs` has the order of the steps.

mod approach;
mod cascade;
mod case;
mod enrolment;
mod exam;
mod gallery;
mod hot;
mod liveness;
mod matching;
mod peak;
mod quality;
mod reading;
mod recognizer;
mod repeats;
mod scout;
mod settings;
mod slot;
mod snapshot;
mod subject;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use case::{BadImage, BadVector, Case, Examined, Input, RecognizeError};
pub use enrolment::{Likeness, Portrait, Unfit, likeness};
pub use gallery::{Candidate, Gallery};
pub use matching::{centre, cosine};
pub use models::{Image, ImageError, ImageLimits, ModelError, Rect, manifest};
pub use peak::{PeakCause, PeakProfile};
pub use recognizer::Recognizer;
pub use scout::{Scout, Sighting, best};
pub use settings::Settings;
pub use slot::{NoModels, RecognizerSlot};
pub use snapshot::{LiveSnapshot, Snapshot};
