//! The four scalar types, as Rust types and as a run-time value.

use std::fmt::{self, Debug, Display};
use std::ops::Neg;
use std::str::FromStr;

use bytemuck::Pod;
use num_traits::NumAssign;

use crate::BlasCall;

#[allow(non_camel_case_types)]
pub type c32 = num_complex::Complex<f32>;
#[allow(non_camel_case_types)]
pub type c64 = num_complex::Complex<f64>;

/// A scalar type, by its BLAS letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarType {
    S,
    D,
    C,
    Z,
}

impl ScalarType {
    pub const ALL: [Self; 4] = [Self::S, Self::D, Self::C, Self::Z];

    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C | Self::Z)
    }

    pub const fn is_double(self) -> bool {
        matches!(self, Self::D | Self::Z)
    }

    pub const fn bytes(self) -> usize {
        4 << (self.is_complex() as usize + self.is_double() as usize)
    }

    /// The gap between 1 and the next number.
    pub const fn epsilon(self) -> f64 {
        if self.is_double() { f64::EPSILON } else { f32::EPSILON as f64 }
    }

    pub const fn letter(self) -> char {
        ['s', 'd', 'c', 'z'][self as usize]
    }
}

impl Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.letter(), f)
    }
}

impl FromStr for ScalarType {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.trim().to_ascii_lowercase().as_str() {
            "s" | "f32" => Ok(Self::S),
            "d" | "f64" => Ok(Self::D),
            "c" | "c32" => Ok(Self::C),
            "z" | "c64" => Ok(Self::Z),
            _ => Err("expected s, d, c or z (or f32, f64, c32, c64)"),
        }
    }
}

/// Evaluates `$body` with `$T` standing for the Rust type that a [`ScalarType`] names.
#[macro_export]
macro_rules! with_scalar {
    ($scalar:expr, $T:ident => $body:expr) => {
        match $scalar {
            $crate::ScalarType::S => {
                type $T = f32;
                $body
            }
            $crate::ScalarType::D => {
                type $T = f64;
                $body
            }
            $crate::ScalarType::C => {
                type $T = $crate::c32;
                $body
            }
            $crate::ScalarType::Z => {
                type $T = $crate::c64;
                $body
            }
        }
    };
}

/// A real or complex floating-point number.
pub trait Scalar:
    Pod + Send + Sync + Debug + Display + NumAssign + Neg<Output = Self> + faer::traits::ComplexField
{
    const TYPE: ScalarType;
    /// The same field in double precision, for checks.
    type Wide: Scalar;
    /// The same field in single precision.
    type Narrow: Scalar;

    /// Rounds to this type. A real type drops `im`.
    fn from_parts(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;

    /// Implemented per type so that faer is compiled once, here, and not again in every program.
    #[doc(hidden)]
    fn run_host_blas(call: &BlasCall<Self>, threads: usize);

    #[inline(always)]
    fn from_real(re: f64) -> Self {
        Self::from_parts(re, 0.0)
    }

    #[inline(always)]
    fn cast<U: Scalar>(self) -> U {
        U::from_parts(self.re(), self.im())
    }

    #[inline(always)]
    fn widen(self) -> Self::Wide {
        self.cast()
    }

    #[inline(always)]
    fn conjugate(self) -> Self {
        if Self::TYPE.is_complex() { Self::from_parts(self.re(), -self.im()) } else { self }
    }

    /// The absolute value, without overflow. A NaN in either part gives NaN.
    #[inline(always)]
    fn modulus(self) -> f64 {
        let (re, im) = (self.re().abs(), self.im().abs());
        if !Self::TYPE.is_complex() {
            return re;
        }
        let (small, large) = if re < im { (re, im) } else { (im, re) };
        let ratio = if large == 0.0 { small } else { small / large };
        large * (1.0 + ratio * ratio).sqrt()
    }
}

macro_rules! scalar {
    ($T:ty, $name:ident, $Narrow:ty, $Wide:ty, |$re:ident, $im:pat_param| $build:expr, |$x:ident| $parts:expr) => {
        impl Scalar for $T {
            const TYPE: ScalarType = ScalarType::$name;
            type Wide = $Wide;
            type Narrow = $Narrow;

            #[inline(always)]
            fn from_parts($re: f64, $im: f64) -> Self {
                $build
            }

            #[inline(always)]
            fn re(self) -> f64 {
                let $x = self;
                $parts.0
            }

            #[inline(always)]
            fn im(self) -> f64 {
                let $x = self;
                $parts.1
            }

            #[inline(never)]
            fn run_host_blas(call: &BlasCall<Self>, threads: usize) {
                crate::cpu::blas::run(call, threads)
            }
        }
    };
}

scalar!(f32, S, f32, f64, |re, _| re as f32, |x| (f64::from(x), 0.0));
scalar!(f64, D, f32, f64, |re, _| re, |x| (x, 0.0));
scalar!(c32, C, c32, c64, |re, im| c32::new(re as f32, im as f32), |x| (f64::from(x.re), f64::from(x.im)));
scalar!(c64, Z, c32, c64, |re, im| c64::new(re, im), |x| (x.re, x.im));

/// The larger number, or NaN if either is. `f64::max` drops NaN, which would let a broken result pass a check.
#[inline]
pub fn max_or_nan(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_survives_moduli_and_maxima() {
        for z in [c64::new(f64::NAN, 0.0), c64::new(0.0, f64::NAN), c64::new(1.0, f64::NAN), c64::new(f64::NAN, 1.0)] {
            assert!(z.modulus().is_nan(), "{z}");
        }
        assert!(max_or_nan(f64::NAN, 1.0).is_nan() && max_or_nan(1.0, f64::NAN).is_nan());
    }

    #[test]
    fn modulus_does_not_overflow() {
        let scale = 2f64.powi(1000);
        assert_eq!(c64::new(3.0 * scale, -4.0 * scale).modulus(), 5.0 * scale);
        assert_eq!(c64::new(0.0, 0.0).modulus(), 0.0);
    }
}
