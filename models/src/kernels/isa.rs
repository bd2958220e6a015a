//! Finds the instruction sets that this processor has, and runs a kernel on one of them.

use super::lanes::{self, Lanes};

/// A choice of kernels that this processor can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernels(pub(super) Option<Isa>);

impl Kernels {
    /// Burn's own ops, and nothing else.
    pub const STOCK: Self = Self(None);

    /// Fastest first. The last is [`Self::STOCK`].
    pub fn available() -> Vec<Self> {
        let found = Isa::available().into_iter().map(|isa| Self(Some(isa)));
        found.chain([Self::STOCK]).collect()
    }

    pub fn fastest() -> Self {
        Self(Isa::available().first().copied())
    }

    pub fn name(self) -> &'static str {
        self.0.map_or("stock", |isa| isa.name)
    }
}

/// An inner loop, generic over the vector. `run` must be `#[inline(always)]` and must do no vector
/// work in a closure: only then is it compiled with the instruction set enabled.
pub(super) trait Kernel {
    /// # Safety
    /// The processor must have `V`, and the kernel's pointers must be as its fields describe.
    unsafe fn run<V: Lanes>(&self);
}

/// An instruction set that was found on this processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa {
    kind: Kind,
    name: &'static str,
    pub(super) lanes: usize,
    pub(super) tile_vectors: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(test)]
    Portable16,
    #[cfg(test)]
    Portable4,
}

impl Isa {
    fn of<V: Lanes>(kind: Kind, name: &'static str) -> Self {
        Self {
            kind,
            name,
            lanes: V::COUNT,
            tile_vectors: V::TILE_VECTORS,
        }
    }

    fn available() -> Vec<Self> {
        let found: [Option<Self>; _] = [
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx512f")
                .then(|| Self::of::<lanes::x86::Avx512>(Kind::Avx512, "avx512")),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"))
                .then(|| Self::of::<lanes::x86::Avx2>(Kind::Avx2, "avx2")),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("neon")
                .then(|| Self::of::<lanes::arm::Neon>(Kind::Neon, "neon")),
        ];
        found.into_iter().flatten().collect()
    }

    /// The real instruction sets, and portable stand-ins for the tiles of the others.
    #[cfg(test)]
    pub(super) fn under_test() -> Vec<Self> {
        let mut all = Self::available();
        all.push(Self::of::<lanes::Portable<16>>(
            Kind::Portable16,
            "portable16",
        ));
        all.push(Self::of::<lanes::Portable<4>>(Kind::Portable4, "portable4"));
        all
    }

    /// `channels`, rounded up to whole vectors.
    pub(super) fn padded(self, channels: usize) -> usize {
        // The number of lanes is a power of two, which saves a division.
        (channels + self.lanes - 1) & !(self.lanes - 1)
    }

    /// # Safety
    /// The kernel's pointers must be as its fields describe, for this number of lanes.
    #[inline(always)]
    pub(super) unsafe fn run<K: Kernel>(self, kernel: &K) {
        macro_rules! with {
            ($vector:ty $(, $features:literal)?) => {{
                $(#[target_feature(enable = $features)])?
                #[inline(never)]
                unsafe fn enter<K: Kernel>(kernel: &K) {
                    // SAFETY: as for the call below.
                    unsafe { kernel.run::<$vector>() }
                }
                // SAFETY: an `Isa` is made only for an instruction set that was detected, and the
                // caller vouches for the kernel.
                unsafe { enter(kernel) }
            }};
        }
        match self.kind {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => with!(lanes::x86::Avx512, "avx512f"),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => with!(lanes::x86::Avx2, "avx2,fma"),
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => with!(lanes::arm::Neon, "neon"),
            #[cfg(test)]
            Kind::Portable16 => with!(lanes::Portable<16>),
            #[cfg(test)]
            Kind::Portable4 => with!(lanes::Portable<4>),
        }
    }
}

/// Runs plain loops with wider vectors than the build assumes, for the compiler to use if it can.
/// `work` must be `#[inline(always)]`, and so must what it calls.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: AVX2 was just detected.
        return unsafe { with_avx2(work) };
    }
    work()
}
