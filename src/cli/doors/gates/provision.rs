//! `menshen gates provision`: adds gates from a spreadsheet, and writes each one's setup files.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use menshen_access::{Direction, GateId, Purpose, Right, ZoneId};
use menshen_devices::camera::Camera;
use menshen_devices::photo_file;
use menshen_gate_client::NodeUrl;
use menshen_runtime::files::write_secret;
use menshen_spreadsheet::{Cell, Encoding, Encodings, SheetError, cell_name};
use menshen_text::confusable_skeleton;
use serde_json::{Value, json};

use super::path;
use crate::cli::admin_client::AdminClient;
use crate::cli::output::cell;

const UNIT: &str = include_str!("../../../../deploy/menshen-gate.service");
const COLUMNS: [&str; 11] = [
    "id",
    "zone",
    "direction",
    "purpose",
    "rights",
    "counts_attendance",
    "links",
    "frames",
    "readers",
    "scanners",
    "relay_url",
];

#[derive(clap::Args)]
pub struct Args {
    /// A CSV or xlsx file with the column id, and optionally zone, direction, purpose, rights,
    /// counts_attendance, links, frames, readers, scanners and relay_url
    file: PathBuf,
    /// The URL of a node for the gates to use; may be repeated
    #[arg(long = "node", value_name = "URL", required = true)]
    nodes: Vec<String>,
    /// The CA certificate for the gates to trust, such as data/ca.pem
    /// [default: their system's roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The folder in which to create one subfolder per gate
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The encoding of a CSV file that is not UTF-8, such as gbk [default: the default campus's]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<Encoding>,
}

struct PlannedGate {
    id: GateId,
    /// `settings` is sent to the node, and `config` is written to the gate's file.
    settings: Value,
    config: toml::Table,
}

fn has_id(record: &Value, id: &str) -> bool {
    record["id"].as_str().map(confusable_skeleton) == Some(confusable_skeleton(id))
}

fn heading(cell: &Cell) -> Option<String> {
    let Cell::Text(text) = cell else { return None };
    Some(text.trim().to_lowercase().replace([' ', '-'], "_")).filter(|it| !it.is_empty())
}

/// Validates every row before any gate is added.
fn plan(bytes: &[u8], encodings: Encodings, zones: &Value) -> Result<Vec<PlannedGate>> {
    let table = menshen_spreadsheet::read(bytes, None, encodings, |cells| {
        cells.iter().any(|it| heading(it).as_deref() == Some("id"))
    })
    .map_err(|error| match error {
        SheetError::NoHeader => anyhow!("the file has no row with the heading id near its top"),
        other => other.into(),
    })?;
    let headings = Vec::from_iter(table.header.cells.iter().map(heading));
    for (column, unknown) in headings
        .iter()
        .enumerate()
        .filter_map(|(column, it)| Some((column, it.as_ref()?)))
    {
        ensure!(
            !headings[..column].contains(&Some(unknown.clone())),
            "the heading {unknown:?} comes twice"
        );
        if !COLUMNS.contains(&&**unknown) {
            crate::cli::output::warn(&format!("the column {unknown:?} is not read"));
        }
    }
    let (mut planned, mut errors, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
    for line in &table.rows {
        if line.is_hidden {
            crate::cli::output::warn(&format!("row {} is hidden, and so skipped", line.number));
            continue;
        }
        let (mut settings, mut config) = (json!({}), toml::Table::new());
        let cells = BTreeMap::from_iter(
            headings
                .iter()
                .zip(line.cells.iter().enumerate())
                .filter_map(|(name, it)| Some((name.as_deref()?, it))),
        );
        for (name, (column, cell)) in cells
            .into_iter()
            .filter(|(name, (_, it))| COLUMNS.contains(name) && !it.is_blank())
        {
            let taken = match cell {
                Cell::Text(text) => {
                    apply_cell(name, text.trim(), zones, &mut settings, &mut config)
                }
                _ => Err(anyhow!("format it as text")),
            };
            errors.extend(
                taken
                    .err()
                    .map(|why| format!("cell {}: {why}", cell_name(line.number, column))),
            );
        }
        match settings["id"]
            .as_str()
            .and_then(|id| id.parse::<GateId>().ok())
        {
            _ if line
                .cells
                .iter()
                .skip(headings.len())
                .any(|it| !it.is_blank()) =>
            {
                errors.push(format!(
                    "row {} has more cells than there are headings",
                    line.number
                ))
            }
            Some(id) if id.as_str().eq_ignore_ascii_case("id") => {}
            Some(id) if ids.insert(confusable_skeleton(id.as_str()).to_lowercase()) => planned
                .push(PlannedGate {
                    id,
                    settings,
                    config,
                }),
            Some(id) => errors.push(format!("row {} repeats the id {id}", line.number)),
            None => errors.push(format!("row {} has no id", line.number)),
        }
    }
    ensure!(
        errors.is_empty(),
        "no gate was added: {}",
        errors.join("; ")
    );
    ensure!(!planned.is_empty(), "the file has no gates");
    Ok(planned)
}

fn apply_cell(
    name: &str,
    text: &str,
    zones: &Value,
    settings: &mut Value,
    config: &mut toml::Table,
) -> Result<()> {
    let (word, list) = (text.to_lowercase(), || {
        text.split([';', ',', '；'])
            .map(str::trim)
            .filter(|it| !it.is_empty())
    });
    match name {
        "id" if !text.contains(char::is_alphanumeric) => bail!("{text:?} has no letter or digit"),
        "id" => settings[name] = json!(text.parse::<GateId>()?),
        "zone"
            if zones
                .as_array()
                .into_iter()
                .flatten()
                .all(|it| !has_id(it, text)) =>
        {
            bail!("there is no zone {text:?}; create it first")
        }
        "zone" => settings[name] = json!(text.parse::<ZoneId>()?),
        "direction" => settings[name] = json!(word.parse::<Direction>()?),
        "purpose" => settings[name] = json!(word.parse::<Purpose>()?),
        "rights" => {
            settings[name] = json!(
                list()
                    .map(|it| it.to_lowercase().parse())
                    .collect::<Result<Vec<Right>, _>>()?
            )
        }
        "counts_attendance" if ["yes", "true", "1", "是"].contains(&&*word) => {
            settings[name] = true.into()
        }
        "counts_attendance" => ensure!(
            ["no", "false", "0", "否"].contains(&&*word),
            "{text:?} is not yes or no"
        ),
        "links" | "readers" | "scanners" => {
            drop(config.insert(name.into(), Vec::from_iter(list()).into()))
        }
        _ => {
            ensure!(
                name != "relay_url" || text.contains("://"),
                "{text:?} is not a URL"
            );
            text.contains("://")
                .then(|| Camera::new(text, 0, false))
                .transpose()?;
            config.insert(name.into(), text.into());
        }
    }
    Ok(())
}

/// Escapes the id, so that the name cannot lead outside the output folder.
fn folder_name(id: &GateId) -> String {
    id.as_str()
        .chars()
        .map(|it| {
            if it.is_alphanumeric() || "-_".contains(it) {
                it.to_string()
            } else {
                format!("%{:02X}", u32::from(it))
            }
        })
        .collect()
}

pub fn run(node: &AdminClient, args: Args) -> Result<()> {
    args.nodes.iter().try_for_each(|url| {
        url.parse::<NodeUrl>()
            .map(drop)
            .map_err(|why| anyhow!("the node {url:?}: {why}"))
    })?;
    args.ca
        .as_deref()
        .map(|ca| menshen_net::tls::roots(Some(ca)))
        .transpose()?;
    let encodings = Encodings {
        explicit: args.encoding,
        fallback: crate::cli::doors::campuses::campus_encoding(node, None)?,
    };
    let planned = plan(
        &photo_file::read(&args.file)?,
        encodings,
        &node.get("zones")?["zones"],
    )?;
    let known = node.get("gates")?;
    let (mut added, mut existing) = (Vec::new(), Vec::new());
    for PlannedGate {
        id,
        settings,
        mut config,
    } in planned
    {
        if known["gates"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|it| has_id(it, id.as_str()))
        {
            existing.push(id);
            continue;
        }
        let folder = args.out.join(folder_name(&id));
        config.insert("nodes".into(), args.nodes.clone().into());
        config.insert("token_file".into(), "gate.token".into());
        config.extend(args.ca.as_ref().map(|_| ("ca".to_owned(), "ca.pem".into())));
        write_gate_folder(&folder, &config, args.ca.as_deref())
            .with_context(|| format!("cannot write {folder:?}"))?;
        let (_, gate) = node.send_json(Method::POST, "gates", &settings)?;
        if let Err(error) = write_secret(&folder.join("gate.token"), &cell(&gate["token"])) {
            node.call(Method::DELETE, &path(&id), &[])?;
            return Err(error).with_context(|| format!("cannot write {folder:?}"));
        }
        added.push(id);
    }
    let text = format!(
        "Gates added, each with a folder in {:?}: {}. There already, and left as they are: {}.",
        args.out,
        added.len(),
        existing.len()
    );
    node.print(&json!({ "added": added, "kept": existing }), &text)
}

fn write_gate_folder(folder: &Path, config: &toml::Table, ca: Option<&Path>) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    fs::write(folder.join("gate.toml"), config.to_string())?;
    // systemd then finds the program in /usr/bin too.
    fs::write(
        folder.join("menshen-gate.service"),
        UNIT.replace("/usr/local/bin/", ""),
    )?;
    ca.map(|ca| fs::copy(ca, folder.join("ca.pem")))
        .transpose()?;
    Ok(())
}
