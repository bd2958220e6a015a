//! The default model files, with their download URLs and hashes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::ModelError;

/// One file of the default set, pinned by hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelFile {
    pub name: &'static str,
    pub purpose: &'static str,
    pub licence: &'static str,
    /// The upstream download URL.
    pub url: &'static str,
    /// In lower-case hex.
    pub sha256: &'static str,
    pub bytes: u64,
}

pub const DEFAULT_FILES: [ModelFile; 6] = [
    DETECTOR,
    SFACE,
    INTEL_LAYERS,
    INTEL_WEIGHTS,
    LIVENESS_NEAR,
    LIVENESS_WIDE,
];

pub(crate) const DETECTOR: ModelFile = ModelFile {
    name: "face_detection_yunet_2023mar.onnx",
    purpose: "detector",
    licence: "MIT",
    url: "https://huggingface.co/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx",
    sha256: "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    bytes: 232_589,
};

pub const SFACE: ModelFile = ModelFile {
    name: "face_recognition_sface_2021dec_int8bq.onnx",
    purpose: "embedder",
    licence: "Apache-2.0",
    url: "https://huggingface.co/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec_int8bq.onnx",
    sha256: "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    bytes: 10_667_852,
};

pub(crate) const INTEL_LAYERS: ModelFile = ModelFile {
    name: "face-reidentification-retail-0095.xml",
    purpose: "second embedder (layers)",
    licence: "Apache-2.0",
    url: "https://storage.openvinotoolkit.org/repositories/open_model_zoo/2022.1/models_bin/3/face-reidentification-retail-0095/FP16/face-reidentification-retail-0095.xml",
    sha256: "879662c555c826e7a07683f95bb4387b810ab679a8b8c64cc46e07016bb3da2b",
    bytes: 382_044,
};

pub(crate) const INTEL_WEIGHTS: ModelFile = ModelFile {
    name: "face-reidentification-retail-0095.bin",
    purpose: "second embedder (weights)",
    licence: "Apache-2.0",
    url: "https://storage.openvinotoolkit.org/repositories/open_model_zoo/2022.1/models_bin/3/face-reidentification-retail-0095/FP16/face-reidentification-retail-0095.bin",
    sha256: "4d8cdfa9447ddd6d8b447f76c6eaaa2c9345c1ee0146b94900ee5267ffcb9307",
    bytes: 2_213_628,
};

pub(crate) const LIVENESS_NEAR: ModelFile = ModelFile {
    name: "2.7_80x80_MiniFASNetV2.pth",
    purpose: "liveness (near)",
    licence: "Apache-2.0",
    url: "https://raw.githubusercontent.com/minivision-ai/Silent-Face-Anti-Spoofing/b6d5f04ad78778917853b25c778acef6d5626d15/resources/anti_spoof_models/2.7_80x80_MiniFASNetV2.pth",
    sha256: "a5eb02e1843f19b5386b953cc4c9f011c3f985d0ee2bb9819eea9a142099bec0",
    bytes: 1_849_453,
};

pub(crate) const LIVENESS_WIDE: ModelFile = ModelFile {
    name: "4_0_0_80x80_MiniFASNetV1SE.pth",
    purpose: "liveness (wide)",
    licence: "Apache-2.0",
    url: "https://raw.githubusercontent.com/minivision-ai/Silent-Face-Anti-Spoofing/b6d5f04ad78778917853b25c778acef6d5626d15/resources/anti_spoof_models/4_0_0_80x80_MiniFASNetV1SE.pth",
    sha256: "84ee1d37d96894d5e82de5a57df044ef80a58be2b218b5ed7cdfd875ec2f5990",
    bytes: 1_856_130,
};

impl ModelFile {
    /// Checks that `path` holds exactly this file.
    pub fn verify(&self, path: &Path) -> Result<(), ModelError> {
        self.read(path).map(drop)
    }

    /// The verified contents of `path`.
    pub(crate) fn read(&self, path: &Path) -> Result<Vec<u8>, ModelError> {
        let failed = |cause| ModelError::from_io(path, cause);
        let file = File::open(path).map_err(failed)?;
        let found = file.metadata().map_err(failed)?.len();
        if found != self.bytes {
            return Err(ModelError::WrongSize {
                path: path.into(),
                expected: self.bytes,
                found,
            });
        }
        let mut contents = Vec::new();
        file.take(found)
            .read_to_end(&mut contents)
            .map_err(failed)?;
        let found = format!("{:x}", Sha256::digest(&contents));
        if found != self.sha256 {
            return Err(ModelError::WrongHash {
                path: path.into(),
                expected: self.sha256,
                found,
            });
        }
        Ok(contents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_short_or_altered_file_is_refused_by_name() {
        let abc = ModelFile {
            sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
            bytes: 3,
            ..DETECTOR
        };
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("abc.onnx");
        let complaint = || abc.verify(&path).unwrap_err().to_string();

        assert!(complaint().contains("abc.onnx is missing"));
        std::fs::write(&path, "ab").unwrap();
        assert!(complaint().contains("abc.onnx is corrupt: it has 2 bytes, not 3"));
        std::fs::write(&path, "abd").unwrap();
        assert!(complaint().contains("abc.onnx is corrupt: its SHA-256"));
        std::fs::write(&path, "abc").unwrap();
        abc.verify(&path).unwrap();
    }

    #[test]
    #[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
    fn the_manifest_describes_the_makers_files() {
        let dir = Path::new(env!("MENSHEN_TEST_DATA")).join("models");
        for file in DEFAULT_FILES {
            file.verify(&dir.join(file.name)).unwrap();
            assert!(file.url.ends_with(file.name));
        }
    }
}
