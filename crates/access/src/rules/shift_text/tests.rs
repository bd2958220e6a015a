use proptest::prelude::*;

use super::*;

/// On Monday and on Saturday, in hours.
fn read(texts: &[&str]) -> [String; 2] {
    let all = Vec::from_iter(texts.iter().map(|it| it.parse::<ShiftHours>().unwrap()));
    let hours =
        |part: &MinuteRange| format!("{}-{}", part.start as f32 / 60.0, part.end as f32 / 60.0);
    [0, 5].map(|day| Vec::from_iter(ShiftHours::on(&all, day).iter().map(hours)).join(" "))
}

#[test]
fn hours_are_read_in_their_ordinary_spellings() {
    for text in [
        "mon-fri 09:00-17:30",
        "Monday to Friday 9am to 5:30pm",
        "Mon–Fri: 9.00–17.30",
        "weekdays 0900-1730",
        "周一至周五 ９：００～１７：３０",
        "9:00 - 17:30 Mon-Fri",
        "mon,tue,wed-fri, 09:00:00-17:30:00",
        "Mo-Fr 9-5:30 p.m.",
    ] {
        assert_eq!(read(&[text]), ["9-17.5", ""], "{text}");
    }
    for (texts, days) in [
        (&["08:00-12:00, 13:30-17:30"][..], ["8-12 13.5-17.5"; 2]),
        (&["13:30-17:30", "08:00-12:00"], ["13.5-17.5 8-12"; 2]),
        (
            &["mon 08:00-12:00 13:00-17:00; sat 9-13"],
            ["8-12 13-17", "9-13"],
        ),
        (&["08:00-08:00"], ["8-32"; 2]),
        (&["00:00-24:00"], ["0-24"; 2]),
        (&["20:00-次日08:00"], ["20-32"; 2]),
        (&["22:00-30:00"], ["22-30"; 2]),
        (&["10pm-6am"], ["22-30"; 2]),
        (&["1-5pm"], ["13-17"; 2]),
        (&["22:00-02:00", "03:00-06:00"], ["22-26 27-30"; 2]),
    ] {
        assert_eq!(read(texts), days, "{texts:?}");
    }
    for (text, why) in [
        ("mnday 9:00-17:00", "mnday"),
        ("9:60-17:00", "9:60"),
        ("", "missing"),
        ("9:00", "hyphen"),
    ] {
        assert!(
            text.parse::<ShiftHours>().unwrap_err().contains(why),
            "{text}"
        );
    }
}

#[test]
fn times_that_may_be_of_a_12_hour_clock_are_marked_or_refused() {
    for text in [
        "9-5",
        "9:00-5:30",
        "9am-5:00",
        "12:00-1:00",
        "1:00-5:00",
        "2-10",
    ] {
        assert!(text.parse::<ShiftHours>().unwrap().is_ambiguous, "{text}");
        assert!(
            text.parse::<Break>().unwrap_err().contains("afternoon"),
            "{text}"
        );
        assert!(
            text.parse::<Rota>().unwrap_err().contains("afternoon"),
            "{text}"
        );
    }
    for text in [
        "11:00-01:00",
        "8:00-8:00",
        "5:00-13:00",
        "22:00-6:00",
        "6:00-11:00",
        "9-5pm",
        "9:00-5:00 next day",
    ] {
        assert!(!text.parse::<ShiftHours>().unwrap().is_ambiguous, "{text}");
    }
}

#[test]
fn breaks_and_rotas_are_read() {
    let read = |text: &str| {
        text.parse::<Break>()
            .map(|it| (it.time, it.is_paid))
            .unwrap()
    };
    assert_eq!(read("12:00-13:00"), (BreakTime::Fixed(720..780), false));
    assert_eq!(
        read("15 min paid"),
        (
            BreakTime::Floating {
                minutes: 15,
                after: 0
            },
            true
        )
    );
    assert_eq!(
        read("0.5h unpaid after 6 hours"),
        (
            BreakTime::Floating {
                minutes: 30,
                after: 360
            },
            false
        )
    );

    let days = |text: &str| text.parse::<Rota>().unwrap().days;
    for text in [
        "2 on, 1 off",
        "2on1off",
        "2-on-1-off",
        "on on off",
        "2 days on / 1 day off",
    ] {
        assert_eq!(
            days(text),
            [RotaDay::On, RotaDay::On, RotaDay::Off],
            "{text}"
        );
    }
    let split = RotaDay::Hours(vec![480..720, 840..1080]);
    assert_eq!(
        days("2x 8:00-12:00 + 14:00-18:00, off"),
        [split.clone(), split, RotaDay::Off]
    );
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    #[test]
    fn any_text_is_refused_or_gives_time_that_passes(text in "((mon|sat|on|off|pm|x|after|次日|[0-9]{1,4}|[-:,+. ]|é)){0,12}") {
        let _ = (text.parse::<Break>(), text.parse::<Rota>());
        for part in text.parse().map(|it| ShiftHours::on(&[it], 0)).unwrap_or_default() {
            prop_assert!(0 <= part.start && part.start < part.end && part.end <= 4 * DAY);
        }
    }
}
