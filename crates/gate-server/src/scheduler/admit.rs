//! Admission control: keeps in the queue only the jobs that can still meet their deadlines.

use std::time::Instant;

use proxy_config::Order;

use super::{Class, Job, Scheduler, TurnedAway};

/// Above this load, visitors are shed.
const SHED_ABOVE: f64 = 0.8;

/// When each thread will be free, as jobs are assigned in order.
struct Forecast(Vec<Instant>);

impl Forecast {
    /// Assigns the job to the earliest free thread, unless it would miss its deadline.
    fn fit<T>(&mut self, job: &Job<T>) -> Option<Instant> {
        let free = self.0.iter_mut().min()?;
        let end = *free + job.cost;
        (end <= job.due || job.class == Class::Overdue).then(|| {
            *free = end;
            end
        })
    }
}

impl<T> Scheduler<T> {
    pub(super) fn admit(&mut self, mut job: Job<T>, now: Instant) {
        let place = match self.config.order {
            Order::Arrival => self.waiting.len(),
            Order::Priority if job.class == Class::Visitor && self.sheds_visitors(now) => {
                return self.turned_away.push_back((job.work, TurnedAway::Shed));
            }
            Order::Priority => {
                let class = job.class as usize;
                let served = job
                    .gate
                    .and_then(|gate| Some(self.gates.get(&gate)?.served[class]));
                let own = |other: &&Job<T>| (other.gate, other.class) == (job.gate, job.class);
                let last = self
                    .waiting
                    .iter()
                    .rfind(own)
                    .map(|last| last.turn + last.cost);
                job.turn = self.turns[class].max(last.or(served).unwrap_or_default());
                let rank = (job.class, job.turn);
                self.waiting
                    .partition_point(|other| (other.class, other.turn) <= rank)
            }
        };
        self.waiting.insert(place, job);
        self.review(now);
        if self.waiting() > self.config.queue {
            self.turn_away(self.least_missed(), TurnedAway::QueueFull);
        }
    }

    /// Under load a visitor gets only idle time, and none once the other classes alone exceed
    /// `SHED_ABOVE`.
    fn sheds_visitors(&self, now: Instant) -> bool {
        let contested = !self.waiting.is_empty() || !self.background.is_empty();
        self.has_no_time_for_visitors(now) || contested && self.load(now) > SHED_ABOVE
    }

    fn has_no_time_for_visitors(&self, now: Instant) -> bool {
        self.urgent.at(now) / self.seats.len() as f64 > SHED_ABOVE
    }

    /// The last job in line. If that is an access job, the last attendance job goes instead, since
    /// it is stored for later and not lost.
    fn least_missed(&self) -> usize {
        let last = self.waiting.len() - 1;
        let attendance = |job: &Job<T>| job.class == Class::Attendance;
        match (self.config.order, self.waiting[last].class) {
            (Order::Priority, Class::Access) => {
                self.waiting.iter().rposition(attendance).unwrap_or(last)
            }
            _ => last,
        }
    }

    pub(super) fn review(&mut self, now: Instant) {
        if self.config.order == Order::Arrival {
            return;
        }
        // Access jobs first, ignoring attendance, so that one which is late anyway displaces none.
        self.drop_late(now, |class| {
            class == Class::Access || class == Class::Overdue
        });
        self.drop_late(now, |class| class <= Class::Attendance);
        while let Some(index) = self.attendance_in_the_way(now) {
            self.turn_away(index, TurnedAway::Shed);
        }
        // Visitors queued just before a rush would only wait out their deadline behind it.
        if self.has_no_time_for_visitors(now) {
            while self
                .waiting
                .last()
                .is_some_and(|job| job.class == Class::Visitor)
            {
                self.turn_away(self.waiting.len() - 1, TurnedAway::Shed);
            }
        }
        self.drop_late(now, |_| true);
    }

    fn forecast(&self, now: Instant) -> Forecast {
        let free = |seat: &Option<Instant>| seat.map_or(now, |free| free.max(now));
        Forecast(self.seats.iter().map(free).collect())
    }

    fn drop_late(&mut self, now: Instant, counted: impl Fn(Class) -> bool) {
        let mut forecast = self.forecast(now);
        let late = |job: &mut Job<T>| counted(job.class) && forecast.fit(job).is_none();
        let late = self.waiting.extract_if(.., late);
        self.turned_away
            .extend(late.map(|job| (job.work, TurnedAway::TooLate)));
    }

    /// Attendance may delay an access job by up to half of that job's deadline, which leaves the
    /// rest for bad estimates and a slow network. A noisy gate's access jobs cannot displace other
    /// gates' attendance, and its own attendance is shed sooner.
    fn attendance_in_the_way(&self, now: Instant) -> Option<usize> {
        let last = |only_noisy: bool| {
            let yields =
                |job: &Job<T>| job.class == Class::Attendance && (job.noisy || !only_noisy);
            self.waiting.iter().rposition(yields)
        };
        let (any, noisy) = (last(false)?, last(true));
        let mut forecast = self.forecast(now);
        self.waiting.iter().find_map(|job| {
            let end = forecast.fit(job);
            let past =
                |parts| end.is_none_or(|end| end > job.arrived + (job.due - job.arrived) / parts);
            match (job.class, job.noisy) {
                (Class::Access, false) if past(2) => noisy.or(Some(any)),
                (Class::Access, false) if past(4) => noisy,
                (Class::Access, true) if past(2) => noisy,
                _ => None,
            }
        })
    }

    fn turn_away(&mut self, index: usize, why: TurnedAway) {
        let job = self.waiting.remove(index);
        self.turned_away.push_back((job.work, why));
    }
}
