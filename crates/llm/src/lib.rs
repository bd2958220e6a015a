//! The formats of OpenAI's and Anthropic's APIs: what a request asks for, what an answer cost, and
//! how errors and lists of models look. No I/O.

mod answer;
mod api;
mod error_shape;
mod estimate;
mod json_scanner;
mod model_list;
mod prompt;
mod usage_filter;

pub use answer::AnswerScanner;
pub use api::Api;
pub use error_shape::{ANTHROPIC_VERSION, ErrorShape};
pub use model_list::{ModelEntry, parse_model_list, render_model_list};
pub use prompt::Prompt;
pub use usage_filter::UsageFilter;
