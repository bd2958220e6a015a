//! `menshen gate`: act as a gate, for one person or unattended.

mod camera_check;
mod doctor;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use menshen_access::{Credential, CredentialKind, Direction, PersonId, Purpose};
use menshen_devices::{osdp, photo_file};
use menshen_gate_client::api::{Gate, Request, Settings};
use menshen_gate_client::{Camera, Format, Frame, Intent, unattended};
use menshen_recognition::manifest::DEFAULT_FILES;
use serde_json::json;

use super::models::ModelSource;
use crate::cli::output::{print_line, printable, warn};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
    /// A card number; with photos, the face must match the card's holder
    #[arg(long, value_name = "NUMBER", group = "who")]
    card: Option<String>,
    /// The text of a QR code; with photos, the face must match the code's holder
    #[arg(long, value_name = "CODE", group = "who")]
    qr: Option<String>,
    /// Match the face against only this person
    #[arg(long, value_name = "ID", group = "who")]
    claim: Option<PersonId>,
    /// The photos show the head movement that the previous decision asked for
    #[arg(long, requires = "photos")]
    challenge: bool,
    /// Photos of one person, oldest first
    #[arg(value_name = "PHOTO", required_unless_present_any = ["card", "qr"])]
    photos: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run unattended: watch the camera and readers, and operate the relay
    Run(Flags),
    /// Refresh the offline copy and upload the queued events
    Sync(Flags),
    /// Check the camera's picture, the readers, the relay and each network path to each node
    Doctor {
        #[command(flatten)]
        flags: Flags,
        /// Where to save a frame, for its owner alone to read
        #[arg(long, value_name = "FILE", default_value = "gate-frame.jpg")]
        save_frame: PathBuf,
    },
    /// Set up the secure channel's key with each OSDP reader, or with the door controller
    Pair(Flags),
}

#[derive(clap::Args)]
struct Flags {
    /// The gate's TOML config file; flags override its keys
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A node's URL, including the gates route's path if that is not /v1/; if repeated, the nearest
    /// node is used
    #[arg(long = "node", value_name = "URL")]
    nodes: Vec<String>,
    /// The file with this gate's token, from `menshen gates add`
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A client certificate from `menshen gates certify`, used instead of a token
    #[arg(long, value_name = "FILE", conflicts_with = "token_file")]
    cert: Option<PathBuf>,
    /// The CA certificate to trust, such as the node's data/ca.pem [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The folder of model files [default: $MENSHEN_MODELS, or the user's cache folder]
    #[arg(long, value_name = "DIR")]
    models: Option<PathBuf>,
    /// The folder for the offline copy and queued events
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A network interface or source address; may be repeated, in order of preference
    #[arg(long = "link", value_name = "NAME")]
    links: Vec<String>,
    /// The deadline of an attempt
    /// [default: 800, or 10000 for a single attempt with no offline copy]
    #[arg(long, value_name = "MS")]
    deadline_ms: Option<u64>,
    /// The purpose: access, attendance or visitor [default: the gate's setting]
    #[arg(long)]
    purpose: Option<Purpose>,
    /// The direction: in or out [default: the gate's setting]
    #[arg(long, value_name = "WAY")]
    direction: Option<Direction>,
    /// The encoding of the images sent to the node [default: jpeg]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Mark the gate's packets with this DSCP, such as 46
    #[arg(long, value_name = "0-63", value_parser = clap::value_parser!(u8).range(0..=63))]
    dscp: Option<u8>,
    /// For `run`: the camera, as an RTSP or MJPEG URL, /dev/video0, a video file, a folder to watch
    /// or a pipe of JPEGs (- for standard input)
    #[arg(long, value_name = "SOURCE")]
    frames: Option<String>,
    /// Turn each frame clockwise, for a camera that is mounted turned: 90, 180 or 270
    #[arg(long, value_name = "DEGREES")]
    rotate: Option<u16>,
    /// For `run`: serve the gate's screen on this loopback address, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS")]
    screen: Option<std::net::SocketAddr>,
    /// For `run`: delete each file in the watched folder once it is read or skipped
    #[arg(long)]
    delete_frames: bool,
    /// For `run`: a card reader, as a device or pipe with one number per line (- for standard
    /// input)
    #[arg(long = "reader", value_name = "FILE")]
    readers: Vec<PathBuf>,
    /// For `run`: a QR scanner, as a device or pipe with one code per line
    #[arg(long = "scanner", value_name = "FILE")]
    scanners: Vec<PathBuf>,
    /// A program that pulses the relay; repeat the flag for each of its arguments
    #[arg(long, value_name = "WORD", allow_hyphen_values = true)]
    relay: Vec<String>,
    /// A URL to POST to in order to pulse the relay
    #[arg(long, value_name = "URL", conflicts_with = "relay")]
    relay_url: Option<String>,
    /// Print JSON; decisions are always JSON
    #[arg(long)]
    json: bool,
}

impl Flags {
    fn settings(&self) -> Result<Settings> {
        fn replace<T: Clone>(setting: &mut Option<T>, flag: &Option<T>) {
            if flag.is_some() {
                setting.clone_from(flag);
            }
        }
        fn replace_list<T: Clone>(setting: &mut Vec<T>, flag: &Vec<T>) {
            if !flag.is_empty() {
                setting.clone_from(flag);
            }
        }
        let mut settings = self
            .config
            .as_ref()
            .map(Settings::load)
            .transpose()?
            .unwrap_or_default();
        // Never download while someone waits at the door. Missing models must not keep it shut.
        let source = ModelSource::in_folder(self.models.clone().or(settings.models));
        settings.models = source
            .dir()
            .ok()
            .filter(|dir| source.is_explicit() || dir.join(DEFAULT_FILES[0].name).exists());
        if self.token_file.is_some() || self.cert.is_some() {
            (settings.token_file, settings.cert) = (self.token_file.clone(), self.cert.clone());
        }
        replace(&mut settings.ca, &self.ca);
        replace(&mut settings.state_dir, &self.state_dir);
        replace(&mut settings.deadline_ms, &self.deadline_ms);
        replace(&mut settings.dscp, &self.dscp);
        replace(&mut settings.frames, &self.frames);
        replace(&mut settings.screen, &self.screen);
        settings.rotate = self.rotate.unwrap_or(settings.rotate);
        replace(&mut settings.relay_url, &self.relay_url);
        replace_list(&mut settings.nodes, &self.nodes);
        replace_list(&mut settings.links, &self.links);
        replace_list(&mut settings.readers, &self.readers);
        replace_list(&mut settings.scanners, &self.scanners);
        replace_list(&mut settings.relay, &self.relay);
        settings.format = self.format.unwrap_or(settings.format);
        settings.delete_frames |= self.delete_frames;
        Ok(settings)
    }

    fn intent(&self) -> Intent {
        Intent {
            purpose: self.purpose,
            direction: self.direction,
            ..Intent::default()
        }
    }
}

struct PhotoFiles(Vec<PathBuf>);

impl Camera for PhotoFiles {
    fn frames(&self) -> usize {
        self.0.len()
    }

    fn frame(&mut self, index: usize) -> Result<Frame> {
        photo_file::read(&self.0[index]).map(Frame::from_file)
    }

    fn name(&self, index: usize) -> String {
        format!("{:?}", self.0[index])
    }
}

pub fn run(args: Args) -> Result<()> {
    let _log = menshen_runtime::log::start();
    let outcome = match args.command {
        Some(Command::Run(flags)) => unattended::run(&flags.settings()?, flags.intent()),
        Some(Command::Sync(flags)) => sync(&flags),
        Some(Command::Doctor { flags, save_frame }) => {
            doctor::run(&flags.settings()?, &save_frame, flags.json)
        }
        Some(Command::Pair(flags)) => pair(&flags.settings()?),
        None => decide_once(args),
    };
    outcome.map_err(|error| anyhow!(printable(&format!("{error:#}"))))
}

fn decide_once(
    Args {
        flags,
        card,
        qr,
        claim,
        challenge,
        photos,
        ..
    }: Args,
) -> Result<()> {
    let mut settings = flags.settings()?;
    photos.iter().try_for_each(|path| photo_file::check(path))?;
    settings.models.take_if(|_| photos.is_empty());
    let presented = card
        .map(|text| (CredentialKind::Card, text))
        .or(qr.map(|text| (CredentialKind::Qr, text)));
    let intent = Intent {
        credential: presented.map(|(kind, text)| Credential {
            kind,
            text,
            pin: None,
        }),
        claim,
        is_movement: challenge,
        ..flags.intent()
    };
    let relay = settings.relay()?;
    let gate = Gate::open(&settings, false)?;
    let camera = (!photos.is_empty()).then(|| Box::new(PhotoFiles(photos)) as _);
    let answer = gate.decide(Request::new(camera, intent))?;
    print_line(&answer.to_string())?;
    answer.admit_through(&relay)?;
    relay.finish();
    Ok(())
}

fn pair(settings: &Settings) -> Result<()> {
    let (readers, controller) = (&settings.osdp_reader, settings.osdp_controller.as_ref());
    ensure!(
        !readers.is_empty() || controller.is_some(),
        "the config has no [[osdp_reader]] and no [osdp_controller]"
    );
    osdp::validate(readers, controller)?;
    let readers = readers.iter().map(|it| (it, osdp::pair_reader(it)));
    for (device, paired) in readers.chain(
        controller
            .into_iter()
            .map(|it| (it, osdp::pair_controller(it))),
    ) {
        let (name, is_new) = (
            device.name(),
            paired.with_context(|| format!("cannot pair {}", device.name()))?,
        );
        print_line(&match &device.key_file {
            Some(file) if is_new => format!("{name} is paired. Its key is in {file:?}."),
            Some(file) => format!("{name} has its key already, in {file:?}."),
            None => format!("{name} has no secure channel."),
        })?;
    }
    Ok(())
}

fn sync(flags: &Flags) -> Result<()> {
    let mut settings = flags.settings()?;
    let has_models = settings.models.take().is_some();
    ensure!(
        settings.state_dir.is_some(),
        "name a folder for the copy, with --state-dir"
    );
    let (delivered, people) = Gate::open(&settings, false)?.sync()?;
    if people.is_some() && !has_models {
        warn(
            "without models, this gate accepts only cards and codes offline; run `menshen models pull`",
        );
    }
    print_line(&match (flags.json, people) {
        (true, _) => json!({ "delivered": delivered, "people": people }).to_string(),
        (_, Some(people)) => format!(
            "The offline copy is current, with {people} people. Events delivered: {delivered}."
        ),
        _ => format!(
            "This gate has no offline copy: give it the right with `menshen gates set ID --rights offline`. Events delivered: {delivered}."
        ),
    })
}
