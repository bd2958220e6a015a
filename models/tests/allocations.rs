//! Counts what a frame allocates. It is a program of its own, because it replaces the allocator.

use std::fs;
use std::path::Path;

use models::{Appearance, Engine, Image, ImageLimits, LivenessNet, ModelSet, Precision};

const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 8 << 20,
    max_pixels: 25_000_000,
};

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn after_the_first_frame_nothing_large_is_allocated() {
    let test_data = Path::new(env!("MENSHEN_TEST_DATA"));
    // 640×480, and it needs a quarter turn. Its pixels alone take 900 KiB.
    let jpeg = fs::read(test_data.join("faces/liveness/real/image_T1.jpg")).unwrap();
    for precision in [Precision::Int8, Precision::F32] {
        let models = ModelSet {
            precision,
            ..ModelSet::in_dir(test_data.join("models"))
        };
        let engine = Engine::load(&models).unwrap();
        let frame = || {
            let image = Image::decode(&jpeg, LIMITS).unwrap();
            let face = engine.find_faces(&image).unwrap()[0];
            Appearance::from_face(&image, &face).unwrap();
            for net in [LivenessNet::Near, LivenessNet::Wide] {
                engine.liveness(&image, &face, net).unwrap();
            }
            engine.embed(&image, &face).unwrap();
        };
        frame();

        let counted = allocation_counter::measure(frame);

        assert!(counted.bytes_max < 200 << 10, "{counted:?}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn loading_keeps_no_spare_copies_of_the_weights() {
    let models = ModelSet::in_dir(Path::new(env!("MENSHEN_TEST_DATA")).join("models"));

    let counted = allocation_counter::measure(|| drop(Engine::load(&models).unwrap()));

    // SFace's are 37 MiB as floats.
    assert!(counted.bytes_max < 90 << 20, "{counted:?}");
}
