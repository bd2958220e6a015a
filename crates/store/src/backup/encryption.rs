//! A backup is an [age](https://age-encryption.org) file whose passphrase is the master key.

use std::io;
use std::io::{BufRead, BufReader, Read, Write};
use std::iter::once;

use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor, scrypt};

use super::{RestoreError, format_1};
use crate::keys::Key;

const MAGIC: &[u8] = b"age-encryption.org/";
/// As a power of two. The passphrase is 256 random bits, so stretching it adds nothing.
const WORK_FACTOR: u8 = 10;
/// What the `age` command uses, which takes 256 MiB.
const MAX_WORK_FACTOR: u8 = 18;

pub fn encrypt<W: Write>(out: W, master: &Key) -> io::Result<StreamWriter<W>> {
    let mut recipient = scrypt::Recipient::new(master.to_hex().as_str().into());
    recipient.set_work_factor(WORK_FACTOR);
    Encryptor::with_recipients(once(&recipient as _))
        .map_err(io::Error::other)?
        .wrap_output(out)
}

/// Reading fails at the first chunk that is altered, out of order or missing.
pub fn decrypt<'a>(from: impl Read + 'a, master: &Key) -> Result<Box<dyn Read + 'a>, RestoreError> {
    let mut from = BufReader::new(from);
    let start = from.fill_buf()?;
    if start.starts_with(format_1::MAGIC) {
        return Ok(Box::new(format_1::Reader::new(from, master)?));
    } else if !start.starts_with(MAGIC) {
        return Err(RestoreError::NotABackup);
    }
    let mut identity = scrypt::Identity::new(master.to_hex().as_str().into());
    identity.set_max_work_factor(MAX_WORK_FACTOR);
    match Decryptor::new_buffered(from).and_then(|it| it.decrypt(once(&identity as _))) {
        Ok(plain) => Ok(Box::new(Plaintext(plain))),
        Err(DecryptError::DecryptionFailed) => Err(RestoreError::WrongKey),
        Err(DecryptError::NoMatchingKeys) => Err(RestoreError::NotABackup),
        Err(DecryptError::Io(error)) => Err(explain(error).into()),
        Err(_) => Err(damaged().into()),
    }
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the backup is damaged or cut short",
    )
}

fn explain(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(_) => error,
        None => damaged(),
    }
}

struct Plaintext<R>(R);

impl<R: Read> Read for Plaintext<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(explain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chunk size of age.
    const CHUNK: usize = 64 << 10;
    const TAG: usize = 16;

    fn open(file: &[u8], master: &Key) -> Result<Vec<u8>, String> {
        let mut plain = Vec::new();
        let mut reader = decrypt(file, master).map_err(|error| error.to_string())?;
        reader
            .read_to_end(&mut plain)
            .map_err(|error| error.to_string())?;
        Ok(plain)
    }

    #[test]
    fn a_backup_opens_only_whole_and_with_its_key() {
        let (master, mut rng) = (Key::new(&[7; 32]).unwrap(), fastrand::Rng::with_seed(1));
        for length in [1, 2 * CHUNK, 2 * CHUNK + 1] {
            let mut plain = vec![0; length];
            rng.fill(&mut plain);
            let mut writer = encrypt(Vec::new(), &master).unwrap();
            writer.write_all(&plain).unwrap();
            let file = writer.finish().unwrap();

            assert!(open(&file, &master) == Ok(plain));
            let refusal = open(&file, &Key::new(&[8; 32]).unwrap()).unwrap_err();
            assert!(refusal.contains("another master key"), "{refusal}");
            assert!(open(&[&file[..], b"x"].concat(), &master).is_err());
            let header = file.len() - length - length.div_ceil(CHUNK) * TAG;
            for at in (header..file.len())
                .step_by(CHUNK + TAG)
                .chain([header - 20, file.len() - 1])
            {
                let mut altered = file.clone();
                altered[at] ^= 1;
                for broken in [&altered, &file[..at]] {
                    assert_eq!(
                        open(broken, &master),
                        Err(damaged().to_string()),
                        "{length} {at}"
                    );
                }
            }
        }
    }
}
