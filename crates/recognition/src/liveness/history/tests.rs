use menshen_access::Reason::{ChallengeFailed, Matched, MoreFrames, Spoof, TooManyTries};
use menshen_access::{Digest, ZoneId};

use super::*;
use crate::testing::key;

/// One gate, and what its next attempt is like.
struct Door {
    history: History,
    gate: Gate,
    zone: Zone,
    now: Instant,
    person: usize,
    is_exit: bool,
    has_card: bool,
    alarms: usize,
}

impl Door {
    fn new(liveness: Liveness) -> Self {
        let id = "lobby".parse().unwrap();
        Self {
            history: History::default(),
            gate: Gate::new(GateKey([1; 16]), id, Digest::of([]), Timestamp::UNIX_EPOCH),
            zone: Zone {
                liveness,
                ..Zone::new(ZoneId::default())
            },
            now: Instant::now(),
            person: 0,
            is_exit: false,
            has_card: false,
            alarms: 0,
        }
    }

    fn spoofed() -> Self {
        let mut door = Self::new(Liveness::Balanced);
        assert_eq!([-9.0; 5].map(|odds| door.show(odds)), [Spoof; 5]);
        assert_eq!(door.alarms, 1);
        door
    }

    fn moves(&mut self, log_odds: f32, movement: Option<Movement>) -> Reason {
        let log_odds = vec![log_odds];
        let shown = Presentation {
            gate: &self.gate,
            zone: &self.zone,
            person: key(self.person),
            signals: Some(&LivenessSignals { log_odds, movement }),
            is_exit: self.is_exit,
            has_card: self.has_card,
        };
        let verdict = self.history.evaluate(&shown, self.now);
        self.alarms += usize::from(verdict.alarm);
        verdict.reason
    }

    fn show(&mut self, log_odds: f32) -> Reason {
        self.moves(log_odds, None)
    }

    /// Shows a live frame, and returns the movement that is asked for.
    fn asks(&mut self) -> Option<Movement> {
        let reason = self.show(9.0);
        let asked = Movement::CHALLENGES
            .into_iter()
            .find(|(_, it)| *it == reason);
        asked.map(|(movement, _)| movement)
    }
}

#[test]
fn evidence_adds_up_so_one_bad_frame_refuses_nobody_and_one_good_one_passes_no_spoof() {
    let answers = |frames: &[f32]| {
        let mut door = Door::new(Liveness::Balanced);
        Vec::from_iter(frames.iter().map(|odds| door.show(*odds)))
    };

    assert_eq!(answers(&[2.0]), [Matched]);
    assert_eq!(
        answers(&[0.3, -0.2, 0.45]),
        [MoreFrames, MoreFrames, Matched]
    );
    assert_eq!(answers(&[-20.0, 3.0, 3.0]), [Spoof, MoreFrames, Matched]);
    assert_eq!(answers(&[-20.0, 5.0]), [Spoof, Matched]);
    assert_eq!(
        answers(&[-4.0, -4.0, 20.0, -2.0]),
        [Spoof, Spoof, MoreFrames, Spoof]
    );
    assert_eq!(answers(&[-1.0; 8])[6..], [MoreFrames, Spoof]);
    assert_eq!(answers(&[f32::NAN]), [Spoof]);
    assert_eq!(answers(&[0.0; 21])[19..], [MoreFrames, TooManyTries]);
}

#[test]
fn waiting_out_an_approach_forgets_only_what_spoke_for_the_face() {
    let mut door = Door::new(Liveness::Balanced);
    for odds in [0.4, 0.4, -1.9, 2.2] {
        assert_eq!(door.show(odds), MoreFrames);
        door.now += APPROACH_WINDOW;
    }
}

#[test]
fn a_spoof_that_keeps_trying_passes_less_often_than_one_frame_would_alone() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut frame = || -2.0 + 1.5 * ((0..12).map(|_| rng.f32()).sum::<f32>() - 6.0);
    let alone = (0..2_000).filter(|_| frame() >= 0.0).count();

    let mut persists = || {
        let mut door = Door::new(Liveness::Balanced);
        (0..100).any(|_| {
            door.now += Duration::from_secs(11);
            door.show(frame()) == Matched
        })
    };
    let persisting = (0..2_000).filter(|_| persists()).count();

    assert!(persisting < alone * 2 / 3, "{persisting} and {alone}");
}

#[test]
fn repeated_spoofs_restrict_one_person_at_one_gate_for_five_minutes() {
    let mut door = Door::spoofed();
    let asked = door.asks();
    assert_eq!(door.moves(9.0, Some(asked.unwrap())), Matched);
    assert!(
        door.asks().is_some(),
        "whoever holds the photo is still there"
    );

    door.person = 1;
    assert_eq!(door.show(9.0), Matched);
    (door.person, door.gate.key) = (0, GateKey([2; 16]));
    assert_eq!(door.show(9.0), Matched);

    door.gate.key = GateKey([1; 16]);
    door.now += SPOOF_WINDOW - Duration::from_secs(1);
    assert!(door.asks().is_some());
    door.now += Duration::from_secs(1);
    assert_eq!(door.show(9.0), Matched);
    assert!(door.history.0.is_empty());
}

#[test]
fn a_card_an_exit_or_an_operator_lifts_the_restriction() {
    for (is_exit, has_card) in [(true, false), (false, true)] {
        let mut door = Door {
            is_exit,
            has_card,
            ..Door::spoofed()
        };
        assert_eq!([9.0; 2].map(|odds| door.show(odds)), [MoreFrames, Matched]);
    }
    let mut door = Door::spoofed();
    door.gate.door.spoofs_cleared_at = Some(Timestamp::UNIX_EPOCH);
    assert_eq!(door.show(9.0), Matched);
}

#[test]
fn a_challenge_is_met_only_by_its_movement_live_and_in_time_and_cannot_be_chosen() {
    let mut door = Door::new(Liveness::Challenge);
    assert_ne!(door.moves(9.0, Some(Movement::Left)), Matched);
    let asked = door.asks();
    let other = Movement::CHALLENGES
        .map(|(it, _)| Some(it))
        .into_iter()
        .find(|it| *it != asked);

    for (odds, movement, reason) in [
        (9.0, other.unwrap(), ChallengeFailed),
        (9.0, Some(Movement::Other), ChallengeFailed),
        (-1.0, asked, ChallengeFailed),
        (-9.0, asked, Spoof),
    ] {
        assert_eq!((door.moves(odds, movement), door.asks()), (reason, asked));
    }
    door.now += APPROACH_WINDOW;
    assert_ne!(door.moves(9.0, asked), Matched);
    assert_eq!(door.moves(9.0, asked), Matched);
}

#[test]
fn every_movement_is_asked_for_and_five_failures_leave_only_the_card() {
    let asked = Vec::from_iter((0..200).map(|_| Door::new(Liveness::Challenge).asks()));
    assert!(
        Movement::CHALLENGES
            .iter()
            .all(|(it, _)| asked.contains(&Some(*it)))
    );

    let mut door = Door::new(Liveness::Challenge);
    for _ in 0..MAX_FAILED_CHALLENGES {
        door.asks().unwrap();
        assert_eq!(door.moves(9.0, Some(Movement::Other)), ChallengeFailed);
    }
    assert_eq!((door.show(9.0), door.alarms), (TooManyTries, 1));
    door.now += SPOOF_WINDOW;
    assert!(door.asks().is_some());
}
