//! A shared handle to the recognizer, which loads after the node has started and may fail to.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::Recognizer;

#[derive(Debug, Clone, thiserror::Error)]
pub enum NoModels {
    #[error("the models are not loaded yet")]
    Loading,
    #[error("this node has no models: {0}")]
    Unavailable(String),
}

#[derive(Clone)]
pub struct ModelHandle(Arc<ArcSwap<Result<Arc<Recognizer>, NoModels>>>);

impl Default for ModelHandle {
    fn default() -> Self {
        Self(Arc::new(ArcSwap::from_pointee(Err(NoModels::Loading))))
    }
}

impl ModelHandle {
    pub fn get(&self) -> Result<Arc<Recognizer>, NoModels> {
        Result::clone(&self.0.load())
    }

    pub fn fail(&self, why: NoModels) {
        self.0.store(Arc::new(Err(why)));
    }

    pub fn set(&self, recognizer: Arc<Recognizer>) {
        self.0.store(Arc::new(Ok(recognizer)));
    }
}
