//! Reads the nested boxes of an ISO base media file (ISO/IEC 14496-12 §4.2).

use super::{ImageError, corrupt};

/// A box's type and its body.
pub type IsoBox<'a> = ([u8; 4], &'a [u8]);

/// What is left to read. Numbers are big-endian.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

pub fn truncated() -> ImageError {
    corrupt("the data is truncated")
}

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], ImageError> {
        self.0.split_off(..length).ok_or_else(truncated)
    }

    /// A number of this many bytes. One that needs more than 32 bits lies past the end of any file
    /// that we take.
    pub fn number(&mut self, bytes: usize) -> Result<u32, ImageError> {
        let push = |number: u32, &byte| Some(number.checked_mul(256)? | u32::from(byte));
        (self.take(bytes)?.iter().try_fold(0, push)).ok_or_else(truncated)
    }

    pub fn kind(&mut self) -> Result<[u8; 4], ImageError> {
        Ok(self.number(4)?.to_be_bytes())
    }

    /// The version and flags that start a "full" box.
    pub fn version(&mut self) -> Result<(u32, u32), ImageError> {
        Ok((self.number(1)?, self.number(3)?))
    }

    pub fn next_box(&mut self) -> Result<Option<IsoBox<'a>>, ImageError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (size, kind) = (self.number(4)?, self.kind()?);
        let length = match size {
            0 => Some(self.0.len() as u32),
            1 => self.number(8)?.checked_sub(16),
            _ => size.checked_sub(8),
        };
        let length = length.ok_or_else(|| corrupt("a box is shorter than its head"))?;
        Ok(Some((kind, self.take(length as usize)?)))
    }

    /// The body of the first box of this type.
    pub fn find(mut self, wanted: &[u8; 4]) -> Result<Option<Self>, ImageError> {
        while let Some((kind, body)) = self.next_box()? {
            if kind == *wanted {
                return Ok(Some(Self(body)));
            }
        }
        Ok(None)
    }

    pub fn require(self, wanted: &[u8; 4]) -> Result<Self, ImageError> {
        let missing = || corrupt(&format!("it has no {} box", wanted.escape_ascii()));
        self.find(wanted)?.ok_or_else(missing)
    }
}
