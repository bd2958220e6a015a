//! Loads the models of a node that serves gates.

use std::thread;

use anyhow::Result;
use menshen_recognition::ModelError;

use crate::cli::doors::models::{Flags, ModelSource};
use crate::node::{Doors, Node, Plugin};

pub struct Loader(Option<ModelSource>, Doors);

impl Loader {
    pub fn new(flags: Flags, node: &Node) -> Self {
        let config = node.config();
        let source = (config.needs_engine()).then(|| ModelSource::new(flags, &config.recognition));
        Self(source, node.services.doors.clone())
    }

    pub fn load_now(&self) -> Result<()> {
        (self.0.iter()).try_for_each(|source| self.1.load_models(&source.ensure_downloaded()?))
    }

    pub fn load_in_background(self) -> Result<()> {
        if let Self(Some(source), doors) = self {
            let thread = thread::Builder::new().name("models".into());
            thread.spawn(move || load_models(&source, &doors))?;
        }
        Ok(())
    }
}

/// The node serves meanwhile, and keeps proxying if this fails.
fn load_models(source: &ModelSource, doors: &Doors) {
    let load = || -> Result<()> {
        if !doors.has_models() {
            let dir = (source.ensure_downloaded())
                .inspect_err(|_| doors.models_unavailable("they could not be downloaded".into()))?;
            doors.load_models(&dir)?;
        }
        while doors.lacks_sface() {
            doors.load_models(&source.await_sface()?)?;
        }
        Ok(())
    };
    let Err(error) = load() else {
        return;
    };
    let remedy = match error.downcast_ref() {
        Some(ModelError::NoGpu { .. }) => "Install a Vulkan driver, or set `device = \"cpu\"`.",
        Some(
            ModelError::UnsupportedOp { .. }
            | ModelError::Invalid { .. }
            | ModelError::InferenceFailed { .. },
        ) => "Use another file, and start again.",
        _ => {
            "Fill a folder with `menshen models pull --models DIR`, which takes `--mirror URL`, or by \
             hand, and start again with `--models DIR`. `serve` downloads nothing into a folder that you name."
        }
    };
    tracing::error!(
        "{error:#}\nThis node still proxies, but answers gates with `fallback`. {remedy}"
    );
}
