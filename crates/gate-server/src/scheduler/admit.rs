//! Admission control: keeps in the queue only the jobs that can still meet their deadlines.

use std::time::Instant;

use proxy_config::QueueOrder;

use super::{Class, QueuedJob, Rejection, Scheduler};

/// Above this load, visitors are shed.
const SHED_ABOVE: f64 = 0.8;

/// When each thread will be free, as jobs are assigned in order.
struct Forecast(Vec<Instant>);

impl Forecast {
    /// Assigns the job to the earliest free thread, unless it would miss its deadline.
    fn fit<T>(&mut self, job: &QueuedJob<T>) -> Option<Instant> {
        let free = self.0.iter_mut().min()?;
        let end = *free + job.cost;
        (end <= job.due || job.class == Class::Overdue).then(|| {
            *free = end;
            end
        })
    }
}

impl<T> Scheduler<T> {
    pub(super) fn admit(&mut self, mut job: QueuedJob<T>, now: Instant) {
        let index = match self.config.order {
            QueueOrder::Arrival => self.waiting.len(),
            QueueOrder::Priority if job.class == Class::Visitor && self.sheds_visitors(now) => {
                return self.rejected.push_back((job.work, Rejection::Shed));
            }
            QueueOrder::Priority => {
                let class = job.class as usize;
                let virtual_finish = job
                    .gate
                    .and_then(|gate| Some(self.gates.get(&gate)?.virtual_finish[class]));
                let own =
                    |other: &&QueuedJob<T>| (other.gate, other.class) == (job.gate, job.class);
                let last = self
                    .waiting
                    .iter()
                    .rfind(own)
                    .map(|last| last.virtual_start + last.cost);
                job.virtual_start =
                    self.virtual_time[class].max(last.or(virtual_finish).unwrap_or_default());
                let rank = (job.class, job.virtual_start);
                self.waiting
                    .partition_point(|other| (other.class, other.virtual_start) <= rank)
            }
        };
        self.waiting.insert(index, job);
        self.reject_unservable(now);
        if self.waiting() > self.config.queue {
            self.reject(self.eviction_index(), Rejection::QueueFull);
        }
    }

    /// Under load a visitor gets only idle time, and none once the other classes alone exceed
    /// `SHED_ABOVE`.
    fn sheds_visitors(&self, now: Instant) -> bool {
        let contested = !self.waiting.is_empty() || !self.background.is_empty();
        self.has_no_time_for_visitors(now) || contested && self.load(now) > SHED_ABOVE
    }

    fn has_no_time_for_visitors(&self, now: Instant) -> bool {
        self.urgent_demand.at(now) / self.threads.len() as f64 > SHED_ABOVE
    }

    /// The last job in line. If that is an access job, the last attendance job goes instead, since
    /// it is stored for later and not lost.
    fn eviction_index(&self) -> usize {
        let last = self.waiting.len() - 1;
        let attendance = |job: &QueuedJob<T>| job.class == Class::Attendance;
        match (self.config.order, self.waiting[last].class) {
            (QueueOrder::Priority, Class::Access) => {
                self.waiting.iter().rposition(attendance).unwrap_or(last)
            }
            _ => last,
        }
    }

    pub(super) fn reject_unservable(&mut self, now: Instant) {
        if self.config.order == QueueOrder::Arrival {
            return;
        }
        // Access jobs first, ignoring attendance, so that one which is late anyway displaces none.
        self.drop_late(now, |class| {
            class == Class::Access || class == Class::Overdue
        });
        self.drop_late(now, |class| class <= Class::Attendance);
        while let Some(index) = self.attendance_blocking_access(now) {
            self.reject(index, Rejection::Shed);
        }
        // Visitors queued just before a rush would only wait out their deadline behind it.
        if self.has_no_time_for_visitors(now) {
            while self
                .waiting
                .last()
                .is_some_and(|job| job.class == Class::Visitor)
            {
                self.reject(self.waiting.len() - 1, Rejection::Shed);
            }
        }
        self.drop_late(now, |_| true);
    }

    fn forecast(&self, now: Instant) -> Forecast {
        let free = |thread: &Option<Instant>| thread.map_or(now, |free| free.max(now));
        Forecast(self.threads.iter().map(free).collect())
    }

    fn drop_late(&mut self, now: Instant, counted: impl Fn(Class) -> bool) {
        let mut forecast = self.forecast(now);
        let late = |job: &mut QueuedJob<T>| counted(job.class) && forecast.fit(job).is_none();
        let late = self.waiting.extract_if(.., late);
        self.rejected
            .extend(late.map(|job| (job.work, Rejection::TooLate)));
    }

    /// Attendance may delay an access job by up to half of that job's deadline, which leaves the
    /// rest for bad estimates and a slow network. A noisy gate's access jobs cannot displace other
    /// gates' attendance, and its own attendance is shed sooner.
    fn attendance_blocking_access(&self, now: Instant) -> Option<usize> {
        let last = |only_noisy: bool| {
            let yields =
                |job: &QueuedJob<T>| job.class == Class::Attendance && (job.noisy || !only_noisy);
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

    fn reject(&mut self, index: usize, why: Rejection) {
        let job = self.waiting.remove(index);
        self.rejected.push_back((job.work, why));
    }
}
