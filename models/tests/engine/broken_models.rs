//! Model files that must be refused, by name and with the cause, and never with a panic.

use std::fs;

use models::manifest::DEFAULT_FILES;
use models::{EmbedderSpec, Engine, Image, ModelError, ModelSet, internals};

use crate::generated::{FRONTAL, small_embedder};
use crate::onnx_file::Attribute::Ints;
use crate::onnx_file::{Onnx, saved};
use crate::support::*;

fn embed(bytes: &[u8]) -> Result<Vec<f32>, ModelError> {
    let spec = |file: &tempfile::NamedTempFile| arcface(file.path());
    internals::embed(&spec(&saved(bytes)), &noise(112, 112), &FRONTAL).map(|(vector, _)| vector)
}

/// Checks the complaint about an embedder whose last step is what `build` makes of a vector of 48.
#[track_caller]
fn refused(cause: &str, build: impl FnOnce(&mut Onnx, &str) -> String) {
    let mut m = Onnx::new([1, 3, 16, 16]);
    let pool = [("kernel_shape", Ints(&[4, 4])), ("strides", Ints(&[4, 4]))];
    let x = m.op("MaxPool", &["x"], &pool);
    let x = m.op("Flatten", &[&x], &[]);
    let y = build(&mut m, &x);
    m.output("y", &y);

    let error = embed(&m.bytes()).unwrap_err().to_string();

    assert!(error.contains("-own.onnx"), "{error}");
    assert!(error.contains(cause), "{error}");
}

fn times(shape: &'static [i64], factor: f32) -> impl FnOnce(&mut Onnx, &str) -> String {
    move |m, x| {
        let weights = m.floats(shape, &vec![factor; shape.iter().product::<i64>() as usize]);
        m.op("MatMul", &[x, &weights], &[])
    }
}

#[test]
fn an_unknown_op_is_named() {
    refused("uses the op LSTM, which is not supported", |m, x| {
        m.op("LSTM", &[x], &[])
    });
}

#[test]
fn a_graph_that_does_not_hold_together_is_refused() {
    refused("nothing makes its input \"lost\"", |m, _| {
        m.op("Relu", &["lost"], &[])
    });
    refused("does not take inputs of shape", times(&[47, 32], 1.0));
    refused("not all finite", times(&[48, 32], f32::NAN));
    refused("must hold 1 to", |m, x| {
        let shape = m.ints(&[1 << 20, 1 << 20, 48]);
        m.op("Expand", &[x, &shape], &[])
    });
    refused("opset is 6", |m, x| {
        m.opset = 6;
        x.into()
    });
}

#[test]
fn a_model_that_would_match_everyone_is_refused() {
    refused("is not a vector of", times(&[48, 2], 1.0));
    refused("zero or not finite", times(&[48, 32], 0.0));
    refused("zero or not finite", |m, x| m.op("Sqrt", &[x], &[]));
    refused("the same embedding", |m, _| m.random(&[1, 32]));
    refused("the same embedding", |m, x| {
        let offset = m.floats(&[], &[1000.0]);
        m.op("Add", &[x, &offset], &[])
    });
}

#[test]
fn an_output_of_zero_is_no_embedding() {
    let file = small_embedder(Onnx::new([1, 3, 32, 32]), "x").save();
    let spec = EmbedderSpec {
        mean: 0.0,
        ..arcface(file.path())
    };
    let black = Image::from_rgb(112, 112, vec![0; 112 * 112 * 3]).unwrap();

    assert!(internals::embed(&spec, &noise(112, 112), &FRONTAL).is_ok());
    let result = internals::embed(&spec, &black, &FRONTAL);
    assert!(matches!(result, Err(ModelError::InferenceFailed { .. })));
}

#[test]
fn an_embedder_is_not_a_detector() {
    let mut m = Onnx::new([1, 3, 0, 0]);
    m.output("embedding", "x");

    let error = internals::find_faces(m.save().path(), &noise(8, 8)).unwrap_err();

    assert!(error.to_string().contains("no output cls_8"), "{error}");
}

#[test]
fn a_damaged_model_runs_or_is_refused_without_a_panic() {
    let whole = small_embedder(Onnx::new([1, 3, 32, 32]), "x").bytes();
    let mut rng = fastrand::Rng::with_seed(5);
    let mut refusals = 0;
    for _ in 0..1500 {
        // The middle of the file is only weights.
        let (mut bytes, offset) = (whole.clone(), rng.usize(..600));
        let at = if rng.u8(..4) == 0 {
            offset / 8
        } else {
            whole.len() - 1 - offset
        };
        bytes[at] = if rng.bool() { rng.u8(..8) } else { rng.u8(..) };
        match embed(&bytes) {
            Ok(vector) => assert!((dot(&vector, &vector) - 1.0).abs() < 1e-5),
            Err(error) => {
                assert!(
                    !error.to_string().contains("internal error"),
                    "byte {at}: {error}"
                );
                refusals += 1;
            }
        }
    }
    assert!((500..1500).contains(&refusals), "{refusals}");
    assert!(embed(&whole[..whole.len() / 2]).is_err());
    assert!(embed(b"").is_err());
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn each_default_file_is_refused_by_name_if_one_bit_is_wrong() {
    let dir = tempfile::tempdir().unwrap();
    for broken in DEFAULT_FILES {
        for file in DEFAULT_FILES {
            let mut bytes = fs::read(test_data("models").join(file.name)).unwrap();
            bytes[100_000] ^= u8::from(file == broken);
            fs::write(dir.path().join(file.name), bytes).unwrap();
        }

        let error = Engine::load(&ModelSet::in_dir(dir.path()))
            .and_then(|engine| {
                engine
                    .load_embedder(&models::EmbedderModel::Intel)
                    .map(drop)
            })
            .unwrap_err();

        assert!(
            error
                .to_string()
                .contains(&format!("{} is corrupt", broken.name)),
            "{error}"
        );
    }
}
