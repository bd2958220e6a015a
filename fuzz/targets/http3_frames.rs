//! However an HTTP/3 stream is split into chunks, it gives the same body, headers and result.

#![no_main]

use bytes::Bytes;
use menshen_net::http3::frames::{FrameDecoder, FramePart};
use menshen_net::http3::qpack::Decoder;

fn read(wire: &[u8], step: usize) -> (Vec<u8>, Vec<bool>, bool) {
    let (mut splitter, mut body, mut heads) = (FrameDecoder::new(256), Vec::new(), Vec::new());
    let mut qpack = Decoder::new(true);
    for chunk in wire.chunks(step) {
        let mut chunk = Bytes::copy_from_slice(chunk);
        while let Some(piece) = splitter.next(&mut chunk).transpose() {
            match piece {
                Ok(FramePart::Data(data)) => body.extend(data),
                Ok(FramePart::Frame { payload, .. }) => {
                    // The body so far stands in for the encoder stream.
                    let _ = qpack.read_encoder_stream(&body);
                    heads.push(qpack.decode(0, &payload, 4096).is_ok())
                }
                Err(_) => return (body, heads, false),
            }
        }
    }
    (body, heads, splitter.finish().is_ok())
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (step, wire) = input;
    assert_eq!(read(wire, usize::from(step) + 1), read(wire, usize::MAX));
});
