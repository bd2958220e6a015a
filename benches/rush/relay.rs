//! Relays IP packets between the gates and the node, with each building's delay, loss and rate. It
//! ignores the transport, so TCP and QUIC get the same link conditions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::network::wait_for;
use crate::pulse::BUILDINGS;

/// A packet that would wait longer for its building's link is dropped, as by a router.
const BUFFER: Duration = Duration::from_millis(250);
/// Packets are moved in batches this far apart, since waking for each would take much of a core.
const TICK: Duration = Duration::from_micros(150);
const IDLE: Duration = Duration::from_millis(20);

/// Loss and rate apply to each direction.
#[derive(Clone, Copy)]
pub struct Line {
    pub round_trip: Duration,
    pub loss: f64,
    pub bits_per_second: f64,
}

#[derive(Default)]
pub struct Carried {
    pub packets: u64,
    pub lost: u64,
    /// The total time by which packets were forwarded late.
    pub lateness: Duration,
}

pub fn run(tunnels: &[File; 2], line: Line, seed: u64, stop: &AtomicBool) -> Carried {
    let (mut rng, mut carried) = (fastrand::Rng::with_seed(seed), Carried::default());
    // When each direction of each link will have sent its queued packets.
    let mut free_at = [[Instant::now(); BUILDINGS]; 2];
    let mut in_flight = BinaryHeap::new();
    let mut buffer = [0; 2048];
    while !stop.load(Ordering::Relaxed) {
        let now = Instant::now();
        for (side, mut tunnel) in tunnels.iter().enumerate() {
            while let Ok(length) = tunnel.read(&mut buffer) {
                // IPv4 only: byte 18 is the third octet of the destination address.
                let link = free_at[side].get_mut(usize::from(buffer[18]));
                let Some(free_at) = link.filter(|_| buffer[0] >> 4 == 4) else {
                    continue;
                };
                carried.packets += 1;
                if rng.f64() < line.loss || *free_at > now + BUFFER {
                    carried.lost += 1;
                    continue;
                }
                let sending = Duration::from_secs_f64(length as f64 * 8.0 / line.bits_per_second);
                *free_at = now.max(*free_at) + sending;
                let due = *free_at + line.round_trip / 2;
                in_flight.push(Reverse((due, 1 - side, buffer[..length].to_vec())));
            }
        }
        let now = Instant::now();
        while in_flight
            .peek()
            .is_some_and(|Reverse((due, ..))| *due <= now)
            && let Some(Reverse((due, side, packet))) = in_flight.pop()
        {
            carried.lateness += due.elapsed();
            carried.lost += u64::from((&tunnels[side]).write(&packet).is_err());
        }
        let until_next = |Reverse((due, ..)): &Reverse<(Instant, _, _)>| *due - Instant::now();
        match in_flight.peek().map_or(IDLE, until_next) {
            wait if wait <= TICK => thread::sleep(TICK),
            wait => wait_for(tunnels, wait.min(IDLE).subsec_nanos()),
        }
    }
    carried
}
