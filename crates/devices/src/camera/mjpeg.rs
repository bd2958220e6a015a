//! Extracts the JPEGs from an MJPEG stream, with or without multipart headers between them.

use std::io;
use std::io::BufRead;

/// A larger frame is skipped.
const MAX_FRAME: usize = 16 << 20;

fn byte(input: &mut impl BufRead) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map(|()| byte[0])
}

/// `None` at the stream's end. It follows the segments' lengths, since a thumbnail has markers of
/// its own.
pub fn next(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut frame = Vec::new();
    let mut read = || loop {
        if frame.is_empty() {
            input.skip_until(0xff)?;
        } else {
            io::Read::take(&mut *input, MAX_FRAME as u64).read_until(0xff, &mut frame)?;
        }
        let mut marker = byte(input)?;
        while marker == 0xff {
            marker = byte(input)?;
        }
        match marker {
            // The frame before this one was cut short.
            0xd8 => frame = vec![0xff, marker],
            _ if frame.is_empty() || frame.len() > MAX_FRAME => frame.clear(),
            0xd9 => return Ok([std::mem::take(&mut frame), vec![marker]].concat()),
            0 | 1 | 0xd0..=0xd7 => frame.push(marker),
            _ => {
                let length = [byte(input)?, byte(input)?];
                frame.extend([marker, length[0], length[1]]);
                let start = frame.len();
                frame.resize(
                    start + usize::from(u16::from_be_bytes(length).saturating_sub(2)),
                    0,
                );
                input.read_exact(&mut frame[start..])?;
            }
        }
    };
    match read() {
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn jpeg(thumbnail: &[u8], pixels: &[u8]) -> Vec<u8> {
        let inner = [&[0xff, 0xd8], thumbnail, &[0xff, 0xd9]].concat();
        let stuffed = pixels.iter().flat_map(|it| {
            if *it == 0xff {
                vec![0xff, 0]
            } else {
                vec![*it]
            }
        });
        let head = [
            &[0xff, 0xd8, 0xff, 0xe1][..],
            &(inner.len() as u16 + 2).to_be_bytes(),
            &inner,
            &[0xff, 0xda, 0, 2],
        ];
        head.concat()
            .into_iter()
            .chain(stuffed)
            .chain([0xff, 0xd9])
            .collect()
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn frames_come_out_whole_however_they_are_wrapped_and_read(parts: Vec<(Vec<u8>, Vec<u8>)>, between in "(\r\n--b\r\nContent-Type: image/jpeg\r\n\r\n)?", size in 1..64usize) {
            let frames = Vec::from_iter(parts.iter().map(|(thumbnail, pixels)| jpeg(thumbnail, pixels)));
            let cut_short = [0xff, 0xd8, 0xff, 0xda, 0, 2, 7];
            let stream = [&cut_short[..], &frames.join(between.as_bytes()), &cut_short].concat();
            let mut input = io::BufReader::with_capacity(size, &stream[..]);

            prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| next(&mut input).unwrap())), frames);
        }

        #[test]
        fn any_bytes_come_to_an_end(bytes in prop::collection::vec(prop_oneof![Just(0xff), Just(0xd8), any::<u8>()], 0..200)) {
            let mut input = &bytes[..];
            prop_assert!(std::iter::from_fn(|| next(&mut input).unwrap()).count() <= 50);
        }
    }
}
