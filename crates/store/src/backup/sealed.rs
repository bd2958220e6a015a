//! A stream that can be read only whole, in order, and with the master key.
//!
//! It is a line that names the format, a random key sealed under the master key, and then chunks
//! sealed under that, each with its number as its owner. Every chunk but the last is full, so a cut
//! anywhere shows.

use std::io;
use std::io::{Read, Write};

use zeroize::Zeroizing;

use super::RestoreError;
use crate::keys::Key;
use crate::random;

const NAME: &[u8] = b"Menshen backup, format ";
const FORMAT: &[u8] = b"1\n";
const CHUNK: usize = 256 << 10;
/// What sealing adds.
const OVERHEAD: usize = 1 + 12 + 16;

pub struct SealedWriter<W> {
    out: W,
    key: Key,
    chunk: Vec<u8>,
    number: u64,
}

impl<W: Write> SealedWriter<W> {
    pub fn new(mut out: W, master: &Key) -> io::Result<Self> {
        let bytes = Zeroizing::new(random::<32>().map_err(io::Error::other)?);
        let sealed = master.seal("backup key", &[], &*bytes);
        out.write_all(&[NAME, FORMAT, &sealed.map_err(io::Error::other)?].concat())?;
        Ok(Self {
            out,
            key: Key::new(&*bytes).map_err(io::Error::other)?,
            chunk: Vec::with_capacity(CHUNK),
            number: 0,
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.seal_chunk()?;
        self.out.flush()
    }

    fn seal_chunk(&mut self) -> io::Result<()> {
        let sealed = self
            .key
            .seal("backup", &self.number.to_le_bytes(), &self.chunk);
        self.chunk.clear();
        self.number += 1;
        self.out.write_all(&sealed.map_err(io::Error::other)?)
    }
}

impl<W: Write> Write for SealedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..taken]);
        if self.chunk.len() == CHUNK {
            self.seal_chunk()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct SealedReader<R> {
    from: R,
    key: Key,
    chunk: io::Cursor<Zeroizing<Vec<u8>>>,
    number: u64,
    is_last: bool,
}

fn up_to(from: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count);
    from.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl<R: Read> SealedReader<R> {
    pub fn new(mut from: R, master: &Key) -> Result<Self, RestoreError> {
        if up_to(&mut from, NAME.len())? != NAME {
            return Err(RestoreError::NotABackup);
        }
        let (format, sealed) = (
            up_to(&mut from, FORMAT.len())?,
            up_to(&mut from, 32 + OVERHEAD)?,
        );
        if sealed.len() < 32 + OVERHEAD {
            return Err(damaged().into());
        } else if format != FORMAT {
            return Err(RestoreError::NewerFormat);
        }
        let bytes = master.open("backup key", &[], &sealed);
        Ok(Self {
            from,
            key: Key::new(&bytes.map_err(|_| RestoreError::OtherKey)?)?,
            chunk: io::Cursor::default(),
            number: 0,
            is_last: false,
        })
    }
}

fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the backup is damaged or cut short",
    )
}

impl<R: Read> Read for SealedReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 && !self.is_last {
            let sealed = up_to(&mut self.from, CHUNK + OVERHEAD)?;
            let chunk = self.key.open("backup", &self.number.to_le_bytes(), &sealed);
            self.chunk = io::Cursor::new(chunk.map_err(|_| damaged())?);
            (self.number, self.is_last) = (self.number + 1, sealed.len() < CHUNK + OVERHEAD);
        }
        self.chunk.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(sealed: &[u8], master: &Key) -> Option<Vec<u8>> {
        let mut plain = Vec::new();
        let mut reader = SealedReader::new(sealed, master).ok()?;
        reader.read_to_end(&mut plain).ok().map(|_| plain)
    }

    #[test]
    fn it_opens_only_whole_and_in_order() {
        let (master, mut rng) = (Key::new(&[7; 32]).unwrap(), fastrand::Rng::with_seed(1));
        for length in [0, 1, CHUNK - 1, CHUNK, 2 * CHUNK, 2 * CHUNK + 1] {
            let (mut plain, mut sealed) = (vec![0; length], Vec::new());
            rng.fill(&mut plain);
            let mut writer = SealedWriter::new(&mut sealed, &master).unwrap();
            writer.write_all(&plain).unwrap();
            writer.finish().unwrap();

            assert!(open(&sealed, &master) == Some(plain));
            assert!(open(&sealed, &Key::new(&[8; 32]).unwrap()).is_none());
            assert!(open(&[&sealed[..], b"x"].concat(), &master).is_none());
            let head = NAME.len() + FORMAT.len() + 32 + OVERHEAD;
            let borders = (head..sealed.len()).step_by(CHUNK + OVERHEAD);
            for at in borders.chain((0..20).map(|_| rng.usize(..sealed.len()))) {
                let mut altered = sealed.clone();
                altered[at] ^= 1;
                assert!(open(&altered, &master).is_none(), "{length} {at}");
                assert!(open(&sealed[..at], &master).is_none(), "{length} {at}");
            }
            if length >= 2 * CHUNK {
                sealed[head..][..2 * (CHUNK + OVERHEAD)].rotate_left(CHUNK + OVERHEAD);
                assert!(open(&sealed, &master).is_none());
            }
        }
    }
}
