//! Programs that some tests need: the system's, or else a pinned Debian package, which is fetched
//! once into the target folder.

use std::env::consts::ARCH;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use aws_lc_rs::digest::{SHA256, digest};

const POOL: &str = "https://deb.debian.org/debian/pool/main";

/// One file of a package of Debian 12, which needs glibc 2.34 or later.
struct Package {
    /// In the pool, up to the architecture.
    stem: &'static str,
    file: &'static str,
    amd64_sha256: &'static str,
    arm64_sha256: &'static str,
}

const NATS_SERVER: Package = Package {
    stem: "n/nats-server/nats-server_2.9.10-1+b3",
    file: "nats-server",
    amd64_sha256: "9f69ebb6f612e652382fde175622160dcd81fd97f2356f5da80bb5c3f48513dd",
    arm64_sha256: "7748c8906ffbaf4f08018c61eeeb5f5e57b4f7bd5307415a802450141b0ee8cd",
};

const LIBFAKETIME: Package = Package {
    stem: "f/faketime/libfaketime_0.9.10-2.1",
    file: "libfaketimeMT.so.1",
    amd64_sha256: "b09481e7690680966005330c3f907bba4b5eefc35e1faaea4783cc55655d1150",
    arm64_sha256: "2e09e24e85c77bdc555a04b4a6dd4523092066135d08ef233396e8f984a3daf2",
};

pub fn nats_server() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    NATS_SERVER.find_or_fetch(env::split_paths(&path))
}

pub fn libfaketime() -> PathBuf {
    let multiarch = format!("lib/{ARCH}-linux-gnu");
    let folders = [&*multiarch, "lib64", "lib", "local/lib"];
    LIBFAKETIME.find_or_fetch(folders.map(|it| Path::new("/usr").join(it).join("faketime")))
}

impl Package {
    fn find_or_fetch(&self, folders: impl IntoIterator<Item = PathBuf>) -> PathBuf {
        let mut installed = folders.into_iter().map(|folder| folder.join(self.file));
        installed.find(|it| it.is_file()).unwrap_or_else(|| {
            self.fetch().unwrap_or_else(|error| {
                panic!("install {}, as it could not be fetched: {error}", self.file)
            })
        })
    }

    fn fetch(&self) -> Result<PathBuf, super::Error> {
        let (architecture, sha256) = match ARCH {
            "x86_64" => ("amd64", self.amd64_sha256),
            "aarch64" => ("arm64", self.arm64_sha256),
            _ => return Err(format!("no build for {ARCH} is pinned").into()),
        };
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(sha256);
        let path = folder.join(self.file);
        fs::create_dir_all(&folder)?;
        // When several threads or processes need it at once, one fetches and the rest wait.
        let lock = fs::File::create(folder.join("lock"))?;
        lock.lock()?;
        if !path.exists() {
            let package = download(&format!("{POOL}/{}_{architecture}.deb", self.stem), sha256)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&unpack(&package, self.file)?)?;
            fs::set_permissions(&draft, fs::Permissions::from_mode(0o755))?;
            draft.into_temp_path().persist(&path)?;
        }
        Ok(path)
    }
}

fn download(url: &str, sha256: &str) -> Result<Vec<u8>, super::Error> {
    let curl = Command::new("curl")
        .args(["-fsSL", "--retry", "2", "--max-time", "120", url])
        .output()
        .map_err(|error| format!("curl: {error}"))?;
    if !curl.status.success() {
        return Err(format!("{url}: {}", String::from_utf8_lossy(&curl.stderr)).into());
    }
    match hex::encode(digest(&SHA256, &curl.stdout)) {
        found if found == sha256 => Ok(curl.stdout),
        found => Err(format!("{url} has the SHA-256 {found}, not {sha256}").into()),
    }
}

/// A package is an `ar` archive, whose last member is a compressed `tar` of its files.
fn unpack(package: &[u8], file: &str) -> Result<Vec<u8>, super::Error> {
    const AR_HEADER: usize = 60;
    let header = memchr::memmem::find(package, b"data.tar.xz").ok_or("it has no data.tar.xz")?;
    let mut files = tar::Archive::new(liblzma::read::XzDecoder::new(
        &package[header + AR_HEADER..],
    ));
    for entry in files.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(file) {
            let mut contents = Vec::new();
            entry.read_to_end(&mut contents)?;
            return Ok(contents);
        }
    }
    Err("the package does not have it".into())
}
