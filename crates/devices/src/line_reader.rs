//! Card and QR readers, which give a line of text for each thing that they read.

use std::fs::File;
use std::io;
use std::io::{BufReader, Read};
use std::path::Path;

/// The most that a node accepts. A longer line is noise.
const MAX_LINE: usize = 4096;

pub fn check(path: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(
        path == Path::new("-") || path.exists(),
        "there is no reader at {path:?} now"
    );
    Ok(())
}

pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    })
}

/// Readers end a line with CR, LF or ETX, and some start it with STX.
pub fn lines(input: impl Read, mut on_line: impl FnMut(String)) -> io::Result<()> {
    let mut line = Vec::new();
    for byte in BufReader::new(input).bytes().chain([Ok(b'\n')]) {
        match byte? {
            b'\r' | b'\n' | 2 | 3 => {
                let text = String::from_utf8_lossy(&line);
                let text = text.trim_start_matches('\u{feff}').trim();
                if !text.is_empty() && line.len() <= MAX_LINE {
                    on_line(text.to_owned());
                }
                line.clear();
            }
            byte => line.extend((line.len() <= MAX_LINE).then_some(byte)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_readers_way_of_ending_a_line_gives_the_same_cards() {
        let (noise, mut cards) = ("x".repeat(MAX_LINE + 1), Vec::new());
        let text = format!("\u{feff}007\r\n 007 \r\x02007\x03\n\n{noise}\n007");

        lines(text.as_bytes(), |card| cards.push(card)).unwrap();

        assert_eq!(cards, ["007"; 4]);
    }
}
