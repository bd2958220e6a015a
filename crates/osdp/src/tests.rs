//! The two roles against each other. `tests/interop/test_osdp.py` runs each against LibOSDP.

use std::collections::VecDeque;
use std::io;

use proptest::prelude::*;

use crate::frame::Header;
use crate::wiegand::Bits;
use crate::*;

/// A line to a peripheral, which keeps its replies.
struct Line {
    peripheral: Peripheral,
    unread: Vec<u8>,
    replies: Vec<Vec<u8>>,
    /// Sent in place of the next replies.
    forged: VecDeque<Vec<u8>>,
}

impl Line {
    fn to(key: Option<&Key>) -> Self {
        Self {
            peripheral: Peripheral::new(5, key.cloned()),
            unread: Vec::new(),
            replies: Vec::new(),
            forged: VecDeque::new(),
        }
    }
}

impl Port for Line {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut deframer = Deframer::default();
        deframer.push(bytes);
        let reply = self
            .peripheral
            .answer(deframer.next_frame().unwrap())
            .unwrap();
        self.replies.push(reply.clone());
        // With the echo that some adapters give.
        self.unread = [bytes, &self.forged.pop_front().unwrap_or(reply)].concat();
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.unread.len().min(7);
        buffer[..count].copy_from_slice(self.unread.drain(..count).as_slice());
        Ok(count)
    }
}

fn card() -> Bits {
    Bits::encode(26, 68, 55881).unwrap()
}

#[test]
fn a_card_arrives_once_although_its_reply_is_lost_and_a_stored_one_never() {
    for key in [None, Key::random().ok()] {
        let mut line = Line::to(key.as_ref());
        line.peripheral.card = Some(card());
        let mut panel = ControlPanel::connect(&mut line, 5, key.as_ref()).unwrap();
        assert_eq!(panel.poll(&mut line).unwrap(), None);

        (line.peripheral.card, line.forged) = (Some(card()), [Vec::new()].into());
        assert_eq!(panel.poll(&mut line).unwrap(), Some(Report::Card(card())));
        assert_eq!(panel.poll(&mut line).unwrap(), None);
    }
}

#[test]
fn a_withdrawn_card_is_not_sent_again_for_a_repeated_poll() {
    let mut peripheral = Peripheral::new(5, None);
    let header = Header {
        address: 5,
        is_reply: false,
        sequence: 0,
        has_crc: true,
    };
    let poll = |peripheral: &mut Peripheral, sequence| {
        let mut deframer = Deframer::default();
        deframer.push(&Header { sequence, ..header }.plain(&[], command::POLL, &[]));
        let reply = peripheral.answer(deframer.next_frame().unwrap()).unwrap();
        deframer.push(&reply);
        deframer.next_frame().unwrap().parts().unwrap().code
    };
    poll(&mut peripheral, 0);
    peripheral.card = Some(card());
    assert_eq!([1, 1].map(|it| poll(&mut peripheral, it)), [reply::RAW; 2]);

    peripheral.withdraw_card();

    assert_eq!(poll(&mut peripheral, 1), reply::NAK);
}

#[test]
fn neither_a_replay_nor_a_plain_reply_nor_another_key_gives_a_card() {
    let key = Key::random().unwrap();
    let mut line = Line::to(Some(&key));
    let mut panel = ControlPanel::connect(&mut line, 5, Some(&key)).unwrap();
    line.peripheral.card = Some(card());
    for _ in 0..3 {
        panel.poll(&mut line).unwrap();
    }
    let session = line.replies.clone();
    let failure = |outcome: anyhow::Result<()>| outcome.unwrap_err().to_string();

    line.forged = [session[session.len() - 3].clone()].into();
    assert_eq!(
        failure(panel.poll(&mut line).map(drop)),
        "a message has a wrong MAC"
    );

    line.forged = session.into();
    assert_eq!(
        failure(ControlPanel::connect(&mut line, 5, Some(&key)).map(drop)),
        "it has another key"
    );

    line.forged.clear();
    let mut panel = ControlPanel::connect(&mut line, 5, Some(&key)).unwrap();
    let header = Header {
        address: 5,
        is_reply: true,
        sequence: 1,
        has_crc: true,
    };
    line.forged = [header.plain(&[], reply::RAW, &[0, 1, 8, 0, 7])].into();
    assert_eq!(
        failure(panel.poll(&mut line).map(drop)),
        "a message came outside the secure channel"
    );

    let installation = Key::for_installation();
    assert_eq!(
        failure(ControlPanel::connect(&mut line, 5, Some(&installation)).map(drop)),
        "it refuses the secure channel"
    );
    let mut plain = ControlPanel::connect(&mut line, 5, None).unwrap();
    line.peripheral.card = Some(card());
    assert_eq!(plain.poll(&mut line).unwrap(), None);
}

#[test]
fn only_the_key_for_installation_can_be_replaced() {
    let (installation, key) = (Key::for_installation(), Key::random().unwrap());
    let mut line = Line::to(Some(&installation));
    let mut replace = |old, new| {
        ControlPanel::connect(&mut line, 5, Some(old))
            .unwrap()
            .set_key(&mut line, new)
            .is_ok()
    };

    assert_eq!(
        [replace(&installation, &key), replace(&key, &installation)],
        [true, false]
    );
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    #[test]
    fn no_message_gets_a_card_from_a_peripheral_that_has_a_key(
        messages in prop::collection::vec((0..4u8, any::<bool>(), prop::collection::vec(0x10..0x19u8, 0..3), 0x60..0x78u8, prop::collection::vec(any::<u8>(), 0..34)), 0..20),
        noise in prop::collection::vec(any::<u8>().prop_filter("starts a message", |it| *it != 0x53), 0..9),
    ) {
        let (mut peripheral, mut deframer) = (Peripheral::new(5, Key::random().ok()), Deframer::default());
        peripheral.card = Some(card());
        for (sequence, has_crc, block, code, data) in messages {
            let header = Header { address: 5, is_reply: false, sequence, has_crc };
            deframer.push(&[&noise[..], &header.plain(&block, code, &data)].concat());
            let frame = deframer.next_frame().unwrap();
            let parts = frame.parts().unwrap();
            prop_assert_eq!((frame.header(), parts.block, parts.code, parts.data), (header, &block[..], code, &data[..]));
            peripheral.answer(frame);
        }
        prop_assert!(peripheral.card.is_some());
    }
}
