//! Finds and reads static files on threads of their own. All routes share the files in memory.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use menshen_exchange::Headers;
use menshen_exchange::headers::names::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG,
    LAST_MODIFIED, VARY,
};
use menshen_runtime::memory_budget::MemoryBudget;
use menshen_runtime::thread_pool::{Pool, PoolError};
use rustix::fs::{Mode, OFlags};

use super::guards::Hidden;
use super::media_type;
use crate::encoding::Coding;

const THREADS: usize = 8;
const QUEUE_CAPACITY: usize = 1024;
/// A larger file is read piece by piece for each request.
const MAX_IN_MEMORY: u64 = 2 << 20;
const KEPT_BYTES: usize = 64 << 20;
/// File times come from a coarse clock, so a file that has just changed may change again unseen.
const SETTLING_TIME: Duration = Duration::from_millis(50);

pub struct Disk {
    threads: Pool,
    kept: moka::sync::Cache<Version, (Bytes, String)>,
    /// Also covers what slow readers hold after it has left `kept`.
    memory: MemoryBudget,
}

/// What one route may serve.
pub struct Folder {
    pub settings: proxy_config::Files,
    pub private: Arc<[PathBuf]>,
    pub hidden: Hidden,
}

/// Device, inode, length, and the times of the last write and of the last change.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Version(u64, u64, u64, [i64; 4]);

pub struct Found {
    pub plain: Variant,
    /// By [`Coding`].
    pub encoded: [Option<Variant>; 3],
    pub is_index: bool,
    pub is_fallback: bool,
}

pub struct Variant {
    pub headers: Headers,
    pub length: u64,
    pub content: Content,
}

pub enum Content {
    Memory(Bytes),
    Open(Arc<OpenFile>),
}

pub struct OpenFile {
    file: File,
    metadata: Metadata,
}

impl OpenFile {
    /// Fails if the file has been written to since it was opened. One that was renamed over is intact.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        let (then, now) = (&self.metadata, self.file.metadata()?);
        match (now.len(), now.modified()?) == (then.len(), then.modified()?) {
            true => Ok(bytes.into()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn version(&self) -> Version {
        let it = &self.metadata;
        Version(
            it.dev(),
            it.ino(),
            it.len(),
            [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()],
        )
    }

    fn has_settled(&self) -> bool {
        let changed = Duration::new(
            self.metadata.ctime() as u64,
            self.metadata.ctime_nsec() as u32,
        );
        SystemTime::UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now.saturating_sub(changed) > SETTLING_TIME)
    }

    /// Some compressors copy only the whole seconds of the original's time.
    fn is_older_than(&self, original: &Self) -> bool {
        let (own, other) = (&self.metadata, &original.metadata);
        own.mtime() < other.mtime()
            || own.mtime() == other.mtime() && (1..other.mtime_nsec()).contains(&own.mtime_nsec())
    }
}

impl Found {
    pub fn is_in_memory(&self) -> bool {
        (self.encoded.iter().flatten().chain([&self.plain]))
            .all(|it| matches!(it.content, Content::Memory(_)))
    }
}

impl Folder {
    /// `None` for anything but a file or folder that may be served.
    fn open(&self, root: &Path, path: &Path) -> io::Result<Option<OpenFile>> {
        use rustix::io::Errno;
        let opened = path.canonicalize().and_then(|real| {
            let is_inside = self.settings.outside_links || real.starts_with(root);
            let is_guarded = self.hidden.covers(root, &real);
            if !is_inside || is_guarded || self.private.iter().any(|it| real.starts_with(it)) {
                return Err(Errno::NOENT.into());
            }
            // Opening a named pipe would wait for its writer.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(real, flags, Mode::empty())?);
            Ok(OpenFile {
                metadata: file.metadata()?,
                file,
            })
        });
        let absent = [
            Errno::NOENT,
            Errno::NOTDIR,
            Errno::NAMETOOLONG,
            Errno::LOOP,
            Errno::NXIO,
        ];
        match opened {
            Err(error) if Errno::from_io_error(&error).is_some_and(|it| absent.contains(&it)) => {
                Ok(None)
            }
            opened => Ok(Some(opened?).filter(|it| it.metadata.is_file() || it.metadata.is_dir())),
        }
    }
}

impl Disk {
    pub fn start() -> Result<Arc<Self>, PoolError> {
        let weight = |_: &Version, (bytes, _): &(Bytes, String)| bytes.len() as u32 + 256;
        Ok(Arc::new(Self {
            threads: Pool::start("files", QUEUE_CAPACITY, [(); THREADS])?,
            kept: moka::sync::Cache::builder()
                .max_capacity(KEPT_BYTES as u64)
                .weigher(weight)
                .build(),
            memory: MemoryBudget::new(2 * KEPT_BYTES),
        }))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.threads
            .run(|()| work())
            .await
            .map_err(io::Error::other)?
    }

    /// Blocks. `name` has no leading slash and no dot segments.
    pub fn find(&self, folder: &Folder, name: &[u8]) -> io::Result<Option<Found>> {
        // Resolved each time, since a release may be a link that is switched.
        let root = match folder.settings.root.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            root => root?,
        };
        if let Some(parent) = root.parent().filter(|_| root.is_file()) {
            // The route names this very file, whoever else serves it.
            let alone = Folder {
                settings: folder.settings.clone(),
                private: folder.private.clone(),
                hidden: Hidden::default(),
            };
            return self.load(&alone, parent, &root);
        }
        let path = root.join(OsStr::from_bytes(name));
        let index = (folder.settings.index.iter()).map(|it| (path.join(it), true, false));
        let is_page = folder.settings.clean_urls && !name.is_empty() && !name.ends_with(b"/");
        let page = is_page.then(|| (path.with_added_extension("html"), false, false));
        let fallback = (folder.settings.fallback.iter()).map(|it| (root.join(it), false, true));
        for (path, is_index, is_fallback) in [(path.clone(), false, false)]
            .into_iter()
            .chain(page)
            .chain(index)
            .chain(fallback)
        {
            if let Some(found) = self.load(folder, &root, &path)? {
                return Ok(Some(Found {
                    is_index,
                    is_fallback,
                    ..found
                }));
            }
        }
        Ok(None)
    }

    fn load(&self, folder: &Folder, root: &Path, path: &Path) -> io::Result<Option<Found>> {
        let Some(plain) = folder.open(root, path)?.filter(|it| it.metadata.is_file()) else {
            return Ok(None);
        };
        let encoded = Coding::ALL.map(|coding| {
            let path =
                Some(path.with_added_extension(coding.extension())).filter(|it| it.exists())?;
            let file = folder.open(root, &path).ok()??;
            (file.metadata.is_file() && !file.is_older_than(&plain)).then_some((coding, file))
        });
        let (mut shared, kind) = (Headers::new(), media_type::of(path));
        shared.append(CONTENT_TYPE, &kind);
        shared.append(ACCEPT_RANGES, "bytes");
        let modified = plain
            .metadata
            .modified()?
            .clamp(SystemTime::UNIX_EPOCH, SystemTime::now());
        shared.append(LAST_MODIFIED, httpdate::fmt_http_date(modified));
        // A page that a browser kept would name the last release's scripts.
        shared.extend(
            kind.starts_with("text/html")
                .then_some((CACHE_CONTROL, "no-cache")),
        );
        shared.extend(
            encoded
                .iter()
                .any(Option::is_some)
                .then_some((VARY, "accept-encoding")),
        );
        Ok(Some(Found {
            plain: self.variant(plain, None, &shared)?,
            encoded: encoded.map(|it| {
                it.and_then(|(coding, file)| self.variant(file, Some(coding), &shared).ok())
            }),
            is_index: false,
            is_fallback: false,
        }))
    }

    fn variant(
        &self,
        file: OpenFile,
        coding: Option<Coding>,
        shared: &Headers,
    ) -> io::Result<Variant> {
        let (length, mut headers) = (file.metadata.len(), shared.clone());
        let (content, tag) = match self.read_whole(&file)? {
            Some((bytes, hash)) => (Content::Memory(bytes), hash),
            None => {
                let tag = format!(
                    "{:x}.{:x}-{length:x}",
                    file.metadata.mtime(),
                    file.metadata.mtime_nsec()
                );
                (Content::Open(file.into()), tag)
            }
        };
        headers.append(
            ETAG,
            format!("\"{tag}{}\"", coding.map_or("", Coding::extension)),
        );
        headers.append(CONTENT_LENGTH, length);
        headers.extend(coding.map(|it| (CONTENT_ENCODING, it.name())));
        Ok(Variant {
            headers: headers.compact(),
            length,
            content,
        })
    }

    /// With a hash, since image builders give every file the same time. `None` if it does not fit.
    fn read_whole(&self, file: &OpenFile) -> io::Result<Option<(Bytes, String)>> {
        let (version, length, mut memory) = (
            file.version(),
            file.metadata.len(),
            self.memory.reservation(),
        );
        if let Some(kept) = self.kept.get(&version) {
            return Ok(Some(kept));
        } else if length > MAX_IN_MEMORY || !memory.grow(length as usize) {
            return Ok(None);
        }
        let has_settled = file.has_settled();
        let bytes = memory.attach_to(file.read(0, length as usize)?);
        let loaded = (
            bytes.clone(),
            hex::encode(&digest(&SHA256, &bytes).as_ref()[..10]),
        );
        if has_settled {
            self.kept.insert(version, loaded.clone());
            self.kept.run_pending_tasks();
        }
        Ok(Some(loaded))
    }
}
