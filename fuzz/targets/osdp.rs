//! No bytes on the line give a secure panel a connection, or take a card from a secure peripheral.
//! Without the secure channel, none cause a panic.

#![no_main]

use std::io::{self, Read};

use menshen_osdp::wiegand::Bits;
use menshen_osdp::{ControlPanel, Deframer, Key, Peripheral, Port, Report};

/// It is never silent, which the panel would wait out.
struct Line<'a> {
    replies: std::slice::Iter<'a, Vec<u8>>,
    unread: &'a [u8],
}

impl Port for Line<'_> {
    fn send(&mut self, _: &[u8]) -> io::Result<()> {
        self.unread = &[];
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.unread = self.replies.next().ok_or(io::ErrorKind::BrokenPipe)?;
        }
        self.unread.read(buffer)
    }
}

/// With the right length and checksum, which the fuzzer would seldom find.
fn framed(address: u8, (control, rest): &(u8, &[u8])) -> Vec<u8> {
    let [low, high] = (rest.len() as u16).wrapping_add(6).to_le_bytes();
    let mut bytes = [&[0x53, address, low, high, control & !4], *rest].concat();
    bytes.push(bytes.iter().fold(0, |sum: u8, it| sum.wrapping_sub(*it)));
    bytes
}

libfuzzer_sys::fuzz_target!(|input: (&[u8], Vec<(u8, &[u8])>)| {
    let (noise, messages) = input;
    for key in [None, Some(Key::for_installation())] {
        let (mut peripheral, mut deframer) = (Peripheral::new(0, key.clone()), Deframer::default());
        peripheral.card = Bits::encode(26, 1, 1).ok();
        let commands = messages.iter().map(|it| framed(0, it));
        for bytes in commands.chain([noise.to_vec()]) {
            deframer.push(&bytes);
            while let Some(frame) = deframer.next_frame() {
                peripheral.answer(frame);
            }
        }
        assert!(key.is_none() || peripheral.card.is_some());

        let replies = Vec::from_iter(messages.iter().map(|it| framed(0x80, it)));
        let mut line = Line {
            replies: replies.iter(),
            unread: &[],
        };
        if let Ok(mut panel) = ControlPanel::connect(&mut line, 0, key.as_ref()) {
            assert!(key.is_none());
            while let Ok(report) = panel.poll(&mut line) {
                if let Some(Report::Card(bits)) = report {
                    let _ = bits.to_card();
                }
            }
        }
    }
});
