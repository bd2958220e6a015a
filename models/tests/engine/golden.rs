//! The pipeline against the outputs of the Python reference, which runs on ONNX Runtime.

use std::fs;

use models::internals::{self, Kernels};
use models::{
    Alignment, Channels, Device, EmbedderModel, EmbedderSpec, Engine, Face, Image, LivenessNet,
    ModelSet,
};
use serde_json::Value;

use crate::support::*;

const SFACE: &str = "d6c0b30211919effcf23ccb3453c56ae";
const INTEL: &str = "ede2be672fc12e1581f59483548e8f09";
/// The first numbers of one embedding, from ONNX Runtime with the weights made floats.
const SFACE_START: [f32; 8] = [
    0.0708, -0.1681, 0.0538, -0.1569, 0.2083, -0.0901, -0.0421, -0.1925,
];

struct Case {
    name: String,
    image: Image,
    faces: Vec<Value>,
}

fn cases() -> Vec<Case> {
    let case = |number| {
        let name = format!("case{number:02}");
        let json = fs::read(test_data(&format!("golden/{name}.json"))).unwrap();
        let json: Value = serde_json::from_slice(&json).unwrap();
        Case {
            image: photo(format!("golden/{name}.png")),
            faces: json["faces"].as_array().unwrap().clone(),
            name,
        }
    };
    (1..=10).map(case).collect()
}

fn numbers(json: &Value) -> Vec<f32> {
    match json {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        number => vec![number.as_f64().unwrap() as f32],
    }
}

fn probability(liveness: models::Liveness) -> f32 {
    (1.0 + (-liveness.log_odds).exp()).recip()
}

/// The reference has no outputs of SFace.
fn intel_models() -> ModelSet {
    ModelSet {
        embedder: EmbedderModel::Intel,
        ..f32_models()
    }
}

/// Runs every stage on what the stage before it found, as the product does.
fn check(engine: &Engine, embedder: &str, cases: &[Case]) {
    for Case { name, image, faces } in cases {
        let found = engine.detect(image, 640).unwrap();
        assert_eq!(found.len(), faces.len(), "{name}");
        for (face, expected) in found.iter().zip(faces) {
            let Face { bounds: b, .. } = face;
            let bounds = [b.x, b.y, b.width, b.height];
            // The reference makes the box a square first.
            let ([x, y], side) = (b.centre(), b.side());
            let square = Face {
                bounds: models::Rect {
                    x: x - side / 2.0,
                    y: y - side / 2.0,
                    width: side,
                    height: side,
                },
                ..*face
            };
            let live = |net| probability(engine.liveness(image, &square, net).unwrap());
            let live = (live(LivenessNet::Near) + live(LivenessNet::Wide)) / 2.0;
            let embedding = engine.embed(image, face).unwrap();

            let bounds = distance(&bounds, &numbers(&expected["box_xywh"]));
            let landmarks = distance(
                face.landmarks.as_flattened(),
                &numbers(&expected["landmarks"]),
            );
            let live = (live - numbers(&expected["liveness_softmax"])[1]).abs();
            let cosine = dot(&embedding, &numbers(&expected["embedding"][embedder]));
            let errors = format!(
                "{name} on {}: box {bounds} px, landmarks {landmarks} px, liveness {live}, cosine {cosine}",
                engine.kernels()
            );
            assert!(bounds <= 1.0 && landmarks <= 1.0, "{errors}");
            assert!(live <= 0.02 && cosine >= 0.999, "{errors}");
            assert!((dot(&embedding, &embedding) - 1.0).abs() < 1e-5);
        }
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn the_default_models_match_the_reference() {
    check(&Engine::load(&intel_models()).unwrap(), "intel", &cases());
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn every_other_instruction_set_matches_the_reference() {
    for kernels in Kernels::available().into_iter().skip(1) {
        let engine = internals::load(&intel_models(), kernels).unwrap();
        check(&engine, "intel", &cases()[..1]);
    }
}

/// Each case has a thread, so their pictures meet in batches.
#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn the_gpu_matches_the_reference_or_is_refused_by_a_build_without_it() {
    let engine = Engine::load(&ModelSet {
        device: Device::Gpu,
        ..intel_models()
    });
    if !cfg!(feature = "wgpu") {
        return assert!(engine.unwrap_err().to_string().contains("--features wgpu"));
    }
    let (engine, cases) = (engine.unwrap(), cases());
    assert_eq!(engine.kernels(), "wgpu");
    assert_eq!(engine.fingerprint(), INTEL);
    std::thread::scope(|scope| {
        for case in cases.chunks(1) {
            scope.spawn(|| check(&engine, "intel", case));
        }
    });
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn onnx_models_of_ones_own_match_the_reference() {
    let intel = EmbedderSpec {
        file: test_data("models/onnx/intel_reid_0095.onnx"),
        alignment: Alignment::Intel,
        channels: Channels::Bgr,
        mean: 0.0,
        std: 1.0,
    };
    let mobilefacenet = arcface(test_data("models/onnx/mobilefacenet_192.onnx"));
    for (name, embedder, len) in [("intel", intel, 256), ("mobilefacenet", mobilefacenet, 192)] {
        let engine = Engine::load(&ModelSet {
            detector: Some(test_data("models/onnx/yunet_s_dynamic.onnx")),
            embedder: EmbedderModel::Custom(embedder),
            ..default_models()
        })
        .unwrap();
        assert_eq!(engine.embedding_len(), len);
        assert_ne!(engine.fingerprint(), ENGINE.fingerprint());
        check(&engine, name, &cases());
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn the_liveness_weights_give_the_same_nets_as_their_onnx_conversions() {
    // At 80 pixels with a face that fills it, the nets see the picture as it is.
    let image = photo("golden/case08.png").shrink_to(107);
    let bounds = models::Rect {
        x: 0.0,
        y: 0.0,
        width: 80.0,
        height: 80.0,
    };
    let image = image.crop(bounds);
    let face = Face {
        score: 1.0,
        bounds,
        landmarks: [[40.0; 2]; 5],
    };
    for (net, file) in [
        (LivenessNet::Near, "models/onnx/minifasnet_v2_2.7.onnx"),
        (LivenessNet::Wide, "models/onnx/minifasnet_v1se_4.0.onnx"),
    ] {
        let onnx = internals::Network::open(&test_data(file), [80; 2], Kernels::fastest()).unwrap();
        let logits = &onnx.run(&image, [80; 2]).unwrap()[0].values;
        let expected = logits[1].exp() / logits.iter().map(|n| n.exp()).sum::<f32>();

        let found = probability(ENGINE.liveness(&image, &face, net).unwrap());

        assert!(
            (found / expected - 1.0).abs() < 1e-3,
            "{found} and {expected}"
        );
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn the_default_fingerprints_never_change() {
    let intel = ENGINE.load_embedder(&EmbedderModel::Intel).unwrap();
    assert_eq!((ENGINE.fingerprint(), intel.fingerprint()), (SFACE, INTEL));
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn sface_gives_what_onnx_runtime_does() {
    let image = photo("golden/case08.crop.mobilefacenet.png");
    // ArcFace's template, so that the crop is taken as it is.
    let landmarks = [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ];
    let face = Face {
        landmarks,
        ..largest_face(&image).unwrap()
    };

    let found = F32_ENGINE.embed(&image, &face).unwrap();

    assert!(
        distance(&found[..8], &SFACE_START) < 1e-3,
        "{:?}",
        &found[..8]
    );
}
