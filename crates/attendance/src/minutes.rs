//! The figures that a day, a total and an adjustment all have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MINUTES: [&str; 11] = [
    "late_minutes",
    "early_minutes",
    "worked_minutes",
    "due_minutes",
    "on_site_minutes",
    "short_minutes",
    "leave_minutes",
    "overtime_minutes",
    "rest_day_overtime_minutes",
    "holiday_overtime_minutes",
    "holiday_minutes",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LeaveTaken {
    /// A multiple of 0.5.
    pub days: f64,
    pub minutes: i64,
}

pub type LeaveByType = BTreeMap<String, LeaveTaken>;

pub trait Figures {
    /// In the order of [`MINUTES`].
    fn minutes(&self) -> [i64; MINUTES.len()];
    fn leave(&self) -> &LeaveByType;
    fn figures_mut(&mut self) -> ([&mut i64; MINUTES.len()], &mut LeaveByType);

    /// `sign` is 1 or -1.
    fn add(&mut self, other: &impl Figures, sign: i8) {
        let (minutes, leave) = self.figures_mut();
        for (own, theirs) in minutes.into_iter().zip(other.minutes()) {
            *own += i64::from(sign) * theirs;
        }
        for (kind, taken) in other.leave() {
            let own = leave.entry(kind.clone()).or_default();
            own.days += f64::from(sign) * taken.days;
            own.minutes += i64::from(sign) * taken.minutes;
        }
        leave.retain(|_, it| *it != LeaveTaken::default());
    }
}

/// Adds the minute and leave fields to a struct. The API needs them flat, not in a nested struct.
macro_rules! with_figures {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        with_figures! { @ $(#[$attribute])* $name { $($fields)* }
            late_minutes,
            early_minutes,
            /// Time present or on a paid break, less unpaid breaks.
            worked_minutes,
            due_minutes,
            /// Time between entries and their exits.
            on_site_minutes,
            /// Due, and neither worked nor on leave.
            short_minutes,
            leave_minutes,
            /// Worked beyond what was due, on a working day.
            overtime_minutes,
            rest_day_overtime_minutes,
            holiday_overtime_minutes,
            /// All time worked on a holiday, whether due or not.
            holiday_minutes,
        }
    };
    (@ $(#[$attribute:meta])* $name:ident { $($fields:tt)* } $($(#[$doc:meta])* $figure:ident,)*) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub struct $name {
            $($fields)*
            $($(#[$doc])* pub $figure: i64,)*
            /// Leave taken, by type.
            pub leave: std::collections::BTreeMap<String, crate::minutes::LeaveTaken>,
        }

        impl crate::minutes::Figures for $name {
            fn minutes(&self) -> [i64; crate::minutes::MINUTES.len()] {
                [$(self.$figure),*]
            }

            fn leave(&self) -> &crate::minutes::LeaveByType {
                &self.leave
            }

            fn figures_mut(&mut self) -> ([&mut i64; crate::minutes::MINUTES.len()], &mut crate::minutes::LeaveByType) {
                ([$(&mut self.$figure),*], &mut self.leave)
            }
        }
    };
}
pub(super) use with_figures;
