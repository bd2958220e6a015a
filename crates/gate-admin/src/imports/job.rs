//! One import of a roster and its photos: its preview, its run, and what came of each row.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::{Grant, PersonId, TokenId};
use menshen_exchange::Problem;
use menshen_exchange::problem::{forbidden, internal};
use menshen_gate_server::auth::CallerCredential;
use menshen_people::EnrolOptions;
use menshen_people::roster::{Report, Roster, is_photo, match_photos};
use menshen_store::StoreError;
use menshen_text::normalize_name;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::photo_spool::PhotoSpool;
use crate::Admin;
use crate::roster::ImportQuery;

/// The folder of the store's notes that holds each started import's summary.
pub const NOTES: &str = "imports";
const PHOTOS_PER_SAVE: usize = 50;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImportState {
    /// Nothing has changed yet.
    Draft,
    Running,
    Done,
    /// By someone, by a failure or by a restart. What it had done stays.
    Stopped,
}

/// It names nobody on the roster, so it can be stored.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ImportSummary {
    pub id: String,
    pub by: TokenId,
    pub state: ImportState,
    pub changed_at: Timestamp,
    pub rows: usize,
    /// After a restart, these three may be less than what was done.
    pub rows_done: usize,
    pub photos: usize,
    pub photos_enrolled: usize,
    pub photos_refused: usize,
    /// Why it stopped.
    pub problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ImportDetails {
    report: Report,
    photos: Vec<ImportPhoto>,
    /// Photos that match nobody, or someone who has not consented.
    unused_photos: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct ImportPhoto {
    row: usize,
    /// Its place in the list of files. Null if the row names a photo that is not there.
    file: Option<usize>,
    name: Option<String>,
    is_enrolled: bool,
    problem: Option<String>,
}

pub struct Job {
    pub by: Grant,
    pub roster: Bytes,
    pub options: ImportQuery,
    pub rows_done: Arc<AtomicUsize>,
    pub must_stop: AtomicBool,
    pub summary: Mutex<ImportSummary>,
    /// The names of the files that came with the roster.
    pub files: OnceLock<Arc<[String]>>,
    pub details: Mutex<Option<ImportDetails>>,
    pub spool: Mutex<Option<PhotoSpool>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ImportDetails {
    fn new(report: Report, files: &[String]) -> Self {
        let (places, names): (Vec<_>, Vec<_>) = files
            .iter()
            .map(|it| normalize_name(it))
            .enumerate()
            .filter(|(_, name)| is_photo(name))
            .unzip();
        let (mut photos, mut used) = (Vec::new(), BTreeSet::new());
        for (row, matched) in report.rows.iter().zip(match_photos(&report.rows, &names)) {
            photos.extend(
                matched
                    .into_iter()
                    .filter(|_| !files.is_empty())
                    .map(|photo| {
                        let index = photo.as_ref().ok().copied();
                        used.extend(index);
                        ImportPhoto {
                            row: row.row,
                            file: index.map(|it| places[it]),
                            name: index.map(|it| names[it].clone()),
                            is_enrolled: false,
                            problem: photo.err(),
                        }
                    }),
            );
        }
        let unused = names
            .into_iter()
            .enumerate()
            .filter(|(index, _)| !used.contains(index));
        Self {
            report,
            photos,
            unused_photos: unused.map(|it| it.1).collect(),
        }
    }
}

impl Job {
    pub fn summary(&self) -> ImportSummary {
        ImportSummary {
            rows_done: self.rows_done.load(Ordering::Relaxed),
            ..lock(&self.summary).clone()
        }
    }

    pub fn change(&self, change: impl FnOnce(&mut ImportSummary)) {
        let mut summary = lock(&self.summary);
        change(&mut summary);
        summary.changed_at = Timestamp::now();
    }

    /// Applies or previews the rows, and matches the photos to them. Returns whether it may replace
    /// what was changed by hand.
    pub async fn import_rows(&self, admin: &Admin, is_preview: bool) -> Result<bool, Problem> {
        let _permit = admin.file_permit.acquire().await;
        let (roster, mut options) = admin
            .read_roster(self.roster.clone(), self.options.clone(), Roster::read)
            .await?;
        let (overwrites, files) = (
            options.overwrite,
            self.files.get().cloned().unwrap_or_default(),
        );
        if is_preview && self.summary().state != ImportState::Draft {
            return Err(super::has_begun());
        }
        options.dry_run = is_preview;
        if !is_preview {
            options.progress = self.rows_done.clone();
        }
        self.change(|it| it.rows = roster.rows.len());
        let report = admin
            .import_roster(self.by.clone(), roster, options)
            .await?;
        let details = spawn_blocking(move || ImportDetails::new(report, &files))
            .await
            .map_err(internal)?;
        self.change(|it| {
            it.photos = details.photos.len();
            it.photos_refused = details
                .photos
                .iter()
                .filter(|photo| photo.problem.is_some())
                .count();
        });
        *lock(&self.details) = Some(details);
        Ok(overwrites)
    }

    pub async fn run(self: Arc<Self>, admin: Arc<Admin>) {
        *lock(&self.details) = None;
        let outcome = match self.import_rows(&admin, false).await {
            Ok(overwrites) => self.clone().enrol_photos(&admin, overwrites).await,
            Err(problem) => Err(problem),
        };
        *lock(&self.spool) = None;
        self.change(|it| {
            it.state = if outcome.is_ok() {
                ImportState::Done
            } else {
                ImportState::Stopped
            };
            it.problem = outcome.err().map(|problem| problem.detail().to_owned());
        });
        if let Err(error) = self.save(&admin).await {
            tracing::error!("the outcome of an import is not stored: {error}");
        }
    }

    pub async fn save(&self, admin: &Admin) -> Result<(), StoreError> {
        let summary = self.summary();
        admin
            .store
            .write(move |db| db.kv_put(&format!("{NOTES}/{}", summary.id), &summary))
            .await
    }

    /// Each photo's place in the details and in the spool, and its person.
    fn due_photos(&self) -> Vec<(usize, usize, PersonId)> {
        let details = lock(&self.details);
        let ids: HashMap<_, _> = details
            .iter()
            .flat_map(|it| &it.report.rows)
            .map(|it| (it.row, &it.id))
            .collect();
        let photos = details.iter().flat_map(|it| &it.photos).enumerate();
        photos
            .filter_map(|(place, it)| Some((place, it.file?, ids[&it.row].clone()?)))
            .collect()
    }

    async fn enrol_photos(self: Arc<Self>, admin: &Admin, overwrites: bool) -> Result<(), Problem> {
        for (count, (place, file, person)) in self.due_photos().into_iter().enumerate() {
            if count % PHOTOS_PER_SAVE == 0 {
                self.save(admin).await?;
            }
            if self.must_stop.load(Ordering::Relaxed) {
                return Err(forbidden("someone stopped it"));
            }
            admin
                .auth
                .authenticate(CallerCredential::Token(self.by.token_hash))?;
            let job = self.clone();
            let read = spawn_blocking(move || {
                lock(&job.spool)
                    .as_ref()
                    .map_or(Ok(None), |it| it.get(file))
            });
            let problem = match read.await.map_err(internal)?.map_err(internal)? {
                Some(photo) => self.enrol(admin, person, photo, overwrites).await?,
                None => Some("the node did not get it; it may be too large".to_owned()),
            };
            self.change(|it| match problem {
                Some(_) => it.photos_refused += 1,
                None => it.photos_enrolled += 1,
            });
            if let Some(photo) = lock(&self.details)
                .as_mut()
                .and_then(|it| it.photos.get_mut(place))
            {
                (photo.is_enrolled, photo.problem) = (problem.is_none(), problem);
            }
        }
        Ok(())
    }

    /// Returns why this photo was refused, or fails if the next would be too.
    async fn enrol(
        &self,
        admin: &Admin,
        id: PersonId,
        photo: Bytes,
        overwrites: bool,
    ) -> Result<Option<String>, Problem> {
        let (person, file) = (id.clone(), photo.clone());
        let was_erased = admin
            .store
            .read_bulk(move |db| match db.person_key(&person)? {
                Some(key) if !overwrites => {
                    db.has_erased_photo(key, menshen_access::Digest::of([&file[..]]))
                }
                _ => Ok(false),
            });
        if was_erased.await? {
            return Ok(Some(
                "it was erased or replaced before, so it is left out".to_owned(),
            ));
        }
        let options = EnrolOptions {
            twin: false,
            replace: false,
            unless_erased: !overwrites,
        };
        match admin
            .enroller
            .add_photo(self.by.clone(), id, photo, options)
            .await
            .map_err(Problem::from)
        {
            Ok(_) => Ok(None),
            Err(problem) if problem.status().is_client_error() => {
                Ok(Some(problem.detail().to_owned()))
            }
            Err(problem) => Err(problem),
        }
    }
}
