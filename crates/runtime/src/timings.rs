//! The time that one request spent in each stage.

use std::fmt;
use std::time::{Duration, Instant};

macro_rules! stages {
    ($($(#[$note:meta])* $variant:ident = $number:literal $name:literal,)+) => {
        /// In the order in which they run. Their numbers are stored, so never change them.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Stage {
            $($(#[$note])* $variant = $number,)+
        }

        impl Stage {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

stages! {
    GateDecode = 1 "gate_decode",
    GateDetect = 2 "gate_detect",
    GateQuality = 3 "gate_quality",
    GateEncode = 4 "gate_encode",
    /// The proxy's own work before the response head, including waits for the disk or a shared
    /// fetch.
    Edge = 5 "edge",
    /// Includes any wait for a pooled connection.
    OriginConnect = 6 "origin_connect",
    Upload = 7 "upload",
    Queue = 8 "queue",
    Decode = 9 "decode",
    Detect = 10 "detect",
    Quality = 11 "quality",
    Liveness = 12 "liveness",
    Embed = 13 "embed",
    Search = 14 "search",
    SecondLook = 15 "second_look",
    Rules = 16 "rules",
    Journal = 17 "journal",
    OriginWait = 18 "origin_wait",
    /// Waits for the origin's body or, for a stream, for its first data.
    OriginBody = 19 "origin_body",
    Delivery = 20 "delivery",
}

impl Stage {
    /// Whether it ran on the gate, and so is not part of the node's time.
    pub fn is_at_gate(self) -> bool {
        matches!(
            self,
            Self::GateDecode | Self::GateDetect | Self::GateQuality | Self::GateEncode
        )
    }
}

/// One stage's first start and total duration.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub stage: Stage,
    pub began: Instant,
    pub spent: Duration,
}

#[derive(Debug, Clone)]
pub struct Timings {
    started: Instant,
    lap: Instant,
    spans: Vec<Span>,
}

impl Timings {
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            lap: now,
            spans: Vec::new(),
        }
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    /// Attributes the time since the last lap to `stage`.
    pub fn lap(&mut self, stage: Stage) {
        self.lap_at(stage, Instant::now(), Duration::ZERO);
    }

    /// A lap shorter than `min_duration` is discarded.
    pub fn lap_at(&mut self, stage: Stage, now: Instant, min_duration: Duration) {
        let began = std::mem::replace(&mut self.lap, now);
        let spent = now - began;
        if spent >= min_duration {
            self.add(stage, began, spent);
        }
    }

    pub fn add(&mut self, stage: Stage, began: Instant, spent: Duration) {
        match self.spans.iter_mut().find(|span| span.stage == stage) {
            Some(span) => span.spent += spent,
            None => self.spans.push(Span {
                stage,
                began,
                spent,
            }),
        }
    }

    pub fn take_spans(&mut self) -> Vec<Span> {
        std::mem::take(&mut self.spans)
    }
}

/// As the value of a `Server-Timing` header.
impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        for span in &self.spans {
            write!(f, "{};dur={:.2}, ", span.stage.name(), millis(span.spent))?;
        }
        write!(f, "total;dur={:.2}", millis(self.started.elapsed()))
    }
}
