//! The `[recognition]` table: the engine's models and threads, image limits and retention.

use std::path::PathBuf;
use std::time::Duration;

use crate::section::Section;
use crate::value::Choice;
use crate::{Peak, Scheduling};

#[derive(Debug, Clone, PartialEq)]
pub struct Recognition {
    pub models: Option<PathBuf>,
    pub mirror: Option<String>,
    pub threads: usize,
    pub precision: Precision,
    pub device: Device,
    pub detector: Option<PathBuf>,
    pub embedder: Option<Embedder>,
    pub second_embedder: Option<Embedder>,
    pub min_quality: f32,
    pub repeat_cache: Duration,
    pub hot_set: usize,
    pub other_nodes: Vec<String>,
    pub gate_quiet_after: Duration,
    pub time_zone: Option<String>,
    pub peak: Option<Peak>,
    pub schedule: Scheduling,
    pub capture_storage: usize,
    pub gate_image: ImageLimit,
    pub enrolment_image: ImageLimit,
    pub event_retention: Duration,
    pub audit_retention: Duration,
    pub expired_people_retention: Duration,
    pub visitor_log_retention: Duration,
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

/// The default embedder's cosine at one false match in 10,000.
pub const DEFAULT_STRANGER_SCORE: f32 = 0.455;
/// High, so that an unmeasured model adds no false accepts. Small models can need 0.54.
const SECOND_EMBEDDER_STRANGER_SCORE: f32 = 0.55;
const OWN_MODELS_PAGE: &str = "engine.md#your-own-models";
const RETENTION_PAGE: &str = "privacy.md#what-is-stored";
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

    fn read(
        self,
        section: &mut Section<'_>,
        [size, megapixels]: [&'static str; 2],
        image: &str,
        page: &'static str,
    ) -> Self {
        let bytes = section
            .key(size, format!("The largest {image}."))
            .doc_link(page)
            .size_or(1 << 10..=256 << 20, self.bytes);
        let megapixels = section
            .key(megapixels, "The same, in megapixels.")
            .count_or(1..=250, self.pixels / MEGAPIXEL);
        Self {
            bytes,
            pixels: megapixels * MEGAPIXEL,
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
            schedule: Scheduling::default(),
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
            // Matches `event_retention`, so that their attendance can still be reported.
            expired_people_retention: Duration::from_secs(400 * 86_400),
            visitor_log_retention: Duration::from_secs(90 * 86_400),
        }
    }
}

impl Recognition {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        let quiet_times = Duration::from_secs(3)..=Duration::from_secs(86_400);
        Self {
            models: section
                .key("models", "The folder of model files.")
                .describe_default("`$MENSHEN_MODELS`, else the user's cache")
                .doc_link("serve.md#models")
                .path(),
            mirror: section
                .key("mirror", "A base URL that holds them.")
                .describe_default("`$MENSHEN_MIRROR`, else their makers")
                .get(),
            threads: section
                .key("threads", "Threads that run the engine.")
                .count_or(1..=256, default.threads),
            precision: section
                .key("precision", "The default models' arithmetic; or `\"f32\"`.")
                .doc_link("engine.md#precision")
                .get_or(default.precision),
            device: section
                .key("device", "Or `\"gpu\"`, in a `wgpu` build.")
                .doc_link("engine.md#on-a-gpu")
                .get_or(default.device),
            detector: section
                .key("detector", "Your own ONNX detector.")
                .describe_default("YuNet")
                .doc_link(OWN_MODELS_PAGE)
                .file(),
            embedder: section
                .key("recognition.embedder", "Your own ONNX embedder.")
                .doc_link(OWN_MODELS_PAGE)
                .table(|table| Embedder::read(table, DEFAULT_STRANGER_SCORE))
                .flatten(),
            second_embedder: section
                .key(
                    "recognition.second_embedder",
                    "Replaces Intel's model for doubtful faces.",
                )
                .doc_link("recognition.md#the-cascade")
                .table(|table| Embedder::read(table, SECOND_EMBEDDER_STRANGER_SCORE))
                .flatten(),
            min_quality: section
                .key("min_quality", "A frame that scores less gets `retry`.")
                .doc_link("recognition.md#quality")
                .score_or(0.0..=0.9, default.min_quality),
            repeat_cache: section
                .key("repeat_cache", "How long a repeated frame skips inference.")
                .duration_or(Duration::ZERO..=MAX_REPEAT_CACHE, default.repeat_cache),
            hot_set: section
                .key("hot_set", "Recent people searched first, per campus.")
                .count_or(0..=65_536, default.hot_set),
            time_zone: section
                .key("time_zone", "An IANA name.")
                .describe_default("The system's")
                .doc_link("rules.md#time-zones")
                .get(),
            other_nodes: other_nodes(section),
            gate_quiet_after: section
                .key("gate_quiet_after", "A gate silent this long is reported.")
                .doc_link("gate.md#health")
                .duration_or(quiet_times, default.gate_quiet_after),
            peak: section
                .key(
                    "recognition.peak",
                    "When the node uses the faster peak profile.",
                )
                .doc_link("recognition.md#the-peak-profile")
                .table(Peak::read),
            schedule: Scheduling::read(section),
            capture_storage: section
                .key("capture_storage", "Disk for captures awaiting a match.")
                .doc_link("scheduling.md#attendance-always-completes")
                .size_or(1 << 20..=usize::MAX >> 1, default.capture_storage),
            gate_image: default.gate_image.read(
                section,
                ["gate_image_size", "gate_image_megapixels"],
                "frame from a gate",
                "gate-api.md#limits",
            ),
            enrolment_image: default.enrolment_image.read(
                section,
                ["enrolment_image_size", "enrolment_image_megapixels"],
                "enrolment photo",
                "admin-api.md#people",
            ),
            event_retention: section
                .key("event_retention", "How long events are kept.")
                .doc_link(RETENTION_PAGE)
                .retention_or(default.event_retention),
            audit_retention: section
                .key("audit_retention", "How long audit records are kept.")
                .doc_link(RETENTION_PAGE)
                .retention_or(default.audit_retention),
            expired_people_retention: section
                .key(
                    "expired_people_retention",
                    "How long people are kept after `valid_until`.",
                )
                .doc_link(RETENTION_PAGE)
                .retention_or(default.expired_people_retention),
            visitor_log_retention: section
                .key(
                    "visitor_log_retention",
                    "How long the visitors' log keeps a visit after its end.",
                )
                .doc_link(RETENTION_PAGE)
                .retention_or(default.visitor_log_retention),
        }
    }
}

impl Embedder {
    fn read(section: &mut Section<'_>, default_stranger_score: f32) -> Option<Self> {
        section.require("file", "file = \"embedder.onnx\"");
        let file = section.key("file", "The model.").file();
        let alignment = section
            .key("alignment", "The landmark template; or `\"intel\"`.")
            .get_or(Alignment::ArcFace);
        let channels = section
            .key("channels", "The colour order; or `\"bgr\"`.")
            .get_or(Channels::Rgb);
        let mean = section
            .key("mean", "Subtracted from each byte.")
            .get_or(127.5_f32);
        let std = section.key("std", "Divides the result.").get_or(128.0_f32);
        if std <= 0.0 {
            section.reject("std", "pixels are divided by it", "use a number above 0");
        }
        let stranger_score = section
            .key("stranger_score", "The cosine at one false match in 10,000.")
            .score_or(0.1..=0.9, default_stranger_score);
        Some(Self {
            file: file?,
            stranger_score,
            alignment,
            channels,
            mean,
            std,
        })
    }
}

impl Choice for Precision {
    const EXAMPLE: &str = "\"f32\"";
    const WORDS: &[(&str, Self)] = &[("int8", Self::Int8), ("f32", Self::F32)];
}

impl Choice for Device {
    const EXAMPLE: &str = "\"gpu\"";
    const WORDS: &[(&str, Self)] = &[("cpu", Self::Cpu), ("gpu", Self::Gpu)];
}

impl Choice for Alignment {
    const EXAMPLE: &str = "\"arcface\"";
    const WORDS: &[(&str, Self)] = &[("arcface", Self::ArcFace), ("intel", Self::Intel)];
}

impl Choice for Channels {
    const EXAMPLE: &str = "\"rgb\"";
    const WORDS: &[(&str, Self)] = &[("rgb", Self::Rgb), ("bgr", Self::Bgr)];
}

fn other_nodes(section: &mut Section<'_>) -> Vec<String> {
    let urls: Vec<String> = section
        .key("other_nodes", "Node URLs that gates learn.")
        .doc_link("gate.md#nodes-and-links")
        .list();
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
