//! HEIC as phones write it, and as nobody should.

mod file;

use std::fs;
use std::process::Command;

use file::*;
use models::{Image, ImageError, ImageLimits};

use crate::support::*;

fn painted(width: u32, height: u32, colour: impl Fn(u32, u32) -> [u32; 3]) -> Image {
    let pixels = (0..width * height).flat_map(|i| colour(i % width, i / width));
    Image::from_rgb(width, height, pixels.map(|n| n as u8).collect()).unwrap()
}

fn grid() -> File {
    File::of(
        &[RAMP, BLUE, RAMP, RAMP, RAMP, BLUE],
        Some([3, 2, 150, 100]),
    )
}

fn in_grid(x: u32, y: u32) -> [u32; 3] {
    let is_blue = [(1, 0), (2, 1)].contains(&(x / 64, y / 64));
    [x % 64 * 4, y % 64 * 4, if is_blue { 192 } else { 64 }]
}

/// Files, and what they show.
fn cases() -> Vec<(&'static str, Vec<u8>, Image)> {
    let ramp = || painted(64, 64, in_grid);
    let turned = |turns| grid().with(b"irot", &[turns]);
    // 40 × 20, with its centre 5 to the right of the picture's and 10 above.
    let crop = words(&[40, 1, 40, 2, 5, 1, -10i32 as u32, 1]);
    vec![
        ("plain", RAMP.to_vec(), ramp()),
        ("10-bit", TEN_BIT.to_vec(), ramp()),
        ("4:4:4", FULL_CHROMA.to_vec(), ramp()),
        ("in pieces", File::of(&[RAMP], None).bytes(), ramp()),
        ("grid", grid().bytes(), painted(150, 100, in_grid)),
        (
            "90°",
            turned(1).bytes(),
            painted(100, 150, |x, y| in_grid(149 - y, x)),
        ),
        (
            "180°",
            turned(2).bytes(),
            painted(150, 100, |x, y| in_grid(149 - x, 99 - y)),
        ),
        (
            "270°",
            turned(3).bytes(),
            painted(100, 150, |x, y| in_grid(y, 99 - x)),
        ),
        (
            "upside down",
            grid().with(b"imir", &[0]).bytes(),
            painted(150, 100, |x, y| in_grid(x, 99 - y)),
        ),
        (
            "90°, mirrored",
            turned(1).with(b"imir", &[1]).bytes(),
            painted(100, 150, |x, y| in_grid(149 - y, 99 - x)),
        ),
        (
            "cropped, 180°",
            grid().with(b"clap", &crop).with(b"irot", &[2]).bytes(),
            painted(40, 20, |x, y| in_grid(99 - x, 49 - y)),
        ),
    ]
}

fn coloured(matrix: u8, full_range: bool) -> Vec<u8> {
    let codes = [0, 1, 0, 13, 0, matrix, u8::from(full_range) << 7];
    let file = File::of(&[FULL_CHROMA], None);
    file.with(b"colr", &[&b"nclx"[..], &codes].concat()).bytes()
}

fn refusal(bytes: &[u8]) -> String {
    Image::decode(bytes, LIMITS).unwrap_err().to_string()
}

#[test]
fn grids_turns_mirrors_crops_and_depths_show_what_was_saved() {
    for (name, bytes, expected) in cases() {
        let error = mean_error(&Image::decode(&bytes, LIMITS).unwrap(), &expected);
        assert!(error < 2.5, "{name}: {error}");
    }
}

#[test]
fn the_files_colour_matrix_and_range_are_followed() {
    // There the ramp is red 160, green 80 and blue 64, so Y is 102, Cb 106.5 and Cr 169.3.
    for (matrix, full_range, expected) in [
        (6, true, [160, 80, 64]),
        (1, false, [174, 83, 55]),
        (0, true, [169, 102, 106]),
    ] {
        let image = Image::decode(&coloured(matrix, full_range), LIMITS).unwrap();
        let found = &image.rgb()[(20 * 64 + 40) * 3..][..3];
        let near = found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 3);
        assert!(near, "{matrix}: {found:?}");
    }
    assert!(refusal(&coloured(14, true)).contains("colour matrix 14"));
}

#[test]
#[ignore = "needs heif-convert, from libheif"]
fn libheif_sees_the_same_pictures() {
    let dir = tempfile::tempdir().unwrap();
    let [input, output] = ["in.heic", "out.png"].map(|name| dir.path().join(name));
    let files = cases().into_iter().map(|(name, bytes, _)| (name, bytes));
    let photo = fs::read(test_data("inputs/photos/same/photo.heic")).unwrap();
    let others = [
        ("photo", photo),
        ("BT.709", coloured(1, false)),
        ("RGB", coloured(0, true)),
    ];
    for (name, bytes) in files.chain(others) {
        fs::write(&input, &bytes).unwrap();
        let run = Command::new("heif-convert")
            .args([&input, &output])
            .output();
        assert!(run.as_ref().unwrap().status.success(), "{name}: {run:?}");
        let theirs = Image::decode(&fs::read(&output).unwrap(), LIMITS).unwrap();
        let error = mean_error(&Image::decode(&bytes, LIMITS).unwrap(), &theirs);
        fs::remove_file(&output).unwrap();
        println!("{name}: {error}");
        assert!(error < 1.0, "{name}: {error}");
    }
}

#[test]
fn what_a_file_declares_cannot_make_it_costly() {
    let sized = |tile_size, grid| {
        let file = File::of(&[RAMP], grid);
        File { tile_size, ..file }.bytes()
    };
    for bytes in [
        sized([30_000; 2], None),
        sized([u32::MAX; 2], None),
        sized([30_000; 2], Some([1, 1, 64, 64])),
    ] {
        let error = Image::decode(&bytes, LIMITS).unwrap_err();
        assert!(matches!(error, ImageError::TooManyPixels { .. }), "{error}");
    }
    let mut video = File::of(&[RAMP], None);
    video.tiles[0].1 = video.tiles[0].1.repeat(2);
    let slivers = File {
        tile_size: [1, 60_000],
        ..File::of(&[RAMP; 200], Some([200, 1, 200, 60_000]))
    };
    let spinning = (0..4).fold(grid(), |file, _| file.with(b"irot", &[1]));
    for (bytes, cause) in [
        (sized([4000; 2], None), "smaller than it declares"),
        (sized([0; 2], None), "do not fit"),
        (sized([64; 2], Some([1, 1, 4000, 4000])), "do not fit"),
        (sized([64; 2], Some([256, 256, 64, 64])), "number of tiles"),
        (video.bytes(), "video frames"),
        (slivers.bytes(), "far more pixels"),
        (spinning.bytes(), "more than once"),
        (HALF_CHROMA.to_vec(), "only 4:2:0 and 4:4:4"),
    ] {
        let error = refusal(&bytes);
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_picture_cannot_be_larger_than_its_container_declares() {
    let photo = fs::read(test_data("inputs/photos/same/photo.heic")).unwrap();
    let bytes = File::of(&[&photo], None).bytes();
    assert!(refusal(&bytes).contains("larger than it declares"));
}

#[test]
fn a_file_cut_anywhere_is_refused_and_a_damaged_one_does_no_harm() {
    let mut rng = fastrand::Rng::with_seed(5);
    let limits = ImageLimits {
        max_pixels: 1 << 20,
        ..LIMITS
    };
    for whole in [
        grid().with(b"irot", &[1]).bytes(),
        TEN_BIT.to_vec(),
        FULL_CHROMA.to_vec(),
    ] {
        for length in 0..whole.len() {
            assert!(!refusal(&whole[..length]).contains("internal"), "{length}");
        }
        for _ in 0..2000 {
            let mut bytes = whole.clone();
            for _ in 0..rng.usize(1..4) {
                bytes[rng.usize(..whole.len())] = [0, 255, rng.u8(..)][rng.usize(..3)];
            }
            if let Err(error) = Image::decode(&bytes, limits) {
                assert!(!error.to_string().contains("internal"), "{error}");
            }
        }
    }
}
