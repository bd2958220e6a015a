//! Log lines go to standard error from their own thread, so a full pipe never stalls a worker.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

/// Further lines are dropped.
const MAX_BUFFERED_LINES: usize = 4096;

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn dropped_lines() -> usize {
    DROPPED.get().map_or(0, ErrorCounter::dropped_lines)
}

/// Dropping the guard flushes the buffered lines.
pub fn start() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_BUFFERED_LINES)
        .finish(std::io::stderr());
    DROPPED.get_or_init(|| writer.error_counter());
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer);
    let (filter, handle) = reload::Layer::new(targets(LevelFilter::INFO));
    FILTER.get_or_init(|| handle);
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
    guard
}

/// Dependencies are silenced: they log remote peers' errors, at a rate that those peers control.
fn targets(level: LevelFilter) -> Targets {
    Targets::new().with_target("menshen", level)
}

pub fn level() -> LevelFilter {
    LevelFilter::current()
}

pub fn set_level(level: LevelFilter) {
    if let Some(filter) = FILTER.get() {
        // It fails only once the subscriber has gone.
        let _ = filter.reload(targets(level));
    }
}

/// Limits a message that any request could trigger to ten log lines a second.
#[derive(Default)]
pub struct Throttle(Cell<Option<(Instant, u32)>>);

impl Throttle {
    pub fn allows(&self) -> bool {
        let current = self
            .0
            .get()
            .filter(|(start, _)| start.elapsed() < Duration::from_secs(1));
        let (start, count) = current.unwrap_or_else(|| (Instant::now(), 0));
        self.0.set(Some((start, count.saturating_add(1))));
        count < 10
    }
}
