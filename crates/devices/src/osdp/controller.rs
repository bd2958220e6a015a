//! Acts as a reader of an existing door controller, which then decides by its own rules too.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use menshen_access::Card;
use menshen_osdp::wiegand::Bits;
use menshen_osdp::{Deframer, Key, Peripheral, Port};

use super::{Device, SerialLine};

/// Later than this, a card would open the door for someone else.
const CARD_LIFETIME: Duration = Duration::from_secs(2);
/// The standard's time after which a device is offline.
const OFFLINE_AFTER: Duration = Duration::from_secs(8);
const PAIRING_TIME: Duration = Duration::from_secs(120);

pub type CardOffer = (Bits, Instant);

pub fn card_bits(device: &Device, card: &Card) -> Result<Bits> {
    let (facility, number) = card
        .as_wiegand()
        .context("the person's card is not a decimal number")?;
    Bits::encode(device.wiegand_bits.unwrap_or(26), facility, number)
}

/// Answers what has arrived, or waits a moment.
fn answer(
    line: &mut SerialLine,
    deframer: &mut Deframer,
    peripheral: &mut Peripheral,
    mut before_reply: impl FnMut(&Peripheral) -> Result<()>,
) -> Result<()> {
    let mut buffer = [0; 256];
    match line.receive(&mut buffer)? {
        0 => deframer.clear(),
        count => deframer.push(&buffer[..count]),
    }
    while let Some(frame) = deframer.next_frame() {
        if let Some(reply) = peripheral.answer(frame) {
            before_reply(peripheral)?;
            line.send(&reply)?;
        }
    }
    Ok(())
}

/// Returns only when the port fails. `on_status` says when the controller begins or ceases to poll.
pub fn serve_controller(
    device: &Device,
    cards: &mpsc::Receiver<CardOffer>,
    mut on_status: impl FnMut(Result<()>),
) -> Result<()> {
    let (mut line, mut deframer) = (device.open()?, Deframer::default());
    let mut peripheral = Peripheral::new(device.address, device.key()?);
    let (mut offered_at, mut polled_at, mut is_online) = (Instant::now(), Instant::now(), None);
    loop {
        if !peripheral.has_card()
            && let Ok((card, at)) = cards.try_recv()
        {
            (peripheral.card, offered_at) = (Some(card), at);
        }
        if peripheral.has_card() && offered_at.elapsed() > CARD_LIFETIME {
            peripheral.withdraw_card();
            tracing::error!(
                "the door controller did not take a card in time, so the card is dropped"
            );
        }
        let polls = peripheral.polls;
        answer(&mut line, &mut deframer, &mut peripheral, |_| Ok(()))?;
        if peripheral.polls > polls {
            polled_at = Instant::now();
            if is_online.replace(true) != Some(true) {
                on_status(Ok(()));
            }
        } else if polled_at.elapsed() > OFFLINE_AFTER && is_online.replace(false) != Some(false) {
            on_status(Err(anyhow!(
                "the door controller does not poll; check its wires, address, baud rate and key"
            )));
        }
    }
}

/// Without a stored key, waits for the controller to set one. Returns false if there was nothing to do.
pub fn pair_controller(device: &Device) -> Result<bool> {
    let Some(file) = &device.key_file else {
        return Ok(false);
    };
    if Device::stored_key(file)?.is_some() {
        return Ok(false);
    }
    let (mut line, mut deframer, began) = (device.open()?, Deframer::default(), Instant::now());
    let mut peripheral = Peripheral::new(device.address, Some(Key::for_installation()));
    let new_key = |it: &Peripheral| {
        it.key()
            .filter(|key| **key != Key::for_installation())
            .cloned()
    };
    tracing::info!("waiting {PAIRING_TIME:?} for the controller to set a key");
    while new_key(&peripheral).is_none() {
        ensure!(
            began.elapsed() < PAIRING_TIME,
            "the controller has set no key"
        );
        answer(&mut line, &mut deframer, &mut peripheral, |it| {
            new_key(it).map_or(Ok(()), |key| Device::store_key(file, &key))
        })?;
    }
    Ok(line.0.flush().map(|()| true)?)
}
