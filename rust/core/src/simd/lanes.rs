use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::{Pod, Zeroable};
use pulp::Simd as _;

use super::inlined;

/// A storage type. All arithmetic is in f64.
pub trait Float: Pod + Into<f64> + Send + Sync {}
impl Float for f32 {}
impl Float for f64 {}

/// An instruction set, and how many of its registers act as one.
pub trait Simd: Copy {
    type Set: pulp::Simd;
    type Each<T: Copy>: Copy + AsRef<[T]> + AsMut<[T]>;
    const REGISTERS: usize;

    fn set(self) -> Self::Set;
    fn each<T: Copy>(register: impl Fn(usize) -> T) -> Self::Each<T>;

    /// `N` registers in step. A long formula is a chain of dependent instructions, and one chain leaves the
    /// processor mostly idle.
    #[inline(always)]
    fn abreast<const N: usize>(self) -> Abreast<Self::Set, N> {
        Abreast(self.set())
    }
}

#[derive(Clone, Copy)]
pub struct Abreast<P, const N: usize>(pub P);

impl<P: pulp::Simd, const N: usize> Simd for Abreast<P, N> {
    type Set = P;
    type Each<T: Copy> = [T; N];
    const REGISTERS: usize = N;

    #[inline(always)]
    fn set(self) -> P {
        self.0
    }

    #[inline(always)]
    fn each<T: Copy>(register: impl Fn(usize) -> T) -> [T; N] {
        let (mut all, mut i) = ([register(0); N], 1);
        while i < N {
            all[i] = register(i);
            i += 1;
        }
        all
    }
}

type Register<S> = <<S as Simd>::Set as pulp::Simd>::f64s;

/// Lanes of f64, with operators, so that a formula reads like one.
#[derive(Clone, Copy)]
pub struct V<S: Simd>(S, S::Each<Register<S>>);

/// The outcome of a comparison in each lane. Any comparison with NaN is false.
#[derive(Clone, Copy)]
pub struct Mask<S: Simd>(S, S::Each<<S::Set as pulp::Simd>::m64s>);

/// Lanes or a number, which fills every lane.
pub trait Operand<S: Simd>: Copy {
    fn lanes(self, simd: S) -> V<S>;
}

impl<S: Simd> Operand<S> for V<S> {
    #[inline(always)]
    fn lanes(self, _: S) -> Self {
        self
    }
}

impl<S: Simd> Operand<S> for f64 {
    #[inline(always)]
    fn lanes(self, simd: S) -> V<S> {
        V::splat(simd, self)
    }
}

/// Applies an instruction to each register of its operands.
macro_rules! apply {
    ($result:ident, $instruction:ident, $first:expr $(, $other:expr)*) => {
        $result($first.0, S::each(inlined!(|i| $first.0.set().$instruction($first.1.as_ref()[i] $(, $other.1.as_ref()[i])*))))
    };
}

macro_rules! operators {
    ($($trait:ident $method:ident $instruction:ident),*) => {$(
        impl<S: Simd, O: Operand<S>> $trait<O> for V<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: O) -> Self {
                apply!(V, $instruction, self, other.lanes(self.0))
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
            apply!(Mask, $instruction, self, other.lanes(self.0))
        }
    )*};
}

impl<S: Simd> Neg for V<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        apply!(V, neg_f64s, self)
    }
}

impl<S: Simd> V<S> {
    pub const LANES: usize = S::REGISTERS * S::Set::F64_LANES;

    /// `LANES`, where the type has no name.
    #[inline(always)]
    pub fn width(_: S) -> usize {
        Self::LANES
    }

    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        let register = simd.set().splat_f64s(value);
        Self(simd, S::each(inlined!(|_| register)))
    }

    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.0, value)
    }

    #[inline(always)]
    pub fn from_fn(simd: S, lane: impl Fn(usize) -> f64) -> Self {
        let register = inlined!(|r: usize| {
            let mut register = Register::<S>::zeroed();
            let lanes: &mut [f64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut register));
            for (i, value) in lanes.iter_mut().enumerate() {
                *value = lane(r * S::Set::F64_LANES + i);
            }
            register
        });
        Self(simd, S::each(register))
    }

    /// The first `LANES` values.
    #[inline(always)]
    pub fn load<T: Float>(simd: S, values: &[T]) -> Self {
        let values = &values[..Self::LANES];
        if size_of::<T>() == size_of::<f64>() {
            let (bytes, size) = (bytemuck::cast_slice::<T, u8>(values), size_of::<Register<S>>());
            Self(simd, S::each(inlined!(|r| bytemuck::pod_read_unaligned(&bytes[r * size..][..size]))))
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
        bytemuck::cast_slice(self.1.as_ref())
    }

    /// Applies an integer operation to the bits of each lane. The compiler turns the loop into vector instructions.
    #[inline(always)]
    pub fn map_bits(self, operation: impl Fn(u64) -> u64) -> Self {
        let register = inlined!(|r: usize| {
            let mut register = [self.1.as_ref()[r]];
            for bits in bytemuck::cast_slice_mut::<_, u64>(&mut register) {
                *bits = operation(*bits);
            }
            register[0]
        });
        Self(self.0, S::each(register))
    }

    /// self·a + b, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, a: impl Operand<S>, b: impl Operand<S>) -> Self {
        apply!(V, mul_add_e_f64s, self, a.lanes(self.0), b.lanes(self.0))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        apply!(V, and_f64s, self, self.constant(f64::from_bits(u64::MAX >> 1)))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        apply!(V, sqrt_f64s, self)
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
        let (set, registers) = (self.0.set(), self.1.as_ref());
        let mut sum = registers[0];
        for register in &registers[1..] {
            sum = set.add_f64s(sum, *register);
        }
        set.reduce_sum_f64s(sum)
    }

    /// The sum of its registers.
    #[inline(always)]
    pub fn folded(self) -> V<Abreast<S::Set, 1>> {
        let (set, registers) = (self.0.set(), self.1.as_ref());
        let mut sum = registers[0];
        for register in &registers[1..] {
            sum = set.add_f64s(sum, *register);
        }
        V(Abreast(set), [sum])
    }

    /// max(self, 0). It is not finite unless `self` is, and stores faster than a select.
    #[inline(always)]
    pub fn rectified(self) -> Self {
        0.5 * (self + self.abs())
    }

    /// Adds the total of each register to its place in `out`.
    #[inline(always)]
    pub fn add_totals(registers: [Self; 8], out: &mut [f64; 8]) {
        for (registers, out) in registers.chunks_exact(Self::LANES).zip(out.chunks_exact_mut(Self::LANES)) {
            #[cfg(target_arch = "x86_64")]
            if let Some(totals) =
                super::x86::totals(registers[0].0.set(), inlined!(|i: usize| registers[i].1.as_ref()[0]))
            {
                let simd = registers[0].0;
                (Self(simd, S::each(|_| totals)) + Self::load(simd, out)).store(out);
                continue;
            }
            for (register, out) in registers.iter().zip(out) {
                *out += register.total();
            }
        }
    }

    comparisons!(lt less_than_f64s, le less_than_or_equal_f64s, eq equal_f64s);
    comparisons!(gt greater_than_f64s, ge greater_than_or_equal_f64s);
}

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub fn select(self, yes: impl Operand<S>, no: impl Operand<S>) -> V<S> {
        apply!(V, select_f64s, self, yes.lanes(self.0), no.lanes(self.0))
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        apply!(Mask, and_m64s, self, other)
    }

    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        apply!(Mask, or_m64s, self, other)
    }
}
