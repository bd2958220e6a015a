//! Migrates a node to another embedder. The old one stays active while the new one's templates are
//! computed from stored crops, and the switch happens only when everyone has one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use menshen_access::{ChangeNumber, Fingerprint};
use menshen_recognition::Recognizer;
use menshen_store::{Db, StoreError};
use proxy_config::{Alignment, Channels, Embedder, Recognition};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Enroller;
use crate::backfill::BackfillProgress;

/// In the data folder.
pub const EMBEDDERS_FOLDER: &str = "embedders";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(10);
const PLAN_KEY: &str = "embedder";
pub const MAX_MODEL_BYTES: usize = 512 << 20;

/// An uploaded ONNX embedder. Its input is `(pixel - mean) / std`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Uploaded {
    pub sha256: String,
    #[serde(default)]
    pub alignment: FaceAlignment,
    #[serde(default)]
    pub channels: ChannelOrder,
    pub mean: Option<f32>,
    pub std: Option<f32>,
    /// The cosine similarity that one pair of strangers in 10,000 reaches. Thresholds depend on it.
    pub stranger_score: f32,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum FaceAlignment {
    #[default]
    Arcface,
    Intel,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum ChannelOrder {
    #[default]
    Rgb,
    Bgr,
}

/// `None` is the config's embedder.
pub type EmbedderChoice = Option<Uploaded>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MigrationPlan {
    pub active: EmbedderChoice,
    pub target: EmbedderChoice,
    /// The previously active embedder, if any.
    pub earlier: Vec<EmbedderChoice>,
    /// Switch even if some people have no template from it.
    pub force: bool,
}

impl MigrationPlan {
    pub fn load(db: &Db) -> Result<Self, StoreError> {
        Ok(db.kv_get(PLAN_KEY)?.unwrap_or_default())
    }

    pub fn set_target(db: &Db, target: EmbedderChoice, force: bool) -> Result<(), StoreError> {
        let old = Self::load(db)?;
        let plan = Self {
            target,
            force,
            ..old.clone()
        };
        if plan == old {
            Ok(())
        } else {
            db.kv_put(PLAN_KEY, &plan)
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, ToSchema)]
#[schema(as = UpgradeProgress)]
pub struct Progress {
    /// The number of people with a face enrolled.
    pub people: i64,
    /// How many of them have a template from the new embedder.
    pub ready: i64,
    /// Why the switch has not happened.
    pub obstacle: Option<String>,
}

pub struct Migration {
    enroller: Arc<Enroller>,
    config: Recognition,
    folder: PathBuf,
    /// The folder of the other models, once they have been found.
    models_dir: OnceLock<PathBuf>,
    loaded: Mutex<Vec<(EmbedderChoice, Arc<Recognizer>)>>,
    progress: Mutex<Progress>,
    /// The embedder that each edge uses. `None` for an edge that has not reported it.
    edge_embedders: Mutex<Vec<Option<EmbedderChoice>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

impl Migration {
    pub fn new(enroller: Arc<Enroller>, config: Recognition, data_dir: &Path) -> Self {
        let (models, loaded, progress, edge_embedders) = Default::default();
        Self {
            enroller,
            config,
            folder: data_dir.join(EMBEDDERS_FOLDER),
            models_dir: models,
            loaded,
            progress,
            edge_embedders,
        }
    }

    pub fn file(&self, sha256: &str) -> Result<PathBuf> {
        let is_hash = sha256.len() == 64
            && sha256
                .bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(
            is_hash,
            "a file goes by its SHA-256, in 64 lower-case hex digits"
        );
        Ok(self.folder.join(format!("{sha256}.onnx")))
    }

    /// Blocking.
    pub fn store_file(&self, sha256: &str, bytes: &[u8]) -> Result<()> {
        ensure!(
            sha256_hex(bytes) == sha256,
            "the file's SHA-256 is not {sha256}"
        );
        std::fs::create_dir_all(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        std::io::Write::write_all(&mut draft, bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(self.file(sha256)?)?;
        Ok(())
    }

    /// Blocking. `dir` holds the other models.
    pub fn load_active(&self, dir: &Path, plan: &MigrationPlan) -> Result<Arc<Recognizer>> {
        self.models_dir.get_or_init(|| dir.to_owned());
        // Reload any recognizer that lacked SFace, as the file may have been added since.
        lock(&self.loaded).retain(|(_, loaded)| loaded.sface_error().is_none());
        self.load(&plan.active)
    }

    /// Blocking, unless it is already loaded.
    pub fn load(&self, choice: &EmbedderChoice) -> Result<Arc<Recognizer>> {
        if let Some((_, loaded)) = lock(&self.loaded).iter().find(|(known, _)| known == choice) {
            return Ok(loaded.clone());
        }
        let mut config = self.config.clone();
        if let Some(uploaded) = choice {
            let (file, std) = (self.file(&uploaded.sha256)?, uploaded.std.unwrap_or(128.0));
            ensure!(file.exists(), "this node has no file {}", file.display());
            ensure!(
                std > 0.0 && (0.1..=0.9).contains(&uploaded.stranger_score),
                "std is above 0, and stranger_score 0.1 to 0.9"
            );
            config.embedder = Some(Embedder {
                alignment: match uploaded.alignment {
                    FaceAlignment::Arcface => Alignment::ArcFace,
                    FaceAlignment::Intel => Alignment::Intel,
                },
                channels: match uploaded.channels {
                    ChannelOrder::Rgb => Channels::Rgb,
                    ChannelOrder::Bgr => Channels::Bgr,
                },
                mean: uploaded.mean.unwrap_or(127.5),
                stranger_score: uploaded.stranger_score,
                file,
                std,
            });
        }
        let dir = self
            .models_dir
            .get()
            .context("the node has no models yet")?;
        let recognizer = Arc::new(Recognizer::load(dir, &config)?);
        lock(&self.loaded).push((choice.clone(), recognizer.clone()));
        Ok(recognizer)
    }

    /// The loaded recognizer that produces this model's vectors, if any.
    pub fn recognizer_for(&self, model: &Fingerprint) -> Option<Arc<Recognizer>> {
        let active = self.enroller.recognizer.get().ok();
        let loaded = Vec::from_iter(lock(&self.loaded).iter().map(|(_, it)| it.clone()));
        active
            .into_iter()
            .chain(loaded)
            .find(|it| it.deciding_models().contains(&model))
    }

    /// Templates for the previous embedder are maintained while any edge may still use it.
    pub fn set_edge_embedders(&self, edge_embedders: Vec<Option<EmbedderChoice>>) {
        *lock(&self.edge_embedders) = edge_embedders;
    }

    pub fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }

    /// Call this after changing the plan, so that the new one is tried immediately.
    pub fn reset_progress(&self) {
        *lock(&self.progress) = Progress::default();
    }

    pub async fn run(self: Arc<Self>) {
        // Per model: the last change number before its latest backfill.
        let mut filled = HashMap::new();
        loop {
            if self.enroller.recognizer.get().is_ok()
                && let Err(error) = self.step(&mut filled).await
            {
                let obstacle = Some(format!("{error:#}"));
                if std::mem::replace(&mut lock(&self.progress).obstacle, obstacle.clone())
                    != obstacle
                {
                    tracing::error!("the embedder stays as it is: {error:#}");
                }
                let (failed, mut news) =
                    (std::time::Instant::now(), self.enroller.store.subscribe());
                news.mark_unchanged();
                while failed.elapsed() < RETRY_DELAY
                    && self.progress().obstacle.is_some()
                    && !news.has_changed().unwrap_or(true)
                {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn step(self: &Arc<Self>, filled: &mut HashMap<Fingerprint, ChangeNumber>) -> Result<()> {
        let store = &self.enroller.store;
        let (plan, enrols, change) = store
            .read_bulk(|db| {
                Ok::<_, StoreError>((
                    MigrationPlan::load(db)?,
                    db.enrols_locally()?,
                    db.last_change()?,
                ))
            })
            .await?;
        let mut wanted = Vec::from_iter((plan.target != plan.active).then(|| plan.target.clone()));
        // A photo enrolled during the switch has only the old embedder's template.
        wanted.extend(plan.earlier.first().map(|_| plan.active.clone()));
        wanted.extend(
            plan.earlier
                .first()
                .filter(|earlier| {
                    lock(&self.edge_embedders)
                        .iter()
                        .any(|it| it.as_ref().is_none_or(|it| it == *earlier))
                })
                .cloned(),
        );
        // An edge may have switched since it last reported its embedder.
        let has_edges = !lock(&self.edge_embedders).is_empty();
        lock(&self.loaded).retain(|(choice, _)| {
            wanted.contains(choice)
                || *choice == plan.active
                || has_edges && plan.earlier.contains(choice)
        });
        for choice in wanted {
            let (this, named) = (self.clone(), choice.clone());
            let recognizer = tokio::task::spawn_blocking(move || this.load(&named)).await??;
            let is_target = choice == plan.target && choice != plan.active;
            if enrols && filled.get(recognizer.model()) != Some(&change) {
                self.backfill(&recognizer, is_target.then_some(&plan))
                    .await?;
                filled.insert(recognizer.model().clone(), change);
            }
            if is_target {
                return self.switch(recognizer, plan).await;
            }
            // Another process of this node may have made the switch.
            if choice == plan.active
                && self
                    .enroller
                    .recognizer
                    .get()
                    .is_ok_and(|it| it.model() != recognizer.model())
            {
                self.enroller.recognizer.set(recognizer);
            }
        }
        lock(&self.progress).obstacle = None;
        Ok(())
    }

    /// Resumes after a restart, and stops if `plan` is replaced.
    async fn backfill(
        &self,
        recognizer: &Arc<Recognizer>,
        plan: Option<&MigrationPlan>,
    ) -> Result<()> {
        let (store, mut pass) = (&self.enroller.store, BackfillProgress::default());
        for pages in 0.. {
            if let Some(plan) = plan.filter(|_| pages % 16 == 0) {
                let model = recognizer.model().clone();
                let (now, (people, ready)) = store
                    .read_bulk(move |db| {
                        Ok::<_, StoreError>((
                            MigrationPlan::load(db)?,
                            db.template_coverage(&model)?,
                        ))
                    })
                    .await?;
                *lock(&self.progress) = Progress {
                    people,
                    ready,
                    obstacle: None,
                };
                ensure!(
                    now.target == plan.target,
                    "another embedder has been chosen"
                );
            }
            if !self.enroller.backfill_page(recognizer, &mut pass).await? {
                break;
            }
        }
        Ok(())
    }

    async fn switch(&self, recognizer: Arc<Recognizer>, plan: MigrationPlan) -> Result<()> {
        let model = recognizer.model().clone();
        let switched = self.enroller.store.write(move |db| {
            let (people, ready) = db.template_coverage(&model)?;
            let can_switch = (ready == people || plan.force) && MigrationPlan::load(db)? == plan;
            if can_switch {
                let earlier = vec![plan.active];
                db.kv_put(
                    PLAN_KEY,
                    &MigrationPlan {
                        active: plan.target.clone(),
                        earlier,
                        ..plan
                    },
                )?;
            }
            Ok::<_, StoreError>((people, ready, can_switch))
        });
        let (people, ready, can_switch) = switched.await?;
        let obstacle = self.progress().obstacle;
        *lock(&self.progress) = Progress {
            people,
            ready,
            obstacle,
        };
        ensure!(
            can_switch,
            "the new embedder has no template of {} people; enrol them again, or upgrade with --force",
            people - ready
        );
        tracing::info!("embedder {} decides from now on", recognizer.model().0);
        self.enroller.recognizer.set(recognizer);
        Ok(())
    }
}
