//! Tests of the whole recognizer, with vectors where exact scores matter and photos otherwise.

use std::path::Path;
use std::time::Instant;

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::*;
use menshen_runtime::timings::Timings;
use proxy_config::Recognition;

use super::*;
use crate::testing::{WIDTH, face, groups, key, like};

struct Fixture {
    recognizer: Recognizer,
    snapshot: Snapshot,
    zone: Zone,
    now: Instant,
}

fn shared(path: &str) -> std::path::PathBuf {
    Path::new(env!("MENSHEN_TEST_DATA")).join(path)
}

fn photo(person: &str, number: u8) -> Bytes {
    let path = shared(&format!("faces/staff/{person}/{number}.jpg"));
    std::fs::read(path).unwrap().into()
}

impl Fixture {
    fn new() -> Self {
        Self {
            recognizer: Recognizer::load(&shared("models"), &Recognition::default()).unwrap(),
            snapshot: Snapshot::default(),
            zone: Zone {
                liveness: Liveness::Off,
                ..Zone::new(ZoneId::default())
            },
            now: Instant::now(),
        }
    }

    fn template(&self, vector: Vec<f32>) -> Template {
        Template {
            model: self.recognizer.model().clone(),
            vector: vector.into(),
        }
    }

    fn change(&mut self, change: Change) {
        self.snapshot.apply(Changes {
            list: vec![change],
            through: ChangeNumber::default(),
        });
    }

    fn enrol(&mut self, person: usize, vector: Vec<f32>, campus: &str, own: &[&str]) {
        self.change(Change::Person {
            is_barred: false,
            key: key(person),
            templates: vec![self.template(vector)],
            campuses: [campus.parse().unwrap()].into(),
            groups: groups(own),
        });
    }

    fn job(&self, input: Input, claim: Option<usize>) -> Job {
        let (id, token) = ("lobby".parse().unwrap(), Digest::of([]));
        Job {
            input,
            claim: claim.map(key),
            gate: Gate::new(GateKey([1; 16]), id, token, Timestamp::UNIX_EPOCH),
            settings: Settings::new(&self.zone, Purpose::Access, None),
            late: false,
            timings: Timings::start(),
        }
    }

    fn examine(&self, job: Job) -> JobResult {
        let mut answers = Vec::new();
        let done = |(), result| answers.push(result);
        (self.recognizer).recognize_batch([(job, ())], &self.snapshot, self.now, done);
        assert_eq!(answers.len(), 1);
        answers.remove(0)
    }

    fn show(&self, vector: Vec<f32>, claim: Option<usize>) -> MatchResult {
        let job = self.job(Input::Vector(self.template(vector).into()), claim);
        self.examine(job).finding.unwrap()
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn the_whole_campus_is_searched_whatever_groups_the_zone_admits() {
    let mut fixture = Fixture::new();
    fixture.zone.groups = groups(&["lab", "guards"]);
    fixture.enrol(0, face(0), "default", &["lab"]);
    fixture.enrol(1, like(0, 0.5), "default", &["sales"]);
    fixture.enrol(2, face(2), "north", &["lab"]);
    let outcome = |vector| {
        let finding = fixture.show(vector, None);
        (finding.reason, finding.person)
    };

    assert_eq!(outcome(face(0)), (Reason::Matched, Some(key(0))));
    assert_eq!(outcome(like(0, 0.5)), (Reason::Matched, Some(key(1))));
    assert_eq!(outcome(face(2)), (Reason::Unknown, None));
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn no_lead_tells_twins_apart_but_a_claim_does() {
    let mut fixture = Fixture::new();
    fixture.enrol(0, face(0), "default", &[]);
    fixture.enrol(1, like(0, 0.7), "default", &[]);

    for vector in [face(0), like(0, 0.7)] {
        assert_eq!(fixture.show(vector, None).reason, Reason::NearTie);
    }
    assert_eq!(fixture.show(face(0), Some(1)).person, Some(key(1)));
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn neither_the_cache_nor_the_hot_set_outlives_a_change() {
    let mut fixture = Fixture::new();
    fixture.enrol(0, face(0), "default", &[]);
    let summary = |fixture: &Fixture, cosine| {
        let finding = fixture.show(like(0, cosine), None);
        (finding.reason, finding.search.unwrap(), finding.cached)
    };
    assert_eq!(
        summary(&fixture, 0.9),
        (Reason::Matched, Search::Campus, false)
    );
    assert_eq!(
        summary(&fixture, 0.9),
        (Reason::Matched, Search::Campus, true)
    );
    fixture.recognizer.maintain(&fixture.snapshot, fixture.now);
    assert_eq!(
        summary(&fixture, 0.8),
        (Reason::Matched, Search::HotSet, false)
    );
    assert_eq!(
        summary(&fixture, 0.5),
        (Reason::Matched, Search::Campus, false)
    );

    assert_eq!(
        summary(&fixture, 0.8),
        (Reason::Matched, Search::HotSet, true)
    );
    fixture.enrol(1, face(0), "default", &[]);
    assert_eq!(
        summary(&fixture, 0.9),
        (Reason::NearTie, Search::Campus, true)
    );
    assert_eq!(
        summary(&fixture, 0.8),
        (Reason::NearTie, Search::Campus, true)
    );
    fixture.change(Change::PersonErased(key(1)));
    fixture.recognizer.maintain(&fixture.snapshot, fixture.now);
    assert_eq!(summary(&fixture, 0.8).1, Search::HotSet);

    fixture.change(Change::PersonErased(key(0)));
    assert_eq!(
        summary(&fixture, 0.8),
        (Reason::Unknown, Search::Campus, false)
    );
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_claim_is_one_comparison_and_the_cross_check_finds_whose_face_it_was() {
    let mut fixture = Fixture::new();
    fixture.enrol(0, face(0), "default", &[]);
    fixture.enrol(1, like(0, 0.47), "default", &[]);
    let claim = |vector, person| {
        let result = fixture
            .examine(fixture.job(Input::Vector(fixture.template(vector).into()), Some(person)));
        let (probe, zone) = (result.probe.unwrap(), &fixture.zone);
        let other = (fixture.recognizer).cross_check(&probe, key(person), zone, &fixture.snapshot);
        (result.finding.unwrap().person, other.map(|o| o.person))
    };

    assert_eq!(claim(face(0), 0), (Some(key(0)), None));
    assert_eq!(claim(like(0, 0.47), 0), (Some(key(0)), Some(key(1))));
    assert_eq!(claim(face(0), 7), (None, Some(key(0))));
    assert_eq!(claim(face(5), 0), (None, None));
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_stranger_who_keeps_trying_meets_a_rising_threshold() {
    let mut fixture = Fixture::new();
    fixture.enrol(0, face(0), "default", &[]);
    fixture.zone.false_accept_target = 0.000_01.try_into().unwrap();

    let tries = [0.48, 0.51, 0.53].map(|cosine| fixture.show(like(0, cosine), None).reason);
    assert_eq!(tries, [Reason::Unknown; 3]);

    fixture.now += std::time::Duration::from_secs(10);
    assert_eq!(fixture.show(like(0, 0.51), None).reason, Reason::Matched);
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_vector_that_cannot_be_compared_is_refused_with_its_cause() {
    let fixture = Fixture::new();
    let foreign = Template {
        model: Fingerprint("other".into()),
        ..fixture.template(face(0))
    };
    for (template, cause) in [
        (foreign, "another model"),
        (fixture.template(vec![1.0; 3]), "has 3 numbers"),
        (fixture.template(vec![0.0; WIDTH]), "all zeros"),
        (fixture.template(vec![f32::NAN; WIDTH]), "not finite"),
    ] {
        let result = fixture.examine(fixture.job(Input::Vector(template.into()), None));
        assert!(result.finding.unwrap_err().to_string().contains(cause));
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_batch_that_shares_a_scan_gets_the_answers_that_each_would_alone() {
    let mut fixture = Fixture::new();
    fixture.recognizer.has_cache = false;
    let mut rng = fastrand::Rng::with_seed(1);
    let limit = Recognition::default().enrolment_image;
    for (person, id) in ["00002", "00005"].into_iter().enumerate() {
        let portrait = fixture
            .recognizer
            .prepare_enrolment(&photo(id, 1), limit)
            .unwrap();
        fixture.enrol(
            person,
            portrait.templates[0].vector.to_vec(),
            "default",
            &[],
        );
    }
    for person in 2..pipeline::SHARED_SCAN_MIN_PEOPLE {
        let vector = (0..WIDTH).map(|_| rng.f32() - 0.5).collect();
        fixture.enrol(person, vector, "default", &[]);
    }
    fixture.zone.false_accept_target = 0.001.try_into().unwrap();
    let inputs = [
        photo("00005", 2),
        "no image".into(),
        photo("00002", 1),
        photo("00003", 1),
    ];
    let job = |at: usize| fixture.job(Input::Frames(vec![inputs[at].clone()]), None);
    let alone = [1, 0, 2, 3].map(|at| (at, fixture.examine(job(at)).finding.ok()));

    let mut together = Vec::new();
    let done = |at, result: JobResult| together.push((at, result.finding.ok()));
    (fixture.recognizer).recognize_batch(
        (0..4).map(|at| (job(at), at)),
        &fixture.snapshot,
        fixture.now,
        done,
    );

    assert_eq!(together, alone);
    let found = |at: usize| together[at].1.as_ref().unwrap();
    assert_eq!(
        found(1).heavy_pass,
        Some(HeavyPass::Mirror),
        "{:?}",
        found(1)
    );
    assert_eq!((found(2).person, found(2).heavy_pass), (Some(key(0)), None));
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_gate_never_makes_a_crop_whose_subject_is_someone_else() {
    let scorer = FrameScorer::load(&shared("models"), &Recognition::default()).unwrap();
    let limit = Recognition::default().gate_image;
    let look = |image: &Image, region| scorer.score(image, region, &mut Timings::start()).unwrap();
    let pair = |gap: usize| {
        let [a, b] =
            ["00002", "00003"].map(|id| frames::decode(&photo(id, 1), limit, None).unwrap());
        let rows = a.rgb().chunks(750).zip(b.rgb().chunks(750));
        let rgb = rows.flat_map(|(a, b)| [&a[150..600], &vec![0; 3 * gap], &b[150..600]].concat());
        Image::from_rgb(300 + gap as u32, 250, rgb.collect()).unwrap()
    };
    let left = Some(Region {
        x: 0.0,
        y: 0.0,
        width: 0.4,
        height: 1.0,
    });

    let apart = look(&pair(200), left).unwrap();
    assert_eq!(apart.flaw, None);
    let within = look(&pair(200).crop(apart.crop), None).unwrap();
    assert!((within.bounds.x + apart.crop.x - apart.bounds.x).abs() < 5.0);
    assert_eq!(
        look(&pair(200), None).unwrap().flaw,
        Some(Reason::SeveralFaces)
    );

    let close = look(&pair(0), left).unwrap();
    let within = look(&pair(0).crop(close.crop), None).unwrap();
    assert_eq!(close.flaw, within.flaw);
}
