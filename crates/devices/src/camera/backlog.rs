//! Chooses which coded pictures to decode, and when.
//!
//! A picture needs all those since the last key picture, and a noisy 1080p stream costs a third of a
//! core. So before an empty scene the decoder gets only a share of the time, and the rest waits here,
//! until a key picture makes it needless or something happens. A picture that is much larger than
//! its neighbours shows that something has, without being decoded.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::decoder::Codec;

/// Of one core.
const IDLE_SHARE: f32 = 0.15;
/// The most seconds of decoding that can be saved up, or owed.
const MAX_CREDIT: f32 = 0.25;
const MAX_BYTES: usize = 16 << 20;
const MAX_PICTURES: usize = 2048;
/// Longer than most cameras' interval between key pictures, after which sizes are at their largest.
const RECENT_SIZES: usize = 128;
/// These came before the gate saw the movement that they hold, and would hide the next person's.
const SIZES_BEFORE_ATTENTION: usize = 16;
const JUMP_FACTOR: f32 = 1.25;
const JUMP_BYTES: f32 = 500.0;

pub struct Packet {
    pub codec: Codec,
    /// One picture, in the form of Annex B. A key picture has its parameter sets.
    pub data: Vec<u8>,
    /// When it would have arrived without any lag.
    pub received_at: Instant,
    /// The decoders would hide the loss, and go on showing someone who has left.
    pub follows_loss: bool,
}

pub struct Due {
    pub packet: Packet,
    pub is_key: bool,
    pub follows_gap: bool,
}

pub struct Backlog {
    queue: VecDeque<Due>,
    bytes: usize,
    /// Pictures have been lost, so only a key picture can follow.
    is_broken: bool,
    /// Everything that is queued is decoded at once.
    is_urgent: bool,
    /// Of an empty scene, the newest first.
    recent_sizes: VecDeque<usize>,
    had_attention: bool,
    credit: f32,
    credited_at: Instant,
}

impl Backlog {
    pub fn new(now: Instant) -> Self {
        Self {
            queue: VecDeque::new(),
            bytes: 0,
            is_broken: true,
            is_urgent: false,
            recent_sizes: VecDeque::new(),
            had_attention: false,
            credit: MAX_CREDIT,
            credited_at: now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Drops everything up to the next key picture.
    pub fn skip_to_key(&mut self) {
        self.queue.clear();
        (self.bytes, self.is_broken) = (0, true);
    }

    pub fn push(&mut self, packet: Packet, has_attention: bool) {
        let (is_key, size) = (packet.codec.is_key(&packet.data), packet.data.len());
        let is_full = self.bytes + size > MAX_BYTES || self.queue.len() >= MAX_PICTURES;
        if is_full || packet.follows_loss || is_key && !self.is_empty() {
            self.skip_to_key();
        }
        if self.is_broken && !is_key {
            return;
        }
        if !std::mem::replace(&mut self.had_attention, has_attention) && has_attention {
            self.recent_sizes
                .drain(..self.recent_sizes.len().min(SIZES_BEFORE_ATTENTION));
        }
        if !is_key && !has_attention {
            let usual = self.recent_sizes.iter().max().copied().unwrap_or(0);
            self.is_urgent |= size as f32 > usual as f32 * JUMP_FACTOR + JUMP_BYTES;
            self.recent_sizes.truncate(RECENT_SIZES - 1);
            self.recent_sizes.push_front(size);
        }
        self.bytes += size;
        self.queue.push_back(Due {
            packet,
            is_key,
            follows_gap: std::mem::take(&mut self.is_broken),
        });
    }

    /// The next picture, if it is to be decoded now. Then call [`Self::charge`].
    pub fn pop(&mut self, now: Instant, has_attention: bool) -> Option<Due> {
        let earned = now
            .saturating_duration_since(self.credited_at)
            .as_secs_f32()
            * IDLE_SHARE;
        (self.credit, self.credited_at) = (MAX_CREDIT.min(self.credit + earned), now);
        if has_attention {
            self.credit = self.credit.max(0.0);
        }
        let least = if self.queue.front()?.is_key {
            -MAX_CREDIT / 2.0
        } else {
            0.0
        };
        let due = (has_attention || self.is_urgent || self.credit > least)
            .then(|| self.queue.pop_front())??;
        self.bytes -= due.packet.data.len();
        self.is_urgent &= !self.is_empty();
        Some(due)
    }

    pub fn charge(&mut self, spent: Duration) {
        self.credit = (self.credit - spent.as_secs_f32()).max(-MAX_CREDIT);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const INTERVAL: Duration = Duration::from_millis(40);

    /// Plays pictures of these sizes, with a key picture every two seconds, and returns for each one
    /// that is decoded its number and that of the newest picture.
    fn play(pictures: impl IntoIterator<Item = (usize, bool)>, cost: Duration) -> Vec<(u32, u32)> {
        let start = Instant::now();
        let (mut backlog, mut decoded) = (Backlog::new(start), Vec::new());
        for (number, (size, has_attention)) in (0..).zip(pictures) {
            let mut data = vec![0, 0, 1, if number % 50 == 0 { 5 } else { 1 }];
            data.resize(4 + size, 0xff);
            let now = start + INTERVAL * number;
            backlog.push(
                Packet {
                    codec: Codec::H264,
                    follows_loss: false,
                    data,
                    received_at: now,
                },
                has_attention,
            );
            while let Some(due) = backlog.pop(now, has_attention) {
                backlog.charge(cost);
                decoded.push((
                    (due.packet.received_at - start)
                        .div_duration_f32(INTERVAL)
                        .round() as u32,
                    number,
                ));
            }
        }
        decoded
    }

    #[test]
    fn after_a_loss_nothing_is_decoded_until_a_key_picture() {
        let (now, mut backlog) = (Instant::now(), Backlog::new(Instant::now()));
        let pictures = [(5, false), (1, false), (1, true), (1, false), (5, false)];

        let decoded = pictures.map(|(kind, follows_loss)| {
            let (codec, data) = (Codec::H264, vec![0, 0, 1, kind]);
            backlog.push(
                Packet {
                    codec,
                    data,
                    received_at: now,
                    follows_loss,
                },
                true,
            );
            backlog.pop(now, true).is_some()
        });

        assert_eq!(decoded, [true, true, false, false, true]);
    }

    #[test]
    fn a_cheap_stream_is_decoded_whole_and_a_costly_one_within_its_share_until_a_picture_grows() {
        let quiet = || std::iter::repeat_n((2000, false), 1540);
        let (cheap, costly) = (Duration::from_millis(4), Duration::from_millis(15));
        assert!(play(quiet(), cheap).into_iter().eq((0..1540).zip(0..)));

        let decoded = play(quiet(), costly);
        let share = (costly * decoded.len() as u32).div_duration_f32(INTERVAL * 1540);
        assert!((0.14..0.16).contains(&share), "{share}");
        assert!(
            (0..1540)
                .step_by(50)
                .all(|key| decoded.contains(&(key, key)))
        );

        assert_eq!(
            play(quiet().chain([(4000, false)]), costly).last(),
            Some(&(1540, 1540))
        );
    }

    #[test]
    fn one_persons_arrival_does_not_hide_the_next() {
        let quiet = |count| std::iter::repeat_n((2000, false), count);
        let visit = [(9000, false)].into_iter().chain([(9000, true); 60]);
        let pictures = quiet(210)
            .chain(visit)
            .chain(quiet(69))
            .chain([(6000, false)]);

        assert_eq!(
            play(pictures, Duration::from_millis(15)).last(),
            Some(&(340, 340))
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn no_picture_is_decoded_without_those_before_it_and_attention_gets_the_newest(
            pictures in prop::collection::vec((0..3000usize, prop::bool::weighted(0.02)), 1..300),
            cost in 0..200u64,
        ) {
            let decoded = play(pictures.clone(), Duration::from_millis(cost));
            prop_assert!(decoded.windows(2).all(|it| it[1].0 == it[0].0 + 1 || it[1].0 % 50 == 0));
            for (number, _) in (0..).zip(&pictures).filter(|(_, it)| it.1) {
                prop_assert!(decoded.contains(&(number, number)));
            }
        }
    }
}
