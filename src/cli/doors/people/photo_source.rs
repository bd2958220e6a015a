//! A folder or zip of photos. A zip is read in place and never extracted.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use menshen_devices::photo_file;
use menshen_people::roster::is_photo;
use menshen_spreadsheet::Encodings;
use menshen_text::normalize_name;
use walkdir::WalkDir;
use zip::ZipArchive;

const MAX_FILES: usize = 500_000;
const MAX_DEPTH: usize = 32;
/// Photos are already compressed, so a zip that expands more than this holds something else.
const MAX_GROWTH: u64 = 20;
const GROWTH_ALLOWED_ANYWAY: u64 = 64 << 20;

pub struct PhotoSource {
    /// Each photo's relative path, with `/` as the separator.
    pub names: Vec<String>,
    source: Container,
}

enum Container {
    Folder(Vec<PathBuf>),
    Zip(ZipArchive<BufReader<File>>, Vec<usize>),
}

impl PhotoSource {
    pub fn open(path: &Path, encodings: Encodings) -> Result<Self> {
        let opened = match path.is_dir() {
            true => Self::from_folder(path, encodings),
            false => Self::from_zip(path, encodings),
        };
        opened.with_context(|| format!("cannot take photos from {path:?}"))
    }

    fn from_folder(folder: &Path, encodings: Encodings) -> Result<Self> {
        let (mut names, mut files) = (Vec::new(), Vec::new());
        let walk = WalkDir::new(folder).follow_links(true).max_depth(MAX_DEPTH);
        for (count, entry) in walk.sort_by_file_name().into_iter().enumerate() {
            ensure!(count < MAX_FILES, "it has over {MAX_FILES} files");
            let entry = entry?;
            let inside = entry.path().strip_prefix(folder)?.as_os_str();
            let name = photo_name(inside.as_encoded_bytes(), encodings)?.unwrap_or_default();
            if entry.file_type().is_file() && is_photo(&name) {
                names.push(name);
                files.push(entry.into_path());
            }
        }
        let source = Container::Folder(files);
        Ok(Self { names, source })
    }

    fn from_zip(file: &Path, encodings: Encodings) -> Result<Self> {
        let file = File::open(file)?;
        let max_size = (file.metadata()?.len()).saturating_mul(MAX_GROWTH) + GROWTH_ALLOWED_ANYWAY;
        let mut zip =
            ZipArchive::new(BufReader::new(file)).context("it is no folder, and no zip")?;
        ensure!(zip.len() <= MAX_FILES, "it has over {MAX_FILES} files");
        let (mut photos, mut size) = (Vec::new(), 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index)?;
            let name = photo_name(entry.name_raw(), encodings)?.unwrap_or_default();
            let is_outside = name.starts_with('/') || name.get(1..3) == Some(":/");
            ensure!(
                !is_outside && !entry.is_symlink() && name.split('/').all(|part| part != ".."),
                "{name:?} in it leads outside its folder"
            );
            size = size.saturating_add(entry.size());
            ensure!(
                size <= max_size,
                "it would expand to over {MAX_GROWTH} times its size"
            );
            let name = name.trim_start_matches("./").to_owned();
            if is_photo(&name) {
                ensure!(
                    !entry.encrypted(),
                    "it has a password; unpack it, and name the folder"
                );
                photos.push((name, index));
            }
        }
        photos.sort();
        let (names, indices) = photos.into_iter().unzip();
        let source = Container::Zip(zip, indices);
        Ok(Self { names, source })
    }

    pub fn read(&mut self, photo: usize) -> Result<Vec<u8>> {
        match &mut self.source {
            Container::Folder(files) => photo_file::read(&files[photo]),
            Container::Zip(zip, indices) => {
                let (entry, mut bytes) = (zip.by_index(indices[photo])?, Vec::new());
                let declared = entry.size();
                ensure!(
                    declared <= photo_file::MAX_BYTES,
                    "it has over {} bytes",
                    photo_file::MAX_BYTES
                );
                entry.take(declared + 1).read_to_end(&mut bytes)?;
                ensure!(
                    bytes.len() as u64 == declared,
                    "it is not the size that the zip declares"
                );
                Ok(bytes)
            }
        }
    }
}

/// `None` if the name cannot be decoded and is not a photo's. Windows writes zip entry names in the
/// local encoding without saying which.
fn photo_name(name: &[u8], encodings: Encodings) -> Result<Option<String>> {
    match encodings.decode(name) {
        Ok(name) => Ok(Some(normalize_name(&name).replace('\\', "/"))),
        Err(_) if !is_photo(&String::from_utf8_lossy(name)) => Ok(None),
        Err(_) => bail!(
            "the name {:?} is in another encoding; say which, as in --photos-encoding gbk",
            String::from_utf8_lossy(name)
        ),
    }
}
