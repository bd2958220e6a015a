//! Pairs punches into stays, and assigns each stay to one working day.

use jiff::{SignedDuration, Timestamp};
use menshen_access::Direction::{In, Out};
use menshen_access::{Direction, Punch, ZoneId};

use crate::plan::DayPlan;
use crate::spans::minute;

/// Punches this close together are one passage, unless one is in and the other out.
pub const DUPLICATE_PUNCH_WINDOW: SignedDuration = SignedDuration::from_mins(5);
/// A punch within this many minutes of a shift's start or end is taken to be for it.
pub const NEAR_SHIFT_MINUTES: i64 = 120;
/// The time allowed for the walk from a turnstile to a time clock.
const WALK_MINUTES: i64 = 30;
/// How long after a shift a lone punch on a day off still counts as its exit.
const MAX_OVERRUN_MINUTES: i64 = 8 * 60;
/// How far a stay that began the day before may exceed the shift's length.
const MAX_EXTRA_STAY_MINUTES: i64 = 12 * 60;

/// A period of presence. An end is `None` if its punch is missing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stay {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PairedPunches {
    pub stays: Vec<Stay>,
    /// The number of punches that suggest a missing one.
    pub unpaired: i64,
    pub remote: i64,
}

/// One passage, which may have been several punches.
struct PunchGroup<'a> {
    first: Timestamp,
    last: Timestamp,
    direction: Option<Direction>,
    is_clocked: bool,
    is_remote: bool,
    zone: &'a ZoneId,
    day: usize,
}

impl PunchGroup<'_> {
    fn minute(&self) -> i64 {
        minute(self.first)
    }

    fn is_near(&self, minute: i64) -> bool {
        (self.minute() - minute).abs() <= NEAR_SHIFT_MINUTES
    }
}

/// Returns one entry for each plan. `boundaries` has the minute at which each day ends.
pub fn pair(plans: &[DayPlan], boundaries: &[i64], punches: &[Punch]) -> Vec<PairedPunches> {
    let mut marks = marks(boundaries, punches);
    drop_repeats(plans, &mut marks);
    for last in 0..marks.len() {
        join_across_boundary(plans, &mut marks, last);
    }
    let mut days = vec![PairedPunches::default(); plans.len()];
    for own in marks.chunk_by_mut(|a, b| a.day == b.day) {
        let (plan, day) = (&plans[own[0].day], &mut days[own[0].day]);
        day.remote = own.iter().filter(|it| it.is_remote).count() as i64;
        day.unpaired = infer_directions(plan, own);
        add_stays(plan, own, day);
    }
    days
}

fn marks<'a>(boundaries: &[i64], punches: &'a [Punch]) -> Vec<PunchGroup<'a>> {
    let mut marks = Vec::<PunchGroup<'_>>::with_capacity(punches.len());
    for punch in punches {
        let is_same = |it: &&mut PunchGroup<'_>| {
            punch.at.duration_since(it.last) < DUPLICATE_PUNCH_WINDOW
                && it
                    .direction
                    .zip(punch.direction)
                    .is_none_or(|(a, b)| a == b)
        };
        if let Some(mark) = marks.last_mut().filter(is_same) {
            (mark.last, mark.direction) = (punch.at, mark.direction.or(punch.direction));
            mark.is_clocked |= punch.is_clocked;
            mark.is_remote &= punch.is_remote;
            continue;
        }
        marks.push(PunchGroup {
            first: punch.at,
            last: punch.at,
            direction: punch.direction,
            is_clocked: punch.is_clocked,
            is_remote: punch.is_remote,
            zone: &punch.zone,
            day: boundaries
                .partition_point(|end| *end <= minute(punch.at))
                .min(boundaries.len() - 1),
        });
    }
    marks
}

/// Drops undirected punches just after an entry or before an exit, as part of the same passage.
fn drop_repeats(plans: &[DayPlan], marks: &mut Vec<PunchGroup<'_>>) {
    let mut entry = None;
    marks.retain(|mark| {
        let is_arrival = entry.is_some_and(|entry| {
            let is_before_work = mark.minute() <= plans[mark.day].usual.start + WALK_MINUTES;
            mark.minute() - entry
                <= if is_before_work {
                    NEAR_SHIFT_MINUTES
                } else {
                    WALK_MINUTES
                }
        });
        if mark.direction.is_some() {
            entry = (mark.direction == Some(In)).then(|| mark.minute());
        }
        mark.direction.is_some() || !is_arrival
    });
    let mut exit = None;
    let mut is_kept = Vec::from_iter(marks.iter().rev().map(|mark| {
        let is_departure = exit.is_some_and(|exit| {
            let is_after_work = mark.is_near(plans[mark.day].usual.end)
                && mark.minute() >= plans[mark.day].usual.end - WALK_MINUTES;
            exit - mark.minute()
                <= if is_after_work {
                    NEAR_SHIFT_MINUTES
                } else {
                    WALK_MINUTES
                }
        });
        if mark.direction.is_some() {
            exit = (mark.direction == Some(Out)).then(|| mark.minute());
        }
        mark.direction.is_some() || !is_departure
    }));
    marks.retain(|_| is_kept.pop() == Some(true));
}

/// If `last` ends a day and forms one stay with the next punch, moves both into the same day.
fn join_across_boundary(plans: &[DayPlan], marks: &mut [PunchGroup<'_>], last: usize) {
    let (done, later) = marks.split_at_mut(last + 1);
    let day = done[last].day;
    if later.first().is_some_and(|it| it.day == day) {
        return;
    }
    let start = done
        .iter()
        .rposition(|it| it.day != day)
        .map_or(0, |it| it + 1);
    let own = &mut done[start..];
    let (mark, is_inside) = (&own[own.len() - 1], ends_inside(plans, own));
    let mut target = None;
    if let Some(next) = later.first() {
        let is_second_exit =
            [mark.direction, next.direction] == [Some(Out); 2] && next.is_near(mark.minute());
        let count = later.iter().take_while(|it| it.day == next.day).count();
        target = match is_inside {
            true => day_of_stay(plans, mark, next, count),
            false => is_second_exit.then_some(day),
        };
    }
    if let Some(target) = target {
        own[own.len() - 1].day = target;
        later[0].day = target;
    }
    // With back-to-back shifts, the arrival for the second falls within the first.
    if let Some(next) = plans
        .get(day + 1)
        .filter(|it| it.is_due() && is_inside && target != Some(day))
    {
        let arrivals = own.iter_mut().rev().enumerate();
        for (_, mark) in arrivals.take_while(|(back, it)| {
            it.is_near(next.usual.start) && (*back == 0 || it.direction == Some(In))
        }) {
            mark.day = mark.day.max(day + 1);
        }
    }
}

fn ends_inside(plans: &[DayPlan], own: &[PunchGroup<'_>]) -> bool {
    let run = &own[own
        .iter()
        .rposition(|it| it.direction.is_some())
        .map_or(0, |it| it + 1)..];
    let was_inside = own.iter().rev().find_map(|it| it.direction) == Some(In);
    let Some(last) = run.last() else {
        return was_inside;
    };
    let is_for_next = plans
        .get(last.day + 1)
        .is_some_and(|it| last.is_near(it.usual.start));
    let is_leaving = last.is_near(plans[last.day].usual.end) && !is_for_next;
    let alternates = run.len() == 1 || run.iter().all(|it| it.is_clocked);
    alternates && was_inside != (run.len() % 2 == 1) && !is_leaving
}

/// `None` if an exit and an entry were more likely both missed. `count` is the number of punch
/// groups in the exit's day.
fn day_of_stay(
    plans: &[DayPlan],
    entry: &PunchGroup<'_>,
    exit: &PunchGroup<'_>,
    count: usize,
) -> Option<usize> {
    let stay = entry.minute()..exit.minute();
    let own = &plans[entry.day];
    let next = &plans[exit.day];
    let mut spanned = (entry.day..=exit.day).filter(|day| stay.contains(&plans[*day].midpoint()));
    let (spanned, None) = (spanned.next(), spanned.next()) else {
        return None;
    };
    let is_exit = exit.direction.map_or_else(
        || {
            let ends_a_shift = spanned
                .is_some_and(|day| plans[day].is_due() && exit.is_near(plans[day].usual.end));
            let overruns = !next.is_due()
                && own.is_due()
                && exit.minute() <= own.usual.end + MAX_OVERRUN_MINUTES;
            ends_a_shift
                || count % 2 == 1
                    && (overruns || exit.minute() < next.usual.start - NEAR_SHIFT_MINUTES)
        },
        |direction| direction == Out,
    );
    let is_mostly_next = 2 * next.hours.within(&stay).minutes() > stay.end - stay.start;
    let day = spanned.unwrap_or(if is_mostly_next { exit.day } else { entry.day });
    let plan = &plans[day];
    let is_arrival =
        (!own.is_due() || stay.start >= own.usual.end || entry.is_near(plan.usual.start))
            && stay.end - stay.start <= plan.usual.end - plan.usual.start + MAX_EXTRA_STAY_MINUTES;
    (is_exit && (day == entry.day || is_arrival)).then_some(day)
}

/// Time clock punches alternate in and out. People pass a door many times, so only its first and
/// last punch count. Returns how many time clock punches were left over.
fn infer_directions(plan: &DayPlan, marks: &mut [PunchGroup<'_>]) -> i64 {
    let (total, mut left_over, mut start) = (marks.len(), 0, 0);
    while start < total {
        let length = marks[start..]
            .iter()
            .take_while(|it| it.direction.is_none())
            .count();
        let is_inside = start > 0 && marks[start - 1].direction == Some(In);
        let next = marks.get(start + length).and_then(|it| it.direction);
        let (run, ends_inside) = (&mut marks[start..start + length], next == Some(Out));
        start += length + 1;
        let Some(last) = run.last().map(PunchGroup::minute) else {
            continue;
        };

        let is_clocked = run.iter().all(|it| it.is_clocked);
        let fits = (is_inside != (length % 2 == 1)) == ends_inside;
        let last_part = plan
            .hours
            .iter()
            .last()
            .filter(|_| plan.hours.count() > 1 && next.is_none());
        let is_back = length > 1
            && last_part.is_some_and(|it| (last - it.start).abs() < (last - it.end).abs());
        if is_clocked && (fits || is_back) || length == total && length == 2 * plan.hours.count() {
            for (mark, turn) in run.iter_mut().zip(usize::from(is_inside)..) {
                mark.direction = Some([In, Out][turn % 2]);
            }
        } else if length == 1 && !is_inside && !ends_inside {
            let is_late = next.is_none() && plan.is_due() && last > plan.midpoint();
            run[0].direction = Some(
                if is_late || start > 2 && next.is_none() && !plan.is_due() {
                    Out
                } else {
                    In
                },
            );
        } else {
            run[0].direction = (!is_inside).then_some(In);
            run[length - 1].direction = (!ends_inside).then_some(Out).or(run[length - 1].direction);
            left_over += i64::from(is_clocked);
        }
    }
    left_over
}

fn add_stays(plan: &DayPlan, marks: &[PunchGroup<'_>], day: &mut PairedPunches) {
    // The zones that they have entered and not left, from the outermost.
    let (mut inside, mut left) = (Vec::<&ZoneId>::new(), None);
    // Time between two entries or two exits counts as present, but earns no overtime.
    let is_off_duty = |from: Option<Timestamp>, mark: &PunchGroup<'_>| {
        let Some(unseen) = from.map(|it| minute(it)..mark.minute()) else {
            return false;
        };
        let on_duty = unseen.end.min(plan.usual.end) - unseen.start.max(plan.usual.start);
        plan.shift.is_some() && unseen.end - unseen.start - on_duty.max(0) > WALK_MINUTES
    };
    for mark in marks {
        match (mark.direction, day.stays.last_mut()) {
            (None, _) => {}
            (Some(In), Some(stay))
                if inside == [mark.zone] && stay.to.is_none() && is_off_duty(stay.from, mark) =>
            {
                day.unpaired += 1;
                day.stays.push(Stay {
                    from: Some(mark.first),
                    to: None,
                });
            }
            (Some(Out), Some(stay))
                if inside.is_empty() && left == Some(mark.zone) && is_off_duty(stay.to, mark) =>
            {
                day.unpaired += 1;
                day.stays.push(Stay {
                    from: None,
                    to: Some(mark.last),
                });
            }
            (Some(In), Some(stay)) if !inside.is_empty() => {
                stay.to = None;
                match inside.contains(&mark.zone) {
                    true => day.unpaired += 1,
                    false => inside.push(mark.zone),
                }
            }
            (Some(In), last) => {
                // An exit before the shift's start closes no stay of this day.
                if last.is_some_and(|it| {
                    it.from.is_none() && it.to.map(minute) <= Some(plan.usual.start)
                }) {
                    day.stays.pop();
                    day.unpaired += 1;
                }
                day.stays.push(Stay {
                    from: Some(mark.first),
                    to: None,
                });
                inside.push(mark.zone);
            }
            (Some(Out), Some(stay)) => {
                (stay.to, left) = (Some(mark.last), Some(mark.zone));
                day.unpaired += i64::from(inside.is_empty());
                inside.truncate(inside.iter().position(|it| *it == mark.zone).unwrap_or(0));
            }
            (Some(Out), None) => day.stays.push(Stay {
                from: None,
                to: Some(mark.last),
            }),
        }
    }
    // An inner zone's exit also counts for the outer zone, which may have no exit reader, but only
    // at the end of the day.
    if let Some(stay) = day.stays.last_mut().filter(|_| !inside.is_empty()) {
        stay.to
            .take_if(|to| plan.is_due() && minute(*to) < plan.usual.end - NEAR_SHIFT_MINUTES);
    }
}
