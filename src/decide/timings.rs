//! Where the time of one attempt went.

use std::fmt;
use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Upload,
    Queue,
    Decode,
    Detect,
    Liveness,
    Embed,
    Search,
    Store,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Queue => "queue",
            Self::Decode => "decode",
            Self::Detect => "detect",
            Self::Liveness => "liveness",
            Self::Embed => "embed",
            Self::Search => "search",
            Self::Store => "store",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Timings {
    started: Instant,
    lap: Instant,
    stages: Vec<(Stage, Duration)>,
}

impl Timings {
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            lap: now,
            stages: Vec::new(),
        }
    }

    /// Counts the time since the last lap to `stage`.
    pub fn lap(&mut self, stage: Stage) {
        let now = Instant::now();
        let spent = now - std::mem::replace(&mut self.lap, now);
        match self.stages.iter_mut().find(|(known, _)| *known == stage) {
            Some((_, total)) => *total += spent,
            None => self.stages.push((stage, spent)),
        }
    }
}

/// As the value of a `Server-Timing` header.
impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        for (stage, spent) in &self.stages {
            write!(f, "{};dur={:.2}, ", stage.name(), millis(*spent))?;
        }
        write!(f, "total;dur={:.2}", millis(self.started.elapsed()))
    }
}
