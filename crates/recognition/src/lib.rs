//! Face recognition for nodes and gates, from frames to a match result. The logic takes a
//! [`Snapshot`] and the time, and does no I/O. `pipeline.rs` has the order of the steps.

mod calibration;
mod cascade;
mod enrolment;
mod frame_scorer;
mod frames;
mod gallery;
mod hot_set;
mod inference;
mod inference_cache;
mod job;
mod learning;
mod liveness;
mod look_alikes;
mod matching;
mod model;
mod model_handle;
mod peak;
mod pipeline;
mod placement;
mod primary_face;
mod quality;
mod recognizer;
mod retry_tracker;
mod settings;
mod snapshot;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod thresholds;

pub use calibration::FalseAccepts;
pub use enrolment::{DuplicateCheck, EnrolmentPhoto, UnusablePhoto};
pub use frame_scorer::{FrameScorer, ScoredFrame, best_frame};
pub use gallery::{Candidate, Gallery};
pub use job::{BadImage, BadVector, Input, Job, JobResult, Probe, RecognizeError};
pub use learning::may_learn_from;
pub use liveness::{LivenessSignals, MOVEMENT_FRAMES};
pub use look_alikes::{LookAlikePair, LookAlikes};
pub use matching::{centroid, cosine};
pub use model_handle::{ModelHandle, NoModels};
pub use models::{Image, ImageError, ImageLimits, ModelError, Rect, manifest};
pub use peak::{PeakCause, PeakProfile};
pub use placement::Placement;
pub use recognizer::Recognizer;
pub use settings::Settings;
pub use snapshot::{LiveSnapshot, Snapshot};
