//! From frames to a decision, for a node and a gate alike. The rules take a [`Snapshot`] and do
//! no I/O; only this module touches the engine.

#[cfg(test)]
mod calibration;
mod enrolment;
mod gallery;
mod liveness;
mod matching;
mod recognizer;
mod slot;
mod snapshot;
mod subject;
mod timings;

pub use enrolment::{Likeness, Unfit, likeness};
pub use gallery::{Candidate, Gallery};
pub use models::manifest;
pub use recognizer::{BadImage, RecognizeError, Recognizer};
pub use slot::{NoModels, RecognizerSlot};
pub use snapshot::{LiveSnapshot, Snapshot};
pub use timings::{Stage, Timings};
