//! Loops over slices, a register at a time.

use super::{Simd, V, dispatch, inlined};

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[inline(always)]
fn load_all<S: Simd, const N: usize>(simd: S, inputs: &[&[f64]; N], at: usize) -> [V<S>; N] {
    let mut registers = [V::splat(simd, 0.0); N];
    for (register, input) in registers.iter_mut().zip(inputs) {
        *register = V::load(simd, &input[at..]);
    }
    registers
}

/// The last, partial registers. Spare lanes repeat the last value, so they are as valid as the data.
#[inline(always)]
fn load_ends<S: Simd, const N: usize>(simd: S, inputs: &[&[f64]; N], at: usize) -> [V<S>; N] {
    let mut registers = [V::splat(simd, 0.0); N];
    for (register, input) in registers.iter_mut().zip(inputs) {
        *register = V::from_fn(simd, |lane| input[(at + lane).min(input.len() - 1)]);
    }
    registers
}

/// Writes `f(inputs)` to `outputs`, element by element. All slices are as long as the first input.
#[inline(always)]
pub fn map<S: Simd, const I: usize, const O: usize>(
    simd: S,
    inputs: [&[f64]; I],
    outputs: [&mut [f64]; O],
    f: impl Fn([V<S>; I]) -> [V<S>; O],
) {
    let len = inputs[0].len();
    let (inputs, mut outputs) = (inputs.map(|input| &input[..len]), outputs.map(|output| &mut output[..len]));
    let mut at = 0;
    while at + V::<S>::LANES <= len {
        // The inputs are often a block of a longer array.
        for line in (0..V::<S>::LANES).step_by(8) {
            inputs.iter().for_each(|input| prefetch(input.as_ptr().wrapping_add(at + line + 512)));
        }
        for (output, register) in outputs.iter_mut().zip(f(load_all(simd, &inputs, at))) {
            register.store(&mut output[at..]);
        }
        at += V::<S>::LANES;
    }
    // Registers abreast are for whole steps alone, which spares compiling their formula twice.
    assert!(S::REGISTERS == 1 || at == len);
    if S::REGISTERS == 1 && at < len {
        for (output, register) in outputs.iter_mut().zip(f(load_ends(simd, &inputs, at))) {
            output[at..].copy_from_slice(&register.as_slice()[..len - at]);
        }
    }
}

/// The sums of `f(inputs)` over the elements.
#[inline(always)]
pub fn fold<S: Simd, const I: usize, const O: usize>(
    simd: S,
    inputs: [&[f64]; I],
    f: impl Fn([V<S>; I]) -> [V<S>; O],
) -> [f64; O] {
    let len = inputs[0].len();
    let inputs = inputs.map(|input| &input[..len]);
    // Several chains, as each addition waits for the one before it.
    let (mut chains, mut at, step) = ([[V::splat(simd, 0.0); O]; 4], 0, 4 * V::<S>::LANES);
    let add = inlined!(|sums: &mut [V<S>; O], inputs: &[&[f64]; I], at: usize| {
        for (sum, term) in sums.iter_mut().zip(f(load_all(simd, inputs, at))) {
            *sum = *sum + term;
        }
    });
    while at + step <= len {
        let inputs = inputs.map(|input| &input[at..at + step]);
        for c in 0..4 {
            add(&mut chains[if O > 1 { c % 2 } else { c }], &inputs, c * V::<S>::LANES);
        }
        at += step;
    }
    let [mut sums, second, third, fourth] = chains;
    while at + V::<S>::LANES <= len {
        add(&mut sums, &inputs, at);
        at += V::<S>::LANES;
    }
    if at < len {
        let real = V::from_fn(simd, |lane| lane as f64).lt((len - at) as f64);
        for (sum, term) in sums.iter_mut().zip(f(load_ends(simd, &inputs, at))) {
            *sum = *sum + real.select(term, 0.0);
        }
    }
    let mut totals = [0.0; O];
    for (o, total) in totals.iter_mut().enumerate() {
        *total = if O > 1 { sums[o] + second[o] } else { sums[o] + second[o] + (third[o] + fourth[o]) }.total();
    }
    totals
}

pub fn sum(values: &[f64]) -> f64 {
    dispatch!(|simd| fold(simd, [values], |terms| terms)[0])
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    dispatch!(|simd| fold(simd, [a, b], inlined!(|[a, b]| [a * b]))[0])
}

pub fn divide(values: &mut [f64], by: f64) {
    dispatch!(|_| values.iter_mut().for_each(move |value| *value /= by))
}

/// y += a·x
pub fn axpy(a: f64, x: &[f64], y: &mut [f64]) {
    dispatch!(|_| y.iter_mut().zip(x).for_each(move |(y, x)| *y += a * x))
}
