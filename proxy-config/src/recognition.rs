//! The engine's models and threads, and what gates may send it.

use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, choice};
use crate::{Invalid, Peak, Schedule};

#[derive(Debug, Clone, PartialEq)]
pub struct Recognition {
    /// Left out: downloaded into the user's cache folder.
    pub models: Option<PathBuf>,
    /// A base URL that holds every model file, in place of the makers' addresses.
    pub mirror: Option<String>,
    pub threads: usize,
    /// The arithmetic of the default detector and embedder.
    pub precision: Precision,
    pub device: Device,
    /// The operator's own ONNX detector, shaped like YuNet.
    pub detector: Option<PathBuf>,
    pub embedder: Option<Embedder>,
    /// Takes the second look at a doubtful face, against templates of its own.
    pub second_embedder: Option<Embedder>,
    /// A frame that scores less is a `retry`. Zero refuses none.
    pub min_quality: f32,
    /// How long a frame's embedding is kept, in case the frame comes again. Zero keeps none.
    pub repeat_cache: Duration,
    /// How many recent people are tried before the whole gallery.
    pub hot_set: usize,
    /// URLs that gates are told of.
    pub other_nodes: Vec<String>,
    pub gate_quiet_after: Duration,
    /// An IANA name. Left out: the system's.
    pub time_zone: Option<String>,
    /// Left out: never on.
    pub peak: Option<Peak>,
    pub schedule: Schedule,
    /// The bytes of captures that may wait on disk for a later match.
    pub capture_storage: usize,
    pub gate_image: ImageLimit,
    pub enrolment_image: ImageLimit,
    pub event_retention: Duration,
    pub audit_retention: Duration,
    /// How long after their `valid_until` a person is erased.
    pub expired_people_retention: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Precision {
    Int8,
    F32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Device {
    Cpu,
    Gpu,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ImageLimit {
    pub bytes: usize,
    pub pixels: usize,
}

/// The default embedder's.
pub const USUAL_STRANGER_SCORE: f32 = 0.455;
/// A second embedder that nobody has measured must not add false accepts. A small one reached 0.54.
const CAUTIOUS_STRANGER_SCORE: f32 = 0.55;
const MEGAPIXEL: usize = 1_000_000;
const MAX_REPEAT_CACHE: Duration = Duration::from_secs(180);

impl ImageLimit {
    /// What all the frames of one attempt may add up to, with their multipart or JSON wrapping.
    pub fn for_attempt(self) -> Self {
        Self {
            bytes: 2 * self.bytes,
            pixels: 2 * self.pixels,
        }
    }

    fn read(self, section: &mut Section<'_>, size: &'static str, pixels: &'static str) -> Self {
        let megapixels = section.count(pixels, 1..=250);
        Self {
            bytes: section
                .size(size, 1 << 10..=256 << 20)
                .unwrap_or(self.bytes),
            pixels: megapixels.map_or(self.pixels, |count| count * MEGAPIXEL),
        }
    }
}

/// The operator's own ONNX embedder. Its input is `(pixel - mean) / std`.
#[derive(Debug, Clone, PartialEq)]
pub struct Embedder {
    pub file: PathBuf,
    pub alignment: Alignment,
    pub channels: Channels,
    pub mean: f32,
    pub std: f32,
    /// The cosine that one pair of strangers in 10,000 reaches. Thresholds move with it.
    pub stranger_score: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Alignment {
    ArcFace,
    Intel,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Channels {
    Rgb,
    Bgr,
}

impl Default for Recognition {
    fn default() -> Self {
        Self {
            models: None,
            mirror: None,
            threads: 1,
            precision: Precision::Int8,
            device: Device::Cpu,
            detector: None,
            embedder: None,
            second_embedder: None,
            min_quality: 0.25,
            repeat_cache: Duration::from_secs(120),
            hot_set: 1024,
            other_nodes: Vec::new(),
            gate_quiet_after: Duration::from_secs(60),
            time_zone: None,
            peak: None,
            schedule: Schedule::default(),
            // About 40,000 face crops, or 6,000 full frames.
            capture_storage: 2 << 30,
            gate_image: ImageLimit {
                bytes: 8 << 20,
                pixels: 25 * MEGAPIXEL,
            },
            enrolment_image: ImageLimit {
                bytes: 25 << 20,
                pixels: 64 * MEGAPIXEL,
            },
            // A year's attendance, and time to report on it.
            event_retention: Duration::from_secs(400 * 86_400),
            audit_retention: Duration::from_secs(3 * 365 * 86_400),
            // Until then their attendance can still be reported.
            expired_people_retention: Duration::from_secs(400 * 86_400),
        }
    }
}

impl Recognition {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        Self {
            models: section.path("models"),
            mirror: section.get("mirror"),
            threads: section.count("threads", 1..=256).unwrap_or(default.threads),
            precision: section.get("precision").unwrap_or(default.precision),
            device: section.get("device").unwrap_or(default.device),
            detector: section.file("detector"),
            embedder: section
                .table("recognition.embedder", |table| {
                    Embedder::read(table, USUAL_STRANGER_SCORE)
                })
                .flatten(),
            second_embedder: section
                .table("recognition.second_embedder", |table| {
                    Embedder::read(table, CAUTIOUS_STRANGER_SCORE)
                })
                .flatten(),
            min_quality: (section.fraction("min_quality", 0.0..=0.9))
                .map_or(default.min_quality, |score| score as f32),
            repeat_cache: (section.time("repeat_cache", Duration::ZERO..=MAX_REPEAT_CACHE))
                .unwrap_or(default.repeat_cache),
            hot_set: section
                .count("hot_set", 0..=65_536)
                .unwrap_or(default.hot_set),
            time_zone: section.get("time_zone"),
            other_nodes: other_nodes(section),
            gate_quiet_after: section
                .time(
                    "gate_quiet_after",
                    Duration::from_secs(3)..=Duration::from_secs(86_400),
                )
                .unwrap_or(default.gate_quiet_after),
            peak: section.table("recognition.peak", Peak::read),
            schedule: Schedule::read(section),
            capture_storage: (section.size("capture_storage", 1 << 20..=usize::MAX >> 1))
                .unwrap_or(default.capture_storage),
            gate_image: default.gate_image.read(
                section,
                "gate_image_size",
                "gate_image_megapixels",
            ),
            enrolment_image: default.enrolment_image.read(
                section,
                "enrolment_image_size",
                "enrolment_image_megapixels",
            ),
            event_retention: section
                .retention("event_retention")
                .unwrap_or(default.event_retention),
            audit_retention: (section.retention("audit_retention"))
                .unwrap_or(default.audit_retention),
            expired_people_retention: (section.retention("expired_people_retention"))
                .unwrap_or(default.expired_people_retention),
        }
    }
}

impl Embedder {
    fn read(section: &mut Section<'_>, default_stranger_score: f32) -> Option<Self> {
        section.require("file", "file = \"embedder.onnx\"");
        let alignment = section.get("alignment").unwrap_or(Alignment::ArcFace);
        let channels = section.get("channels").unwrap_or(Channels::Rgb);
        let mean = section.get::<f64>("mean").unwrap_or(127.5) as f32;
        let std = section.get::<f64>("std").unwrap_or(128.0) as f32;
        if std <= 0.0 {
            section.reject("std", "pixels are divided by it", "use a number above 0");
        }
        let stranger_score = section.fraction("stranger_score", 0.1..=0.9);
        Some(Self {
            file: section.file("file")?,
            stranger_score: stranger_score.map_or(default_stranger_score, |score| score as f32),
            alignment,
            channels,
            mean,
            std,
        })
    }
}

impl Value for Precision {
    const EXAMPLE: &str = "\"f32\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("int8", Self::Int8), ("f32", Self::F32)])
    }
}

impl Value for Device {
    const EXAMPLE: &str = "\"gpu\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("cpu", Self::Cpu), ("gpu", Self::Gpu)])
    }
}

impl Value for Alignment {
    const EXAMPLE: &str = "\"arcface\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("arcface", Self::ArcFace), ("intel", Self::Intel)])
    }
}

impl Value for Channels {
    const EXAMPLE: &str = "\"rgb\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("rgb", Self::Rgb), ("bgr", Self::Bgr)])
    }
}

fn other_nodes(section: &mut Section<'_>) -> Vec<String> {
    let urls: Vec<String> = section.list("other_nodes");
    let is_url = |url: &String| url.starts_with("https://") && url.parse::<http::Uri>().is_ok();
    if urls.len() > 16 || !urls.iter().all(is_url) {
        section.reject(
            "other_nodes",
            "these are not up to 16 nodes' URLs",
            "write it like [\"https://pop-2.example.com:8443\"]",
        );
    }
    urls
}
