//! Lists the console's files for the binary, and gets its three libraries.
//!
//! They are the npm packages that `package-lock.json` pins, checked against its hashes. curl fetches
//! them, from `npm_config_registry` if that is set. For a build with no network, `MENSHEN_NPM_PACKAGES`
//! names a folder in which `npm pack` has left them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256, Sha512};

/// The name that it is served under, its package, and its file there.
const LIBRARIES: [(&str, &str, &str); 8] = [
    ("htm.js", "htm", "dist/htm.mjs"),
    ("htm.txt", "htm", "LICENSE"),
    ("preact.js", "preact", "dist/preact.mjs"),
    ("hooks.js", "preact", "hooks/dist/hooks.mjs"),
    ("preact.txt", "preact", "LICENSE"),
    ("uplot.js", "uplot", "dist/uPlot.esm.js"),
    ("uplot.css", "uplot", "dist/uPlot.min.css"),
    ("uplot.txt", "uplot", "LICENSE"),
];

type Files = Vec<(String, PathBuf)>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=web");
    println!("cargo::rerun-if-changed=package-lock.json");
    println!("cargo::rerun-if-env-changed=MENSHEN_NPM_PACKAGES");

    let mut files = libraries(&out).context(
        "cannot get the console's libraries; without a network, `npm pack` the dependencies in \
         crates/console/package.json and name their folder in MENSHEN_NPM_PACKAGES",
    )?;
    list(&fs::canonicalize("web")?, "", &mut files)?;
    files.sort();

    let (mut table, mut hash) = (String::new(), Sha256::new());
    for (name, path) in &files {
        table += &format!("({name:?}, include_bytes!({path:?})),\n");
        hash.update(fs::read(path)?);
    }
    fs::write(out.join("files.rs"), format!("[{table}]"))?;
    println!(
        "cargo::rustc-env=FILES_HASH={:.16}",
        format!("{:x}", hash.finalize())
    );

    // A browser hashes the script after it has turned CRLF into LF.
    let page = fs::read_to_string("web/index.html")?.replace("\r\n", "\n");
    let map = page
        .split_once(r#"<script type="importmap">"#)
        .and_then(|(_, rest)| rest.split_once("</script>"));
    let (map, _) = map.context("index.html has no import map")?;
    println!(
        "cargo::rustc-env=IMPORT_MAP_HASH={}",
        BASE64_STANDARD.encode(Sha256::digest(map))
    );
    Ok(())
}

fn list(folder: &Path, prefix: &str, files: &mut Files) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().display());
        match entry.file_type()?.is_dir() {
            true => list(&entry.path(), &format!("{name}/"), files)?,
            false => files.push((name, entry.path())),
        }
    }
    Ok(())
}

fn libraries(out: &Path) -> Result<Files> {
    let lock: serde_json::Value = serde_json::from_slice(&fs::read("package-lock.json")?)?;
    let unpack = |(name, package, file): (&str, &str, &str)| {
        let archive = archive(
            package,
            &lock["packages"][format!("node_modules/{package}")],
            out,
        )?;
        let member = format!("package/{file}");
        fs::write(
            out.join(name),
            output(Command::new("tar").arg("-xzOf").arg(archive).arg(member))?,
        )?;
        Ok((format!("libraries/{name}"), out.join(name)))
    };
    LIBRARIES.into_iter().map(unpack).collect()
}

fn archive(package: &str, pinned: &serde_json::Value, out: &Path) -> Result<PathBuf> {
    let name = format!(
        "{package}-{}.tgz",
        pinned["version"].as_str().context("no version is pinned")?
    );
    let is_pinned = |bytes: &[u8]| {
        pinned["integrity"] == format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(bytes)))
    };
    let kept = out.join(&name);
    if fs::read(&kept).is_ok_and(|bytes| is_pinned(&bytes)) {
        return Ok(kept);
    }
    let bytes = match env::var_os("MENSHEN_NPM_PACKAGES") {
        Some(folder) => fs::read(Path::new(&folder).join(&name))
            .with_context(|| format!("cannot read {name}"))?,
        None => {
            let registry =
                env::var("npm_config_registry").unwrap_or("https://registry.npmjs.org".into());
            let url = format!("{}/{package}/-/{name}", registry.trim_end_matches('/'));
            output(Command::new("curl").args([
                "-fsSL",
                "--retry",
                "3",
                "--max-time",
                "60",
                "--url",
                &url,
            ]))?
        }
    };
    ensure!(
        is_pinned(&bytes),
        "{name} is not the file that package-lock.json pins"
    );
    fs::write(&kept, bytes)?;
    Ok(kept)
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let ran = command
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&ran.stderr).replace('\n', " ")
    );
    Ok(ran.stdout)
}
