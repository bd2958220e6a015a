//! Any video file, H.264, H.265 or MJPEG stream gives frames or an error, in bounded time and
//! memory. The decoders and demuxers may panic, since a gate catches that.

#![no_main]

use std::io::Write;

use menshen_devices::camera::{Codec, Container, Decoder, next_jpeg};

libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| ())), |bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    if let Some(container) = Container::of(file.path()).unwrap() {
        let _ = container.open(file.path()).and_then(|it| it.play(&|_| false));
        return;
    }
    for codec in [Codec::H264, Codec::H265] {
        if let Ok(Some(picture)) = Decoder::new(codec).decode(bytes, true) {
            let _ = picture.to_image();
        }
    }
    let mut rest = bytes;
    while let Ok(Some(_)) = next_jpeg(&mut rest) {}
});
