//! Collects a head that arrives in several reads.

use bytes::Bytes;
use menshen_exchange::Failure;

#[derive(Default)]
pub struct HeadReader(Vec<u8>);

impl HeadReader {
    pub fn has_begun(&self) -> bool {
        !self.0.is_empty()
    }

    /// Takes a head from the front of `input`. `None` means that more input is needed. `parse` must
    /// consume the head if it is whole, and fail if `limit` bytes do not hold one.
    #[inline]
    pub fn next<T>(
        &mut self,
        input: &mut Bytes,
        limit: usize,
        parse: impl FnOnce(&mut Bytes) -> Result<Option<T>, Failure>,
    ) -> Result<Option<T>, Failure> {
        if self.has_begun() {
            let fresh = self.0.len().saturating_sub(2);
            self.0.extend_from_slice(&std::mem::take(input));
            let has = |end: &[u8]| self.0[fresh..].windows(end.len()).any(|bytes| bytes == end);
            if !(has(b"\n\r\n") || has(b"\n\n") || self.0.len() > limit) {
                return Ok(None);
            }
            *input = std::mem::take(&mut self.0).into();
        }
        let head = parse(input)?;
        if head.is_none() {
            self.0 = std::mem::take(input).into();
        }
        Ok(head)
    }
}
