//! The engine's models and threads, and what gates may send it.

use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, choice};

#[derive(Debug, Clone, PartialEq)]
pub struct Recognition {
    /// Left out: downloaded into the user's cache folder.
    pub models: Option<PathBuf>,
    /// A base URL that holds every model file, in place of the makers' addresses.
    pub mirror: Option<String>,
    pub threads: usize,
    /// The operator's own ONNX detector, shaped like YuNet.
    pub detector: Option<PathBuf>,
    pub embedder: Option<Embedder>,
    /// Attempts that may wait for the engine.
    pub queue: usize,
    pub gate_image: ImageLimit,
    pub enrolment_image: ImageLimit,
    pub event_retention: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ImageLimit {
    pub bytes: usize,
    pub pixels: usize,
}

const MEGAPIXEL: usize = 1_000_000;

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
            detector: None,
            embedder: None,
            queue: 500,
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
            detector: section.file("detector"),
            embedder: section
                .table("recognition.embedder", Embedder::read)
                .flatten(),
            queue: section.count("queue", 1..=100_000).unwrap_or(default.queue),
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
                .get("event_retention")
                .unwrap_or(default.event_retention),
        }
    }
}

impl Embedder {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("file", "file = \"embedder.onnx\"");
        let alignment = section.get("alignment").unwrap_or(Alignment::ArcFace);
        let channels = section.get("channels").unwrap_or(Channels::Rgb);
        let mean = section.get::<f64>("mean").unwrap_or(127.5) as f32;
        let std = section.get::<f64>("std").unwrap_or(128.0) as f32;
        if std <= 0.0 {
            section.reject("std", "pixels are divided by it", "use a number above 0");
        }
        Some(Self {
            file: section.file("file")?,
            alignment,
            channels,
            mean,
            std,
        })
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
