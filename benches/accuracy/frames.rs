//! How poor frames, crops and each setting affect decisions and engine time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use benches::LIMITS;
use bytes::Bytes;
use menshen_access::Liveness::{Balanced, Off, Strict};
use menshen_access::SecondLook::{Always, Doubtful};
use menshen_access::{Liveness, Purpose, Reason, Zone};
use menshen_recognition::*;
use menshen_runtime::timings::Timings;
use proxy_config::{Peak, Recognition};

use crate::matching::burst;
use crate::site::*;
use crate::variants::Variant::{Backlit, Blurred, Exposed, Masked, Moved};
use crate::variants::scene;
use crate::{Bench, load};

pub fn quality(bench: &Bench) -> Result<()> {
    let lenient = load(&Recognition {
        min_quality: 0.0,
        ..Recognition::default()
    })?;
    let [usual, lenient] =
        [&bench.usual, &lenient].map(|r| Door::new(r, &bench.three_photos, Doubtful));
    let blurs = [Moved(0.0), Blurred(3), Blurred(5), Blurred(7)];
    let lights = [Exposed(0.12), Exposed(0.05), Exposed(1.8), Exposed(3.5)];
    for variant in [
        blurs,
        lights,
        [Backlit(0.3), Backlit(0.15), Backlit(0.05), Masked],
    ]
    .concat()
    {
        let found = each(&bench.photos.staff, |at, own| {
            let frame = variant.of(&bench.scout, &own[3], at);
            let found = usual.show(&frame);
            let refused = found.quality.is_some_and(|quality| quality.0 < 0.25);
            let lost = refused && admits(&lenient.show(&frame));
            (found, refused, lost)
        });
        let (right, wrong) = right_and_wrong(found.iter().map(|(found, ..)| found));
        let mut reasons = std::collections::BTreeMap::new();
        for (found, ..) in found.iter().filter(|(found, ..)| !admits(found)) {
            *reasons.entry(found.reason.as_str()).or_insert(0) += 1;
        }
        println!(
            "{:<14} staff {right}, wrong {wrong}; refused for quality {}, of which {} would have \
             passed; {reasons:?}",
            format!("{variant:?}"),
            count(&found, |(_, refused, _)| *refused),
            count(&found, |(.., lost)| *lost),
        );
        ensure!(wrong == 0, "someone was admitted as someone else");
    }
    let door = Door::new(&bench.usual, &bench.with_crowd, Doubtful);
    for variant in [Backlit(0.3), Backlit(0.15), Masked] {
        let show = |at, photo: &Bytes| door.show(&variant.of(&bench.scout, photo, at));
        let staff = right_and_wrong(&each(&bench.photos.staff, |at, own| show(at, &own[3])));
        let strangers = count(&each(&bench.photos.strangers, show), admits);
        println!(
            "{variant:?}, with the crowd: staff (right, wrong) {staff:?}, strangers {strangers}"
        );
    }
    Ok(())
}

pub fn settings(bench: &Bench) -> Result<()> {
    let uncached = load(&Recognition {
        repeat_cache: Duration::ZERO,
        ..Recognition::default()
    })?;
    let door = |liveness, look, floor: Option<Liveness>| {
        let zone = Zone {
            peak_liveness: floor,
            ..zone(liveness, look)
        };
        Door {
            settings: Settings::new(
                &zone,
                Purpose::Access,
                floor.map(|_| Peak::default()).as_ref(),
            ),
            ..Door::new(&uncached, &bench.three_photos, look)
        }
    };
    for tier in [Off, Balanced, Strict] {
        for (photos, snapshot) in [
            ("one photo", &bench.one_photo),
            ("three", &bench.three_photos),
        ] {
            let door = Door {
                snapshot,
                ..door(tier, Doubtful, None)
            };
            let found = each(&bench.photos.staff, |_, own| door.show(&own[3]));
            let [spoof, more, tight] = [Reason::Spoof, Reason::MoreFrames, Reason::FrameTooTight]
                .map(|r| count(&found, |f| f.reason == r));
            let approached = each(&bench.photos.staff, |at, own| {
                door.approach(burst(bench, &own[3], at))
            });
            println!(
                "{tier}, {photos}: staff {:?}, spoof {spoof}, more_frames {more}, frame_too_tight {tight}; in four tries {:?}",
                right_and_wrong(&found),
                right_and_wrong(&approached),
            );
        }
    }
    crops(bench, &door(Strict, Doubtful, None))?;

    let doors = [
        ("strict, always a second look", door(Strict, Always, None)),
        (
            "  at the peak, floor strict",
            door(Strict, Always, Some(Strict)),
        ),
        (
            "  at the peak, floor balanced",
            door(Strict, Always, Some(Balanced)),
        ),
        ("  at the peak, floor off", door(Strict, Always, Some(Off))),
        ("strict", door(Strict, Doubtful, None)),
        ("balanced", door(Balanced, Doubtful, None)),
    ];
    // Interleaved on one thread, so that changes in machine speed affect all settings equally.
    let mut runs = doors.each_ref().map(|_| (Vec::new(), Vec::new()));
    for frame in each(&bench.photos.staff, |_, own| {
        scene(&own[3], [640, 480], 1.9)
    }) {
        for ((_, door), (found, times)) in doors.iter().zip(&mut runs) {
            let began = Instant::now();
            found.push(door.show(&frame));
            times.push(began.elapsed().as_secs_f64() * 1e3);
        }
    }
    let strictest: f64 = runs[0].1.iter().sum();
    for ((name, _), (found, mut times)) in doors.iter().zip(runs) {
        times.sort_by(f64::total_cmp);
        let total: f64 = times.iter().sum();
        println!(
            "{name:<30} mean {:.1} ms, P99 {:.1}, saves {:.0}%, staff {:?}",
            total / times.len() as f64,
            times[times.len() * 99 / 100],
            100.0 * (1.0 - total / strictest),
            right_and_wrong(&found),
        );
    }
    Ok(())
}

/// Compares decisions on a gate's crop and on its frame. The control is the frame re-encoded.
fn crops(bench: &Bench, door: &Door<'_>) -> Result<()> {
    let compared = each(&bench.photos.staff, |_, own| -> Result<_> {
        // The photo fills the height: a grey border on all sides would always be judged a `spoof`.
        let frame = scene(&own[3], [1280, 720], 2.9);
        let image = Image::decode(&frame, LIMITS)?;
        let seen = bench.scout.score(&image, None, &mut Timings::start())?;
        let seen = seen.context("no face")?;
        let crop = image
            .crop(seen.crop)
            .shrink_to(seen.crop_side)
            .encode_jpeg(85)?;
        let again = image.shrink_to(1279).encode_jpeg(85)?;
        let inputs = [
            Input::Frames(vec![frame]),
            Input::Crops(vec![crop.into()]),
            Input::Frames(vec![again.into()]),
        ];
        Ok(inputs.map(|input| door.approach([input]).reason))
    });
    let compared = compared.into_iter().collect::<Result<Vec<_>>>()?;
    for (at, name) in ["the frame", "its crop", "the frame, saved again"]
        .into_iter()
        .enumerate()
    {
        let same = count(&compared, |reasons| reasons[at] == reasons[0]);
        let admitted = count(&compared, |reasons| reasons[at] == Reason::Matched);
        println!("{name}: admitted {admitted}, the frame's verdict {same}");
    }
    Ok(())
}
