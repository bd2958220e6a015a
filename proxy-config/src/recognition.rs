//! The engine's models and threads, and what gates may send it.

use std::path::PathBuf;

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
