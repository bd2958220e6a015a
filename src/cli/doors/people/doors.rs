//! `menshen people check`, `qr` and `lost-card`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::Method;
use menshen_access::{Card, Direction, GateId, Moment, PersonId, ZoneId};
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use serde::Serialize;
use serde_json::json;

use super::path;
use crate::cli::admin_client::{AdminClient, query};
use crate::cli::doors::files::PendingFile;
use crate::cli::output::cell;

#[derive(clap::Args, Serialize)]
pub struct Check {
    /// The person's id
    #[serde(skip)]
    id: PersonId,
    /// Check at this gate
    #[arg(
        long,
        value_name = "ID",
        required_unless_present = "zone",
        conflicts_with = "zone"
    )]
    gate: Option<GateId>,
    /// Check at any gate in this zone
    #[arg(long, value_name = "ID")]
    zone: Option<ZoneId>,
    /// The local time: 8:41 (today) or 2026-12-25T08:41 [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// The direction: in or out [default: the gate's setting]
    #[arg(long, value_name = "WAY")]
    direction: Option<Direction>,
}

pub fn check(node: &AdminClient, check: Check) -> Result<()> {
    let answer = node.get(&query(&format!("{}/access", path(&check.id)), json!(check)))?;
    let (id, zone, at) = (&check.id, cell(&answer["zone"]), cell(&answer["at"]));
    let place = format!("zone \"{zone}\" at {at}");
    let text = match answer["decision"] == "allow" {
        true if answer["has_face"] == false && answer["has_card"] == false => {
            format!("Yes: {id} may pass {place}, but has no face or card enrolled.")
        }
        true => format!("Yes: {id} may pass {place}."),
        false => format!(
            "No: {id} may not pass {place} ({}).",
            cell(&answer["reason"])
        ),
    };
    node.print(&answer, &text)
}

#[derive(clap::Args)]
pub struct Qr {
    /// The person's id
    id: PersonId,
    /// The code's last day, or a time [default: a day from now, or the end of a visit]
    #[arg(long, value_name = "DATE")]
    valid_until: Option<Moment>,
    /// Save the code to this new .svg file instead of drawing it
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Revoke all of the person's codes instead
    #[arg(long, conflicts_with_all = ["valid_until", "out"])]
    revoke: bool,
}

pub fn qr(
    node: &AdminClient,
    Qr {
        id,
        valid_until,
        out,
        revoke,
    }: Qr,
) -> Result<()> {
    let route = format!("{}/codes", path(&id));
    if revoke {
        node.call(Method::DELETE, &route, &[])?;
        return node.print(
            &json!({ "id": id }),
            &format!("Revoked every code of {id}."),
        );
    }
    if let Some(file) = &out {
        let is_svg = file
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "{file:?} must end in .svg");
    }
    let draft = out.as_deref().map(PendingFile::create).transpose()?;
    let (_, code) = node.send_json(Method::POST, &route, &json!({ "valid_until": valid_until }))?;
    let (text, until) = (cell(&code["code"]), cell(&code["expires_at"]));
    let picture = match draft.zip(out) {
        Some((mut draft, file)) => {
            draft.write_all(code["svg"].as_str().unwrap_or_default().as_bytes())?;
            draft.persist().map(|()| format!("Saved as {file:?}."))?
        }
        // Most terminals are dark.
        None => (QrCode::new(&text)?.render())
            .dark_color(Dense1x2::Light)
            .light_color(Dense1x2::Dark)
            .build(),
    };
    node.print(
        &code,
        &format!("{picture}\nThe code of {id}, until {until}:\n{text}"),
    )
}

#[derive(clap::Args)]
pub struct LostCard {
    /// The person's id
    id: PersonId,
    /// The card number
    #[arg(value_name = "NUMBER")]
    card: Card,
    /// Mark the card as found, so that it works again
    #[arg(long)]
    found: bool,
}

pub fn lost_card(node: &AdminClient, LostCard { id, card, found }: LostCard) -> Result<()> {
    let person = node.get(&path(&id))?;
    let mut cards: Vec<Card> = serde_json::from_value(person["cards"].clone())?;
    let mut lost: Vec<Card> = serde_json::from_value(person["lost_cards"].clone())?;
    ensure!(
        !found || card.is_among(&lost),
        "{id} has not lost the card {card}"
    );
    let (from, to) = if found {
        (&mut lost, &mut cards)
    } else {
        (&mut cards, &mut lost)
    };
    from.retain(|own| own.normalized() != card.normalized());
    if !card.is_among(&*to) {
        to.push(card.clone());
    }
    let person = node.update_if_unchanged(
        &path(&id),
        &person,
        &json!({ "cards": cards, "lost_cards": lost }),
    )?;
    let state = if found {
        "works again"
    } else {
        "is lost, and opens nothing"
    };
    node.print(&person, &format!("The card {card} of {id} {state}."))
}
