//! Finds the instruction sets that this processor has, and runs a kernel on one of them.

use super::lanes::{self, Lanes};
use super::multiply::{self, Dot};
use crate::Precision;

/// The backend that runs the networks: SIMD kernels, Burn's CPU ops, or a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernels(Backend);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Backend {
    Simd(Isa),
    Stock,
    Gpu,
}

impl Kernels {
    /// Burn's own ops, and nothing else.
    pub const STOCK: Self = Self(Backend::Stock);
    /// The same on a GPU, in batches.
    pub const GPU: Self = Self(Backend::Gpu);

    /// For the processor, fastest first. The last is [`Self::STOCK`].
    pub fn available() -> Vec<Self> {
        let found = Isa::available().into_iter().map(Self::from_isa);
        found.chain([Self::STOCK]).collect()
    }

    pub fn fastest() -> Self {
        (Isa::available().first().copied()).map_or(Self::STOCK, Self::from_isa)
    }

    pub(super) fn from_isa(isa: Isa) -> Self {
        Self(Backend::Simd(isa))
    }

    pub(super) fn isa(self) -> Option<Isa> {
        match self.0 {
            Backend::Simd(isa) => Some(isa),
            Backend::Stock | Backend::Gpu => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Backend::Simd(isa) => isa.name,
            Backend::Stock => "stock",
            Backend::Gpu => "wgpu",
        }
    }

    /// These kernels, with int8 disabled if `precision` is f32.
    pub(crate) fn with_precision(self, precision: Precision) -> Self {
        match (self.isa(), precision) {
            (Some(isa), Precision::F32) => Self::from_isa(Isa { int8: None, ..isa }),
            _ => self,
        }
    }

    pub fn precision(self) -> Precision {
        (self.isa().and_then(|isa| isa.int8)).map_or(Precision::F32, |_| Precision::Int8)
    }
}

/// An inner loop, generic over the vector. `run` must be `#[inline(always)]` and must do no vector
/// work in a closure: only then is it compiled with the instruction set enabled.
pub(super) trait Kernel {
    /// # Safety
    /// The processor must have `V`, and the kernel's pointers must be as its fields describe.
    unsafe fn run<V: Lanes>(&self);
}

/// A [`Kernel`] that works with 8-bit codes.
pub(super) trait Int8Kernel {
    /// # Safety
    /// The processor must have `D`, and the kernel's pointers must be as its fields describe.
    unsafe fn run<D: Dot>(&self);
}

/// An instruction set that was found on this processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa {
    kind: Kind,
    name: &'static str,
    pub(super) lanes: usize,
    pub(super) tile_vectors: usize,
    /// Set if int8 multiplication is faster than f32 on this instruction set.
    pub(super) int8: Option<Int8Isa>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Int8Isa {
    kind: Int8Kind,
    /// [`Dot::LEAST`] and [`multiply::Multiply::IN_BLOCKS`].
    pub least: i16,
    pub in_blocks: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Int8Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx2Blocks,
    #[cfg(target_arch = "aarch64")]
    NeonDot,
    #[cfg(test)]
    Portable16,
    #[cfg(test)]
    Portable4,
}

/// Runs the kernel in a function of its own, which is compiled with these features enabled.
macro_rules! enter {
    ($kernel:ident: $kind:ident, $with:ty $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        #[inline(never)]
        unsafe fn enter<K: $kind>(kernel: &K) {
            // SAFETY: as for the call below.
            unsafe { kernel.run::<$with>() }
        }
        // SAFETY: only instruction sets that were detected are ever named, and the caller
        // guarantees the kernel.
        unsafe { enter($kernel) }
    }};
}

impl Isa {
    /// `int8` is `D`'s name, if the processor has it.
    fn of<D: Dot>(name: &'static str, kind: Kind, int8: Option<Int8Kind>) -> Self {
        Self {
            kind,
            name,
            lanes: D::V::COUNT,
            tile_vectors: D::V::TILE_VECTORS,
            int8: int8.map(|kind| Int8Isa {
                kind,
                least: D::LEAST,
                in_blocks: D::IN_BLOCKS,
            }),
        }
    }

    fn available() -> Vec<Self> {
        #[allow(unused_mut, reason = "other processors have none")]
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use multiply::x86::{Avx2Blocks, Avx512Vnni, AvxVnni};
            if is_x86_feature_detected!("avx512f") {
                let int8 = is_x86_feature_detected!("avx512vnni").then_some(Int8Kind::Avx512Vnni);
                found.push(Self::of::<Avx512Vnni>("avx512", Kind::Avx512, int8));
            }
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                if is_x86_feature_detected!("avxvnni") {
                    let int8 = Some(Int8Kind::AvxVnni);
                    found.push(Self::of::<AvxVnni>("avxvnni", Kind::Avx2, int8));
                }
                let int8 = Some(Int8Kind::Avx2Blocks);
                found.push(Self::of::<Avx2Blocks>("avx2", Kind::Avx2, int8));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            let has_dot = std::arch::is_aarch64_feature_detected!("dotprod");
            let int8 = has_dot.then_some(Int8Kind::NeonDot);
            found.push(Self::of::<multiply::arm::NeonDot>("neon", Kind::Neon, int8));
        }
        found
    }

    /// The real instruction sets, and portable stand-ins for the tiles of the others.
    #[cfg(test)]
    pub(super) fn under_test() -> Vec<Self> {
        use multiply::portable::Bytes;
        let (wide, narrow) = (Some(Int8Kind::Portable16), Some(Int8Kind::Portable4));
        let mut all = Self::available();
        all.push(Self::of::<Bytes<16, 0>>(
            "portable16",
            Kind::Portable16,
            wide,
        ));
        all.push(Self::of::<Bytes<4, -128>>(
            "portable4",
            Kind::Portable4,
            narrow,
        ));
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
        match self.kind {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => enter!(kernel: Kernel, lanes::x86::Avx512, "avx512f"),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => enter!(kernel: Kernel, lanes::x86::Avx2, "avx2,fma"),
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => enter!(kernel: Kernel, lanes::arm::Neon, "neon"),
            #[cfg(test)]
            Kind::Portable16 => enter!(kernel: Kernel, lanes::Portable<16>),
            #[cfg(test)]
            Kind::Portable4 => enter!(kernel: Kernel, lanes::Portable<4>),
        }
    }
}

impl Int8Isa {
    /// # Safety
    /// As for [`Isa::run`].
    #[inline(always)]
    pub unsafe fn run<K: Int8Kernel>(self, kernel: &K) {
        #[cfg(target_arch = "aarch64")]
        use multiply::arm::NeonDot;
        #[cfg(test)]
        use multiply::portable::Bytes;
        #[cfg(target_arch = "x86_64")]
        use multiply::x86::{Avx2Blocks, Avx512Vnni, AvxVnni};
        match self.kind {
            #[cfg(target_arch = "x86_64")]
            Int8Kind::Avx512Vnni => enter!(kernel: Int8Kernel, Avx512Vnni, "avx512f,avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Int8Kind::AvxVnni => enter!(kernel: Int8Kernel, AvxVnni, "avx2,fma,avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Int8Kind::Avx2Blocks => enter!(kernel: Int8Kernel, Avx2Blocks, "avx2,fma"),
            #[cfg(target_arch = "aarch64")]
            Int8Kind::NeonDot => enter!(kernel: Int8Kernel, NeonDot, "neon,dotprod"),
            #[cfg(test)]
            Int8Kind::Portable16 => enter!(kernel: Int8Kernel, Bytes<16, 0>),
            #[cfg(test)]
            Int8Kind::Portable4 => enter!(kernel: Int8Kernel, Bytes<4, -128>),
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
