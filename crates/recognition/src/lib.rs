//! From frames to a decision, for a node and a gate alike. The rules take a [`Snapshot`] and the
//! time, and do no I/O; only this module touches the engine. `exam.rs` has the order of the steps.

mod approach;
mod calibration;
mod cascade;
mod case;
mod enrolment;
mod exam;
mod frames;
mod gallery;
mod hot;
mod learning;
mod liveness;
mod look_alikes;
mod matching;
mod model;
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
mod thresholds;

pub use calibration::FalseAccepts;
pub use case::{BadImage, BadVector, Case, Examined, Input, Probe, RecognizeError};
pub use enrolment::{Likeness, Portrait, Unfit};
pub use gallery::{Candidate, Gallery};
pub use learning::may_learn_from;
pub use liveness::{MOVEMENT_FRAMES, Signs};
pub use look_alikes::{LookAlikePair, LookAlikes};
pub use matching::{centre, cosine};
pub use models::{Image, ImageError, ImageLimits, ModelError, Rect, manifest};
pub use peak::{PeakCause, PeakProfile};
pub use recognizer::Recognizer;
pub use scout::{Scout, Sighting, best};
pub use settings::Settings;
pub use slot::{NoModels, RecognizerSlot};
pub use snapshot::{LiveSnapshot, Snapshot};
pub use thresholds::CampusFit;
