//! Match rates for each pass, over a whole approach, and at enrolment.

use anyhow::{Result, ensure};
use bytes::Bytes;
use menshen_access::SecondLook::{Always, Doubtful, Never};
use menshen_access::{MatchResult, Reason, Search, Template, Zone, ZoneId};
use menshen_recognition::*;

use crate::Bench;
use crate::site::*;
use crate::variants::Variant;

/// Each stranger claims to be this many of the staff, in separate approaches.
const CLAIMS: usize = 5;

fn check_target(admitted: usize, approaches: usize) -> Result<()> {
    let allowed = approaches as f64 * Zone::new(ZoneId::default()).false_accept_target.get();
    ensure!(
        admitted as f64 <= allowed.ceil(),
        "the target allows {allowed:.1}"
    );
    Ok(())
}

fn highest<'a>(found: impl IntoIterator<Item = &'a MatchResult>) -> f32 {
    (found.into_iter().filter_map(|it| it.score)).fold(0.0, |most, it| it.0.max(most))
}

pub fn cascade(bench: &Bench) -> Result<()> {
    let galleries = [
        ("one photo", &bench.one_photo),
        ("three photos", &bench.three_photos),
        ("three, and the crowd", &bench.with_crowd),
    ];
    let passes = [
        ("light only", &bench.usual, Never),
        ("again if doubtful", &bench.usual, Doubtful),
        ("again always", &bench.usual, Always),
    ];
    let rows: Vec<_> = galleries
        .iter()
        .flat_map(|g| passes.map(|p| (*g, p)))
        .collect();
    let show = |photo: &Bytes| -> Vec<MatchResult> {
        let door = |&((_, gallery), (_, recognizer, look))| Door::new(recognizer, gallery, look);
        rows.iter().map(|row| door(row).show(photo)).collect()
    };
    let staff = each(&bench.photos.staff, |_, own| show(&own[3]));
    let strangers = each(&bench.photos.strangers, |_, photo| show(photo));
    let crowd = each(&bench.photos.crowd, |_, photo| show(photo));

    for (row, ((gallery, snapshot), (pass, ..))) in rows.iter().enumerate() {
        let outside = crowd
            .iter()
            .filter(|_| !std::ptr::eq(*snapshot, &bench.with_crowd));
        let others: Vec<_> = strangers
            .iter()
            .chain(outside)
            .map(|all| &all[row])
            .collect();
        let staff: Vec<_> = staff.iter().map(|all| &all[row]).collect();
        let heavy = |set: &[&MatchResult]| count(set, |found| found.heavy_pass.is_some());
        let (right, wrong) = right_and_wrong(staff.iter().copied());
        let admitted = count(others.iter().copied(), admits);
        let threshold = staff[0].threshold.map_or(0.0, |it| it.0);
        let highest = highest(others.iter().copied());
        println!(
            "{gallery:<21} {pass:<19} threshold {threshold:.3}; staff {right}, wrong {wrong}, escalated {}; \
             strangers {admitted} of {}, escalated {}, highest {highest:.3}",
            heavy(&staff),
            others.len(),
            heavy(&others),
        );
        ensure!(wrong == 0, "someone was admitted as someone else");
        check_target(admitted, others.len())?;
    }
    Ok(())
}

/// The photo, and three more frames of it.
pub fn burst(bench: &Bench, photo: &Bytes, seed: usize) -> Vec<Input> {
    let later = [-6.0, 4.0, 9.0].map(|turn| Variant::Moved(turn).of(&bench.scout, photo, seed));
    let frames = [photo.clone()].into_iter().chain(later);
    frames.map(|frame| Input::Frames(vec![frame])).collect()
}

pub fn approaches(bench: &Bench) -> Result<()> {
    let (photos, people) = (&bench.photos, bench.photos.staff.len());
    let bursts = each(&photos.staff, |at, own| burst(bench, &own[3], at));
    let outsiders = [&photos.strangers[..], &photos.crowd].concat();
    for (name, snapshot, strangers) in [
        ("three photos", &bench.three_photos, &outsiders),
        ("three, and the crowd", &bench.with_crowd, &photos.strangers),
    ] {
        let door = Door::new(&bench.usual, snapshot, Doubtful);
        let claiming = |person| Door {
            claim: Some(key(person % people)),
            ..door.clone()
        };
        let staff = each(&bursts, |_, tries| door.approach(tries.clone()));
        let own = each(&bursts, |at, tries| {
            claiming(at).approach([tries[0].clone()])
        });
        (0..people).for_each(|_| bench.usual.maintain(snapshot, *NOW));
        let back = each(&photos.staff, |at, own| {
            door.show(&Variant::Moved(2.0).of(&bench.scout, &own[3], at + people))
        });
        let hot = count(&back, |found| found.search == Some(Search::HotSet));
        let [staff, own, back] = [staff, own, back].map(|found| right_and_wrong(&found));
        println!("{name}: staff (right, wrong) in four tries {staff:?}, by one claim {own:?}");
        println!("  on coming back {back:?}, {hot} of them from the hot set");
        ensure!(
            staff.1 + own.1 + back.1 == 0,
            "someone was admitted as someone else"
        );

        let tried = each(strangers, |at, photo| {
            let tries = burst(bench, photo, at);
            let claims = (0..CLAIMS).map(|n| claiming(at * CLAIMS + n).approach(tries.clone()));
            let by_claim = count(claims, |found| admits(&found));
            (admits(&door.approach(tries)), by_claim)
        });
        let (admitted, claims) = (
            count(&tried, |(admitted, _)| *admitted),
            tried.len() * CLAIMS,
        );
        let by_claim = tried.iter().map(|(_, by_claim)| by_claim).sum();
        println!("  strangers in four tries {admitted} of {}", tried.len());
        println!("  false claims in four tries {by_claim} of {claims}");
        check_target(admitted, tried.len())?;
        check_target(by_claim, claims)?;
    }

    // Photos from different days are far more independent tries than the frames of a burst.
    let crowd = enrolled((people..).zip(bench.crowd.clone()));
    let door = Door::new(&bench.usual, &crowd, Doubtful);
    let frame = |photo: &Bytes| Input::Frames(vec![photo.clone()]);
    let tried = each(&photos.staff, |_, own| door.approach(own.iter().map(frame)));
    let admitted = count(&tried, admits);
    println!("the crowd alone: strangers with four different photos {admitted} of {people}");
    check_target(admitted, people)
}

/// Each half of the one-region list is enrolled in turn, and the other half are strangers.
pub fn region(bench: &Bench) -> Result<()> {
    let limit = proxy_config::Recognition::default().enrolment_image;
    let photos = &bench.photos.region;
    let templates = each(photos, |_, photo| {
        (bench.usual.prepare_enrolment(photo, limit)).map_or(Vec::new(), |it| it.templates)
    });
    let half = photos.len() / 2;
    for (inside, outside) in [(0..half, half..photos.len()), (half..photos.len(), 0..half)] {
        let snapshot = enrolled(inside.clone().zip(templates[inside].to_vec()));
        let door = Door::new(&bench.usual, &snapshot, Doubtful);
        let found = each(&photos[outside.clone()], |_, photo| door.show(photo));
        let tried = each(&photos[outside], |at, photo| {
            door.approach(burst(bench, photo, at))
        });
        let admitted = count(found.iter().chain(&tried), admits);
        println!(
            "{:?}: {admitted} of {} strangers admitted in four tries, the highest at {:.3}",
            bench.usual.false_accepts(&Zone::default(), &snapshot),
            found.len(),
            highest(&found),
        );
        ensure!(admitted == 0, "a stranger was admitted");
    }
    Ok(())
}

/// Migrates from what a format 1 store holds: the crops, and only Intel's templates.
pub fn migration(bench: &Bench) -> Result<()> {
    let (limit, sface) = (
        proxy_config::Recognition::default().enrolment_image,
        bench.usual.model(),
    );
    let remade = |photo: &Bytes| {
        let crop = bench.usual.prepare_enrolment(photo, limit).ok()?.crop;
        Some(
            bench
                .usual
                .templates(&crop, std::slice::from_ref(sface))
                .unwrap_or_default(),
        )
    };
    let staff = each(&bench.photos.staff, |_, own| {
        Vec::from_iter(own[..3].iter().flat_map(remade))
    });
    let crowd = each(&bench.photos.crowd, |_, photo| remade(photo));
    let crops = Vec::from_iter(staff.iter().flatten().chain(crowd.iter().flatten()));
    println!(
        "kept crops that give no template: {} of {}",
        count(&crops, |it| it.is_empty()),
        crops.len()
    );
    for photos in [1, 3] {
        let old = |at: usize| {
            Vec::from_iter(
                bench.staff[at][..photos]
                    .concat()
                    .into_iter()
                    .filter(|it| it.model != *sface),
            )
        };
        let both = |at: usize| {
            [
                old(at),
                staff[at].iter().take(photos).flatten().cloned().collect(),
            ]
            .concat()
        };
        let [before, after] = [&old as &dyn Fn(usize) -> _, &both]
            .map(|templates| enrolled((0..staff.len()).map(|at| (at, templates(at)))));
        for (name, snapshot) in [("Intel's alone", before), ("migrated", after)] {
            let door = Door::new(&bench.usual, &snapshot, Doubtful);
            let found = each(&bench.photos.staff, |_, own| door.show(&own[3]));
            let strangers = count(
                &each(&bench.photos.strangers, |_, photo| door.show(photo)),
                admits,
            );
            println!(
                "{name}, {photos} each: staff {:?}, strangers {strangers}",
                right_and_wrong(&found)
            );
            ensure!(strangers == 0, "a stranger was admitted");
        }
    }
    Ok(())
}

pub fn enrolment(bench: &Bench) -> Result<()> {
    let staff = || {
        bench
            .staff
            .iter()
            .enumerate()
            .filter(|(_, own)| !own[3].is_empty())
    };
    let crowd: Vec<_> = bench.crowd.iter().filter(|own| !own.is_empty()).collect();
    let fit = count(bench.staff.iter().flatten(), |photo| !photo.is_empty());
    println!(
        "fit to enrol: {fit} of the staff's photos, and {} of the crowd",
        crowd.len()
    );

    let judge = |new: &[Template], person, own: &[Vec<Template>]| {
        bench
            .usual
            .check_duplicates(new, key(person), &own.concat(), false, &bench.three_photos)
    };
    let tally = |name: &str, all: Vec<DuplicateCheck>| {
        let duplicate = count(&all, |found| matches!(found, DuplicateCheck::Duplicate(_)));
        let different = count(&all, |found| *found == DuplicateCheck::DifferentPerson);
        println!(
            "{name}: {duplicate} duplicate_face, {different} different_face, of {}",
            all.len()
        );
    };
    tally(
        "their own photo",
        staff()
            .map(|(at, own)| judge(&own[3], at, &own[..3]))
            .collect(),
    );
    tally(
        "under a new id",
        staff()
            .map(|(_, own)| judge(&own[3], usize::MAX, &[]))
            .collect(),
    );
    tally(
        "a stranger's",
        staff()
            .map(|(at, own)| judge(crowd[at], at, &own[..3]))
            .collect(),
    );

    // Ten twins at a time, since a campus full of twins would raise its threshold above them all.
    let everyone = Vec::from_iter(0..bench.staff.len());
    let found = each(&Vec::from_iter(everyone.chunks(10)), |_, twins| {
        let first = bench.staff.iter().map(|own| own[0].clone());
        let second = twins.iter().map(|at| bench.staff[*at][1].clone());
        let snapshot = enrolled(first.chain(second).enumerate());
        let door = Door::new(&bench.usual, &snapshot, Doubtful);
        Vec::from_iter(
            twins
                .iter()
                .map(|at| door.show(&bench.photos.staff[*at][3])),
        )
    });
    let found = Vec::from_iter(found.into_iter().flatten());
    let ties = count(&found, |found| found.reason == Reason::NearTie);
    println!(
        "each face under two ids: {ties} near_tie, {} admitted",
        count(&found, admits)
    );

    for (embedder, name) in ["first", "second"].into_iter().enumerate() {
        let mut scores = Vec::new();
        for own in &bench.staff {
            let photos: Vec<_> = own[..3]
                .iter()
                .filter_map(|both| both.get(embedder))
                .collect();
            let sum = |at: usize| photos.iter().map(|photo| photo.vector[at]).sum::<f32>();
            let centre: Vec<f32> = (0..crowd[0][embedder].vector.len()).map(sum).collect();
            let dot = |other: &[f32]| centre.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
            let length = dot(&centre).sqrt();
            scores.extend(
                crowd
                    .iter()
                    .map(|other| dot(&other[embedder].vector) / length),
            );
        }
        scores.sort_by(|a, b| b.total_cmp(a));
        println!(
            "the {name} embedder's stranger_score: {:.3}",
            scores[scores.len() / 10_000]
        );
    }
    Ok(())
}
