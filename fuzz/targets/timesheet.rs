//! Any file of leave, rota days or holidays is rejected or parses into rows, without a panic.

#![no_main]

use menshen_people::timesheets::import::{ReadOptions, read_holidays, read_leave, read_rota};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = ReadOptions {
        month: "2027-01".parse().ok(),
        ..Default::default()
    };
    let _ = read_leave(bytes, &options);
    let _ = read_rota(
        bytes,
        &options,
        &menshen_access::Names::new("shift", "night".parse()),
    );
    let _ = read_holidays(bytes, &options, jiff::civil::date(2027, 1, 1));
});
