//! Int8 against f32: what one enrols, the other must recognise, and no stranger may gain by it.

use std::sync::LazyLock;

use models::internals::{self, Kernels};
use models::{EmbedderModel, Engine, Image, LivenessNet, ModelSet, Precision};

use crate::support::*;

const PEOPLE: usize = 40;

/// For each person, their first two photos.
static STAFF: LazyLock<Vec<[Image; 2]>> = LazyLock::new(|| {
    let people = listing("faces/staff").into_iter().take(PEOPLE);
    (people.map(|person| ["1.jpg", "2.jpg"].map(|name| photo(person.join(name))))).collect()
});

/// The score of everyone's second photo against everyone's first, row by row.
fn scores(enrolling: &Engine, recognising: &Engine) -> Vec<f32> {
    let embed = |engine: &Engine, image: &Image| {
        let off_centre = |face: &models::Face| {
            let [x, y] = face.bounds.centre();
            (x - image.width() as f32 / 2.0).hypot(y - image.height() as f32 / 2.0)
        };
        let faces = engine.find_faces(image).unwrap().into_iter();
        let face = faces.min_by(|a, b| off_centre(a).total_cmp(&off_centre(b)));
        engine.embed(image, &face.unwrap()).unwrap()
    };
    let templates: Vec<_> = STAFF.iter().map(|own| embed(enrolling, &own[0])).collect();
    let row = |own: &[Image; 2]| {
        let probe = embed(recognising, &own[1]);
        templates.iter().map(move |template| dot(template, &probe))
    };
    STAFF.iter().flat_map(row).collect()
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn templates_of_either_precision_work_in_both() {
    let (int8, exact) = (&*ENGINE, &*F32_ENGINE);
    assert_eq!(int8.fingerprint(), exact.fingerprint());
    let expected = scores(exact, exact);

    for (enrolling, recognising) in [(exact, int8), (int8, exact), (int8, int8)] {
        let found = scores(enrolling, recognising);

        let shift = |own: bool| {
            let pairs = (0..found.len()).filter(|i| (i / PEOPLE == i % PEOPLE) == own);
            let shifts: Vec<_> = pairs.map(|i| found[i] - expected[i]).collect();
            shifts.iter().sum::<f32>() / shifts.len() as f32
        };
        let (own, strangers) = (shift(true), shift(false));
        let worst = distance(&found, &expected);
        let context = format!("own {own}, strangers {strangers}, worst {worst}");
        assert!(own > -0.01, "{context}");
        assert!(strangers < 0.002, "{context}");
        assert!(worst < 0.15, "{context}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn every_instruction_set_embeds_a_face_in_int8_nearly_as_in_f32() {
    for kernels in Kernels::available() {
        if kernels.precision() != Precision::Int8 {
            continue;
        }
        let engine = internals::load(&default_models(), kernels).unwrap();
        for [image, _] in &STAFF[..10] {
            let face = largest_face(image).unwrap();

            let [found, exact] = [&engine, &F32_ENGINE].map(|e| e.embed(image, &face).unwrap());

            let cosine = dot(&found, &exact);
            assert!(found != exact && cosine > 0.998, "{engine:?}: {cosine}");
        }
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn liveness_and_models_of_ones_own_stay_in_f32() {
    let image = photo("golden/case08.png");
    let [int8, exact] = [Precision::Int8, Precision::F32].map(|precision| {
        let engine = Engine::load(&ModelSet {
            detector: Some(test_data("models/face_detection_yunet_2023mar.onnx")),
            embedder: EmbedderModel::Custom(arcface(test_data(
                "models/onnx/mobilefacenet_192.onnx",
            ))),
            precision,
            ..default_models()
        })
        .unwrap();
        let face = engine.find_faces(&image).unwrap()[0];
        let nets = [LivenessNet::Near, LivenessNet::Wide];
        let liveness = nets.map(|net| engine.liveness(&image, &face, net).unwrap());
        (face, liveness, engine.embed(&image, &face).unwrap())
    });

    assert_eq!(int8, exact);
}
