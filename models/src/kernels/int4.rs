//! Dot products of rows of 4-bit numbers with one probe of signed bytes, for the gallery's search.

use super::Kernels;

/// A row is whole chunks of this many bytes. Their low halves are the chunk's first 32 numbers, and
/// their high halves the next 32.
pub(crate) const CHUNK: usize = 32;

type Chunk = [u8; CHUNK];
/// The probe's numbers for a chunk's low halves, and for its high halves.
pub(crate) type ProbeChunk = [[i8; CHUNK]; 2];

/// Each of `dots` gets the product of one row, of as many chunks as the probe has.
pub(crate) fn dots(kernels: Kernels, rows: &[Chunk], probe: &[ProbeChunk], dots: &mut [i32]) {
    #[cfg(target_arch = "x86_64")]
    if kernels != Kernels::STOCK && is_x86_feature_detected!("avx2") {
        // SAFETY: AVX2 was just detected.
        return unsafe { avx2::dots(rows, probe, dots) };
    }
    let _ = kernels;
    for (row, dot) in rows.chunks_exact(probe.len()).zip(dots) {
        *dot = portable(row, probe);
    }
}

/// Prefetches `items`, on x86-64 only.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of_val(items)).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().cast::<i8>().wrapping_add(offset)) };
    }
    let _ = items;
}

/// Sixteen-bit products in plain loops, which the compiler turns into NEON or SSE2.
fn portable(row: &[Chunk], probe: &[ProbeChunk]) -> i32 {
    let mut sums = [0; CHUNK];
    for (bytes, [low, high]) in row.iter().zip(probe) {
        for i in 0..CHUNK {
            let pair = i16::from(bytes[i] & 15) * i16::from(low[i])
                + i16::from(bytes[i] >> 4) * i16::from(high[i]);
            sums[i] += i32::from(pair);
        }
    }
    sums.iter().sum()
}

/// Also serves processors with AVX-512: the scan waits for memory, not for the multipliers.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Chunk, ProbeChunk};

    /// In bytes. The hardware prefetcher stops at page boundaries.
    const PREFETCH_DISTANCE: usize = 1024;

    #[target_feature(enable = "avx2")]
    pub fn dots(rows: &[Chunk], probe: &[ProbeChunk], dots: &mut [i32]) {
        // For the default embedder's width the loop unrolls, and the probe stays in registers.
        match probe.len() {
            4 => in_quarters::<4>(rows, probe, dots),
            _ => in_quarters::<0>(rows, probe, dots),
        }
    }

    /// Takes a row from each quarter in turn, since four streams keep more reads in flight than
    /// one. `CHUNKS` is the probe's length, or zero for any.
    #[target_feature(enable = "avx2")]
    fn in_quarters<const CHUNKS: usize>(rows: &[Chunk], probe: &[ProbeChunk], dots: &mut [i32]) {
        let probe = if CHUNKS == 0 { probe } else { &probe[..CHUNKS] };
        let row = |index: usize| &rows[index * probe.len()..][..probe.len()];
        let quarter = dots.len() / 4;
        for a in 0..quarter {
            let (b, c, d) = (a + quarter, a + 2 * quarter, a + 3 * quarter);
            [dots[a], dots[b], dots[c], dots[d]] =
                horizontal_sums(sums([row(a), row(b), row(c), row(d)], probe));
        }
        for index in 4 * quarter..dots.len() {
            dots[index] = horizontal_sums([sums([row(index)], probe)[0]; 4])[0];
        }
    }

    /// For each row, eight numbers that add up to its product.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn sums<const ROWS: usize>(rows: [&[Chunk]; ROWS], probe: &[ProbeChunk]) -> [__m256i; ROWS] {
        let (mask, ones) = (_mm256_set1_epi8(15), _mm256_set1_epi16(1));
        let mut sums = [_mm256_setzero_si256(); ROWS];
        for (chunk, [low, high]) in probe.iter().enumerate() {
            // SAFETY: each is 32 bytes, and the loads need no alignment.
            let (low, high) = unsafe {
                (
                    _mm256_loadu_si256(low.as_ptr().cast()),
                    _mm256_loadu_si256(high.as_ptr().cast()),
                )
            };
            for row in 0..ROWS {
                let bytes = &rows[row][chunk];
                if ROWS > 1 && chunk % 2 == 0 {
                    _mm_prefetch::<_MM_HINT_T0>(
                        bytes.as_ptr().cast::<i8>().wrapping_add(PREFETCH_DISTANCE),
                    );
                }
                // SAFETY: as above.
                let bytes = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
                let upper = _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), mask);
                // Four products of at most 15 × 128 cannot saturate sixteen bits.
                let products = _mm256_add_epi16(
                    _mm256_maddubs_epi16(_mm256_and_si256(bytes, mask), low),
                    _mm256_maddubs_epi16(upper, high),
                );
                sums[row] = _mm256_add_epi32(sums[row], _mm256_madd_epi16(products, ones));
            }
        }
        sums
    }

    #[target_feature(enable = "avx2")]
    #[inline]
    fn horizontal_sums([a, b, c, d]: [__m256i; 4]) -> [i32; 4] {
        let halves = _mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d));
        let whole = _mm_add_epi32(
            _mm256_castsi256_si128(halves),
            _mm256_extracti128_si256::<1>(halves),
        );
        // SAFETY: both are sixteen bytes, and any bits are a valid `i32`.
        unsafe { std::mem::transmute(whole) }
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    #[test]
    fn every_kernel_gives_the_plain_sum_of_products_even_at_the_extremes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for case in 0..200 {
            let (count, chunks, extreme) = (rng.usize(..14), rng.usize(1..=64), case % 5 == 0);
            let mut byte = |most: u8| if extreme { most } else { rng.u8(..) };
            let rows: Vec<Chunk> = (0..count * chunks)
                .map(|_| from_fn(|_| byte(255)))
                .collect();
            let probe: Vec<ProbeChunk> = (0..chunks)
                .map(|_| from_fn(|_| from_fn(|_| byte(128) as i8)))
                .collect();
            let plain = |row: &[Chunk]| -> i32 {
                let halves = |bytes: &Chunk| [bytes.map(|b| b % 16), bytes.map(|b| b / 16)];
                let numbers = row.iter().flat_map(halves).flatten();
                let pairs = numbers.zip(probe.as_flattened().as_flattened());
                pairs.map(|(a, b)| i32::from(a) * i32::from(*b)).sum()
            };
            let expected: Vec<i32> = rows.chunks(chunks).map(plain).collect();

            for kernels in Kernels::available() {
                let mut found = vec![0; count];
                dots(kernels, &rows, &probe, &mut found);
                assert_eq!(found, expected, "{}", kernels.name());
            }
        }
    }
}
