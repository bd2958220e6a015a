//! Photos as people really send them: in any format, turned, huge, tight, or broken.

use std::fs;

use models::{Face, Image, ImageError, ImageLimits, LivenessNet, ModelError, Rect};

use crate::support::*;

fn embedding(image: &Image) -> Option<Vec<f32>> {
    Some(ENGINE.embed(image, &largest_face(image)?).unwrap())
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn one_face_saved_in_many_ways_is_always_the_same_person() {
    let enrolled = embedding(&photo("faces/staff/00061/1.jpg")).unwrap();
    let other = embedding(&photo("faces/staff/00025/1.jpg")).unwrap();
    let files = listing("inputs/photos/same");
    assert_eq!(files.len(), 25);
    for file in files {
        let decoded = Image::decode(&fs::read(&file).unwrap(), LIMITS);
        let found = embedding(&decoded.unwrap()).unwrap_or_else(|| panic!("no face in {file:?}"));
        let (same, different) = (dot(&found, &enrolled), dot(&found, &other));
        assert!(same > 0.6, "{file:?}: {same}, {different}");
        assert!(different < 0.3, "{file:?}: {same}, {different}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn every_exif_orientation_comes_out_upright_and_unmirrored() {
    let upright = photo("inputs/photos/same/photo.bmp");
    for name in (2..=8)
        .map(|n| format!("exif-{n}.jpg"))
        .chain(["exif-6.webp".into()])
    {
        let turned = photo(format!("inputs/photos/same/{name}"));
        let pixels = turned.rgb().iter().zip(upright.rgb());
        let error: usize = pixels.map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
        assert!(error < 3 * upright.rgb().len(), "{name}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn files_that_are_no_photo_are_refused_with_the_cause() {
    for (name, cause) in [
        ("declares-30000px.png", "30000×30000 pixels"),
        ("empty.jpg", "empty"),
        ("error-page.jpg", "HTML"),
        ("truncated.jpg", "truncated"),
    ] {
        let bytes = fs::read(test_data("inputs/photos/refuse").join(name)).unwrap();
        let error = Image::decode(&bytes, LIMITS).unwrap_err().to_string();
        assert!(error.contains(cause), "{name}: {error}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_damaged_photo_is_decoded_or_refused_and_half_of_one_is_refused() {
    let mut rng = fastrand::Rng::with_seed(4);
    for name in [
        "exif-6.jpg",
        "progressive.jpg",
        "palette.png",
        "lossy.webp",
        "photo.bmp",
        "photo.heic",
    ] {
        let whole = fs::read(test_data("inputs/photos/same").join(name)).unwrap();
        assert!(
            Image::decode(&whole[..whole.len() / 2], LIMITS).is_err(),
            "{name}"
        );
        for _ in 0..30 {
            let mut bytes = whole.clone();
            bytes[rng.usize(..700)] = rng.u8(..);
            let limits = ImageLimits {
                max_pixels: 1 << 20,
                ..LIMITS
            };
            if let Err(error) = Image::decode(&bytes, limits) {
                assert!(!error.to_string().contains("internal"), "{name}: {error}");
            }
        }
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn tightly_framed_faces_are_found_and_leave_liveness_no_margin() {
    for person in listing("faces/orl") {
        let image = photo(person.join("01.png"));
        let face = largest_face(&image).unwrap_or_else(|| panic!("no face for {person:?}"));
        let margin = ENGINE
            .liveness(&image, &face, LivenessNet::Wide)
            .unwrap()
            .margin;
        assert!((0.9..1.5).contains(&margin), "{person:?}: {margin}");
    }
    let roomy = photo("inputs/photos/same/face-in-corner.jpg");
    let face = largest_face(&roomy).unwrap();
    for net in [LivenessNet::Near, LivenessNet::Wide] {
        let margin = ENGINE.liveness(&roomy, &face, net).unwrap().margin;
        assert!((margin - net.margin()).abs() < 1e-4, "{margin}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_face_too_small_for_the_first_pass_is_found_by_a_closer_look() {
    let face = photo("faces/staff/00061/1.jpg");
    let small = face.shrink_to(120);
    let (width, height) = (2400, 900);
    let mut rgb = vec![128; width * height * 3];
    for (y, row) in small.rgb().chunks(120 * 3).enumerate() {
        rgb[((500 + y) * width + 2000) * 3..][..row.len()].copy_from_slice(row);
    }
    let scene = Image::from_rgb(width as u32, height as u32, rgb).unwrap();

    assert_eq!(ENGINE.detect(&scene, 320).unwrap(), []);
    let alike = dot(&embedding(&scene).unwrap(), &embedding(&face).unwrap());
    assert!(alike > 0.85, "{alike}");
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn pictures_of_any_shape_without_a_face_have_none() {
    for (width, height) in [(1, 1), (1, 5000), (5000, 1), (33, 31), (700, 500)] {
        assert_eq!(ENGINE.find_faces(&noise(width, height)).unwrap(), []);
    }
    assert_eq!(ENGINE.detect(&noise(64, 64), 0).unwrap(), []);
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_face_that_is_not_in_the_image_gets_no_embedding() {
    let image = photo("faces/staff/00061/1.jpg");
    let face = largest_face(&image).unwrap();
    for landmarks in [
        [[f32::NAN; 2]; 5],
        [[100.0; 2]; 5],
        face.landmarks.map(|[x, y]| [x + 1000.0, y]),
    ] {
        let result = ENGINE.embed(&image, &Face { landmarks, ..face });
        assert!(matches!(result, Err(ModelError::UnusableFace)));
    }
    let bounds = Rect {
        width: f32::NAN,
        ..face.bounds
    };
    let result = ENGINE.liveness(&image, &Face { bounds, ..face }, LivenessNet::Near);
    assert!(matches!(result, Err(ModelError::UnusableFace)));
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn threads_that_share_the_engine_get_the_same_answers() {
    let images = ["00025", "00061"].map(|id| photo(format!("faces/staff/{id}/1.jpg")));
    std::thread::scope(|scope| {
        for image in &images {
            let expected = embedding(image);
            scope.spawn(move || (0..4).for_each(|_| assert_eq!(embedding(image), expected)));
        }
    });
}

#[test]
fn the_limits_hold_to_the_byte_and_the_pixel() {
    let jpeg = noise(40, 30).encode_jpeg(80).unwrap();
    let decode = |max_bytes, max_pixels| {
        Image::decode(
            &jpeg,
            ImageLimits {
                max_bytes,
                max_pixels,
            },
        )
    };

    let image = decode(jpeg.len(), 1200).unwrap();
    assert_eq!((image.width(), image.height()), (40, 30));
    assert!(matches!(
        decode(jpeg.len() - 1, 1200),
        Err(ImageError::TooLarge { .. })
    ));
    assert!(matches!(
        decode(jpeg.len(), 1199),
        Err(ImageError::TooManyPixels { .. })
    ));
    assert!(Image::from_rgb(2, 2, vec![0; 11]).is_err());
    assert!(Image::from_rgb(0, 2, Vec::new()).is_err());
}

#[test]
fn a_crop_is_cut_down_to_the_picture() {
    let image = Image::from_rgb(3, 2, (0..18).collect()).unwrap();
    let crop = |x, y, width, height| {
        image.crop(Rect {
            x,
            y,
            width,
            height,
        })
    };

    assert_eq!(crop(1.0, 1.0, 9.0, 9.0).rgb(), [12, 13, 14, 15, 16, 17]);
    assert_eq!(crop(-5.0, -5.0, 5.5, 7.0).rgb(), [0, 1, 2, 9, 10, 11]);
    assert_eq!(crop(9.0, f32::NAN, -1.0, 0.0).rgb(), [6, 7, 8]);
}

#[test]
fn a_webp_cannot_hide_a_large_allocation_behind_a_small_canvas() {
    let decode = |chunk: &[u8]| {
        let one_pixel_canvas = b"VP8X\x0a\0\0\0\x08\0\0\0\0\0\0\0\0\0";
        let file = [b"RIFF\x40\0\0\0WEBP", &one_pixel_canvas[..], chunk].concat();
        Image::decode(&file, LIMITS).unwrap_err().to_string()
    };

    let frame = b"VP8 \x0a\0\0\0\0\0\0\x9d\x01\x2a\xff\x3f\xff\x3f";
    assert!(decode(frame).contains("16383×16383 pixels"));
    assert!(decode(b"EXIF\xf0\xff\xff\xff").contains("truncated"));
    let animated = |chunks: &[u8]| {
        let length = (16 + chunks.len() as u32).to_le_bytes();
        decode(&[&b"ANMF"[..], &length, &[0; 16], chunks].concat())
    };
    assert!(animated(frame).contains("16383×16383 pixels"));
    let disguised = [b"ALPH\0\0\0\0JUNK", &frame[4..]].concat();
    assert!(animated(&disguised).contains("16383×16383 pixels"));
}

#[test]
fn what_is_encoded_decodes_to_much_the_same_picture_in_fewer_bytes_at_a_lower_quality() {
    let rgb = (0..45 * 31).flat_map(|i| [i % 45 * 5, i / 45 * 8, 90 + i % 2 * 4]);
    let image = Image::from_rgb(45, 31, rgb.map(|n: u32| n as u8).collect()).unwrap();
    for encode in [Image::encode_jpeg, Image::encode_webp] {
        let bytes = encode(&image, 82).unwrap();
        let back = Image::decode(&bytes, LIMITS).unwrap();
        assert!(mean_error(&back, &image) < 3.0);
        assert!(encode(&image, 20).unwrap().len() < bytes.len());
    }
    let error = noise(16_384, 1).encode_webp(82).unwrap_err();
    assert!(error.to_string().contains("as WebP"), "{error}");
}

#[test]
fn webp_is_taken_lossy_and_lossless_with_alpha_and_animated() {
    let rgb: Vec<u8> = (0..32 * 32)
        .flat_map(|i| [(i % 32 * 8) as u8, 60, 200])
        .collect();
    let rgba: Vec<u8> = rgb
        .chunks(3)
        .flat_map(|p| [p[0], p[1], p[2], 254])
        .collect();
    let image = Image::from_rgb(32, 32, rgb.clone()).unwrap();
    let later = [255; 32 * 32 * 4];
    for lossless in [false, true] {
        let mut config = webp::WebPConfig::new().unwrap();
        config.lossless = lossless.into();
        let still = |encoder: webp::Encoder| encoder.encode_advanced(&config).unwrap().to_vec();
        let mut animation = webp::AnimEncoder::new(32, 32, &config);
        animation.add_frame(webp::AnimFrame::from_rgba(&rgba, 32, 32, 0));
        animation.add_frame(webp::AnimFrame::from_rgba(&later, 32, 32, 100));
        for (form, bytes) in [
            ("plain", still(webp::Encoder::from_rgb(&rgb, 32, 32))),
            ("alpha", still(webp::Encoder::from_rgba(&rgba, 32, 32))),
            ("animated", animation.encode().to_vec()),
        ] {
            let found = Image::decode(&bytes, LIMITS).unwrap();
            assert!(mean_error(&found, &image) < 3.0, "{form}, {lossless}");
        }
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
fn a_very_large_progressive_jpeg_is_refused_by_its_header() {
    let mut jpeg = fs::read(test_data("inputs/photos/same/progressive.jpg")).unwrap();
    let frame = jpeg.windows(2).position(|it| it == [0xff, 0xc2]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice([6000u16.to_be_bytes(); 2].as_flattened());
    let max_pixels = 64_000_000;

    let error = Image::decode(
        &jpeg,
        ImageLimits {
            max_pixels,
            ..LIMITS
        },
    )
    .unwrap_err();

    assert!(
        error.to_string().contains("progressive JPEG of over"),
        "{error}"
    );
}
