//! Reads the backups that the first release wrote.
//!
//! After [`MAGIC`] comes a random key encrypted under the master key, then chunks encrypted under
//! that key, each bound to its number. Every chunk but the last is full, so truncation is detected.

use std::io;
use std::io::Read;

use zeroize::Zeroizing;

use super::RestoreError;
use super::encryption::damaged;
use crate::keys::Key;

pub const MAGIC: &[u8] = b"Menshen backup, format 1\n";
const CHUNK: usize = 256 << 10;
/// A version byte, a nonce and a tag.
const OVERHEAD: usize = 1 + 12 + 16;

pub struct Reader<R> {
    from: R,
    key: Key,
    chunk: io::Cursor<Zeroizing<Vec<u8>>>,
    number: u64,
    is_last: bool,
}

fn read_up_to(from: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count);
    from.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl<R: Read> Reader<R> {
    pub fn new(mut from: R, master: &Key) -> Result<Self, RestoreError> {
        let mut header = [0; MAGIC.len() + 32 + OVERHEAD];
        from.read_exact(&mut header).map_err(|_| damaged())?;
        let key = master.open("backup key", &[], &header[MAGIC.len()..]);
        Ok(Self {
            from,
            key: Key::new(&key.map_err(|_| RestoreError::WrongKey)?)?,
            chunk: io::Cursor::default(),
            number: 0,
            is_last: false,
        })
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 && !self.is_last {
            let sealed = read_up_to(&mut self.from, CHUNK + OVERHEAD)?;
            let chunk = self.key.open("backup", &self.number.to_le_bytes(), &sealed);
            self.chunk = io::Cursor::new(chunk.map_err(|_| damaged())?);
            (self.number, self.is_last) = (self.number + 1, sealed.len() < CHUNK + OVERHEAD);
        }
        self.chunk.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::super::encryption::decrypt;
    use super::*;

    #[test]
    fn it_opens_only_whole_and_in_order() {
        let [master, key] = [[7; 32], [8; 32]].map(|it| Key::new(&it).unwrap());
        let header = [MAGIC, &master.seal("backup key", &[], &[8; 32]).unwrap()].concat();
        let chunks = [vec![1; CHUNK], vec![2; CHUNK], vec![3; 5]];
        let open = |order: &[usize]| {
            let mut file = header.clone();
            for &at in order {
                file.extend(
                    key.seal("backup", &(at as u64).to_le_bytes(), &chunks[at])
                        .unwrap(),
                );
            }
            let mut plain = Vec::new();
            let read = decrypt(&file[..], &master).unwrap().read_to_end(&mut plain);
            read.ok().map(|_| plain)
        };

        assert!(open(&[0, 1, 2]) == Some(chunks.concat()));
        for order in [&[0, 1][..], &[1, 0, 2], &[0, 2], &[0, 1, 2, 2], &[]] {
            assert!(open(order).is_none(), "{order:?}");
        }
    }
}
