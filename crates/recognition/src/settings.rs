//! The settings of one attempt: its zone's, adjusted for its purpose and the peak profile.

use menshen_access::{CampusFit, Direction, Purpose, SecondLook, Zone};
use models::Detector;
use proxy_config::Peak;

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    /// Its `second_look` is never `Attendance`, which has been resolved by the purpose.
    pub(super) zone: Zone,
    pub(super) detector_side: u32,
    pub(super) peak: bool,
    /// On a gate: how many people the node would search.
    pub(super) campus_people: usize,
    /// On a gate: the node's fit, if it has one.
    pub(super) campus_fit: Option<CampusFit>,
    pub(super) is_exit: bool,
    pub(super) has_card: bool,
    pub(super) awaits_templates: bool,
}

impl Settings {
    /// `peak` is given only while the profile is on.
    pub fn new(zone: &Zone, purpose: Purpose, peak: Option<&Peak>) -> Self {
        let mut zone = zone.clone();
        zone.second_look = match (zone.second_look, purpose, peak) {
            (SecondLook::Never, ..) => SecondLook::Never,
            (SecondLook::Always, _, None) | (SecondLook::Attendance, Purpose::Attendance, None) => {
                SecondLook::Always
            }
            _ => SecondLook::Doubtful,
        };
        if peak.is_some() {
            let floor = zone.peak_liveness.unwrap_or(zone.liveness);
            zone.liveness = zone.liveness.min(floor);
            let usual = zone.false_accept_target;
            let laxer = (zone.peak_false_accept_target).filter(|peak| peak.get() > usual.get());
            zone.false_accept_target = laxer.unwrap_or(usual);
        }
        Self {
            zone,
            detector_side: peak.map_or(Detector::DEFAULT_SIDE, |peak| peak.detector_side),
            peak: peak.is_some(),
            campus_people: 0,
            campus_fit: None,
            is_exit: false,
            has_card: false,
            awaits_templates: false,
        }
    }

    /// For a gallery that may be only a part of its campus's.
    pub fn with_campus(self, campus_people: usize, campus_fit: Option<CampusFit>) -> Self {
        Self {
            campus_people,
            campus_fit,
            ..self
        }
    }

    /// The restriction after repeated spoofs exempts anyone who is leaving or also shows a card or
    /// a QR code.
    pub fn with_passage(self, direction: Option<Direction>, has_card: bool) -> Self {
        Self {
            is_exit: direction == Some(Direction::Out),
            has_card,
            ..self
        }
    }

    /// For a caller that can make the [missing templates](crate::JobResult::missing_templates) and
    /// try again.
    pub fn awaiting_templates(self, awaits_templates: bool) -> Self {
        Self {
            awaits_templates,
            ..self
        }
    }

    /// For background matching, where latency does not matter.
    pub fn thorough(zone: &Zone) -> Self {
        let mut settings = Self::new(zone, Purpose::Attendance, None);
        settings.zone.second_look = SecondLook::Always;
        settings
    }
}

#[cfg(test)]
mod tests {
    use menshen_access::Liveness::{Balanced, Off, Strict};
    use menshen_access::{Liveness, ZoneId};

    use super::*;

    #[test]
    fn the_peak_lowers_a_zone_to_its_floors_and_never_raises_it() {
        let at = |peak: bool, tier: Option<Liveness>, target: Option<f64>| {
            let zone = Zone {
                peak_liveness: tier,
                peak_false_accept_target: target.map(|target| target.try_into().unwrap()),
                ..Zone::new(ZoneId::default())
            };
            let now = Settings::new(&zone, Purpose::Access, peak.then(Peak::default).as_ref());
            let target = now.zone.false_accept_target.get();
            (now.zone.liveness, target, now.detector_side)
        };

        assert_eq!(at(false, Some(Off), Some(0.01)), (Balanced, 0.0001, 320));
        assert_eq!(at(true, Some(Off), Some(0.01)), (Off, 0.01, 192));
        assert_eq!(at(true, None, None), (Balanced, 0.0001, 192));
        assert_eq!(
            at(true, Some(Strict), Some(0.00001)),
            (Balanced, 0.0001, 192)
        );
    }

    #[test]
    fn attendance_takes_the_heavy_pass_where_the_zone_asks_but_not_at_the_peak() {
        let zone = Zone {
            second_look: SecondLook::Attendance,
            ..Zone::new(ZoneId::default())
        };
        let look = |purpose, peak| Settings::new(&zone, purpose, peak).zone.second_look;
        let peak = Peak::default();

        assert_eq!(look(Purpose::Attendance, None), SecondLook::Always);
        assert_eq!(look(Purpose::Access, None), SecondLook::Doubtful);
        assert_eq!(look(Purpose::Attendance, Some(&peak)), SecondLook::Doubtful);
    }
}
