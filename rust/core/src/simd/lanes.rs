use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::{Pod, Zeroable};
use pulp::Simd;

/// A storage type. All arithmetic is in f64.
pub trait Float: Pod + Into<f64> + Send + Sync {}
impl Float for f32 {}
impl Float for f64 {}

/// One register of f64 lanes, with operators, so that a formula reads like one.
#[derive(Clone, Copy)]
pub struct V<S: Simd>(S, S::f64s);

/// The outcome of a comparison in each lane. Any comparison with NaN is false.
#[derive(Clone, Copy)]
pub struct Mask<S: Simd>(S, S::m64s);

/// A register or a number, which fills every lane.
pub trait Operand<S: Simd>: Copy {
    fn lanes(self, simd: S) -> S::f64s;
}

impl<S: Simd> Operand<S> for V<S> {
    #[inline(always)]
    fn lanes(self, _: S) -> S::f64s {
        self.1
    }
}

impl<S: Simd> Operand<S> for f64 {
    #[inline(always)]
    fn lanes(self, simd: S) -> S::f64s {
        simd.splat_f64s(self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $instruction:ident),*) => {$(
        impl<S: Simd, O: Operand<S>> $trait<O> for V<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: O) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.lanes(self.0)))
            }
        }
        impl<S: Simd> $trait<V<S>> for f64 {
            type Output = V<S>;
            #[inline(always)]
            fn $method(self, other: V<S>) -> V<S> {
                other.constant(self).$method(other)
            }
        }
    )*};
}
operators!(Add add add_f64s, Sub sub sub_f64s, Mul mul mul_f64s, Div div div_f64s);

macro_rules! comparisons {
    ($($method:ident $instruction:ident),*) => {$(
        #[inline(always)]
        pub fn $method(self, other: impl Operand<S>) -> Mask<S> {
            Mask(self.0, self.0.$instruction(self.1, other.lanes(self.0)))
        }
    )*};
}

impl<S: Simd> Neg for V<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.neg_f64s(self.1))
    }
}

impl<S: Simd> V<S> {
    pub const LANES: usize = S::F64_LANES;

    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self(simd, simd.splat_f64s(value))
    }

    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.0, value)
    }

    #[inline(always)]
    pub fn from_fn(simd: S, lane: impl Fn(usize) -> f64) -> Self {
        let mut register = S::f64s::zeroed();
        let lanes: &mut [f64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut register));
        for (i, value) in lanes.iter_mut().enumerate() {
            *value = lane(i);
        }
        Self(simd, register)
    }

    /// The first `LANES` values.
    #[inline(always)]
    pub fn load<T: Float>(simd: S, values: &[T]) -> Self {
        let values = &values[..Self::LANES];
        if size_of::<T>() == size_of::<f64>() {
            Self(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(values)))
        } else {
            Self::from_fn(simd, |i| values[i].into())
        }
    }

    #[inline(always)]
    pub fn store(self, out: &mut [f64]) {
        out[..Self::LANES].copy_from_slice(self.as_slice());
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[f64] {
        bytemuck::cast_slice(std::slice::from_ref(&self.1))
    }

    /// Applies an integer operation to the bits of each lane. The compiler turns the loop into vector instructions.
    #[inline(always)]
    pub fn map_bits(mut self, operation: impl Fn(u64) -> u64) -> Self {
        for bits in bytemuck::cast_slice_mut::<_, u64>(std::slice::from_mut(&mut self.1)) {
            *bits = operation(*bits);
        }
        self
    }

    /// self·a + b, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, a: impl Operand<S>, b: impl Operand<S>) -> Self {
        Self(self.0, self.0.mul_add_e_f64s(self.1, a.lanes(self.0), b.lanes(self.0)))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.and_f64s(self.1, self.0.splat_f64s(f64::from_bits(u64::MAX >> 1))))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f64s(self.1))
    }

    /// The maximum. A NaN in `self` stays on every instruction set.
    #[inline(always)]
    pub fn at_least(self, low: impl Operand<S>) -> Self {
        self.lt(low).select(low, self)
    }

    /// The minimum. A NaN in `self` stays on every instruction set.
    #[inline(always)]
    pub fn at_most(self, high: impl Operand<S>) -> Self {
        self.gt(high).select(high, self)
    }

    #[inline(always)]
    pub fn total(self) -> f64 {
        self.0.reduce_sum_f64s(self.1)
    }

    /// Adds the total of each register to its place in `out`.
    #[inline(always)]
    pub fn add_totals(registers: [Self; 8], out: &mut [f64; 8]) {
        #[cfg(target_arch = "x86_64")]
        if Self::LANES >= 4 {
            for (registers, out) in registers.chunks_exact(Self::LANES).zip(out.chunks_exact_mut(Self::LANES)) {
                let simd = registers[0].0;
                (Self(simd, super::x86::totals::<S>(|i| registers[i].1)) + Self::load(simd, out)).store(out);
            }
            return;
        }
        for (register, out) in registers.iter().zip(out) {
            *out += register.total();
        }
    }

    comparisons!(lt less_than_f64s, le less_than_or_equal_f64s, eq equal_f64s);
    comparisons!(gt greater_than_f64s, ge greater_than_or_equal_f64s);
}

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub fn select(self, yes: impl Operand<S>, no: impl Operand<S>) -> V<S> {
        V(self.0, self.0.select_f64s(self.1, yes.lanes(self.0), no.lanes(self.0)))
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self(self.0, self.0.and_m64s(self.1, other.1))
    }

    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        Self(self.0, self.0.or_m64s(self.1, other.1))
    }
}
