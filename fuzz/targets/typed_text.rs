//! Any text for hours, a date or a card is rejected or parses. What parses is stored as text, so it
//! must read back the same.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use menshen_access::{Break, Card, Holiday, Hours, Moment, Month, Pin, Rota, ShiftHours, Workday};

fn reads_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    reads_back::<Break>(text);
    reads_back::<Card>(text);
    reads_back::<Holiday>(text);
    reads_back::<Hours>(text);
    reads_back::<Moment>(text);
    reads_back::<Month>(text);
    reads_back::<Rota>(text);
    reads_back::<ShiftHours>(text);
    reads_back::<Workday>(text);
    let _ = text.parse::<Pin>();
    let _ = text.parse::<menshen_attendance::LocalTime>();
    let _ = text.parse::<menshen_devices::gpio::Line>();
    let _ = menshen_devices::DeviceUrl::parse(text, &["rtsp"]);
    let _ = menshen_text::dates::parse(text, None);
});
