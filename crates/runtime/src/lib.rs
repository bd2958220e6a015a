//! What every part of a node needs from its process: threads, files, logs, time and memory.

mod executor;
pub mod files;
pub mod log;
pub mod memory_budget;
pub mod panic_guard;
pub mod platform;
pub mod thread_pool;
pub mod time_zone;
pub mod timings;
pub mod token;

pub use executor::local_runtime;
