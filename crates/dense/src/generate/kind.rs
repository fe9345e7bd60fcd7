//! The names of test matrices, such as `svd_geo` or `rand_dominant_zerocol3`.

use std::fmt::{self, Display};
use std::str::FromStr;

use itertools::Itertools;
use shakedown_backend::{Random, ScalarType};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Rand,
    Rands,
    Randn,
    Zeros,
    Ones,
    Identity,
    Diag,
    Svd,
    Poev,
    Hilb,
    Gfpp,
}

const FAMILIES: [(&str, Family); 11] = [
    ("rand", Family::Rand),
    ("rands", Family::Rands),
    ("randn", Family::Randn),
    ("zeros", Family::Zeros),
    ("ones", Family::Ones),
    ("identity", Family::Identity),
    ("diag", Family::Diag),
    ("svd", Family::Svd),
    ("poev", Family::Poev),
    ("hilb", Family::Hilb),
    ("gfpp", Family::Gfpp),
];

/// Values from 1 down to 1 / cond. The flag reverses their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Spectrum {
    Logrand,
    Arith(bool),
    Geo(bool),
    Cluster0(bool),
    Cluster1(bool),
}

const SPECTRA: [(&str, Spectrum); 9] = [
    ("logrand", Spectrum::Logrand),
    ("arith", Spectrum::Arith(false)),
    ("geo", Spectrum::Geo(false)),
    ("cluster0", Spectrum::Cluster0(false)),
    ("cluster1", Spectrum::Cluster1(false)),
    ("rarith", Spectrum::Arith(true)),
    ("rgeo", Spectrum::Geo(true)),
    ("rcluster0", Spectrum::Cluster0(true)),
    ("rcluster1", Spectrum::Cluster1(true)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scale {
    Small,
    Large,
}

const SCALES: [(&str, Scale); 2] = [("small", Scale::Small), ("large", Scale::Large)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum ZeroColumn {
    Number(usize),
    Fraction(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub(super) family: Family,
    pub(super) spectrum: Option<Spectrum>,
    pub(super) is_dominant: bool,
    scale: Option<Scale>,
    zero_column: Option<ZeroColumn>,
}

impl Spectrum {
    pub fn at(self, i: usize, count: usize, cond: f64, random: Random) -> f64 {
        let along = |is_reversed| (if is_reversed { count - 1 - i } else { i }) as f64 / (count - 1).max(1) as f64;
        match self {
            Self::Logrand => cond.powf(-random.fork(0).unit(i as u64)),
            Self::Arith(is_reversed) => 1.0 - along(is_reversed) + along(is_reversed) / cond,
            Self::Geo(is_reversed) => cond.powf(-along(is_reversed)),
            Self::Cluster0(is_reversed) => cond.powf(-along(is_reversed).ceil()),
            Self::Cluster1(is_reversed) => cond.powf(-along(is_reversed).floor()),
        }
    }
}

impl Kind {
    pub const RAND: Self =
        Self { family: Family::Rand, spectrum: None, is_dominant: false, scale: None, zero_column: None };
    pub const RAND_DOMINANT: Self = Self { is_dominant: true, ..Self::RAND };

    /// Whether the condition number is the caller's to choose.
    pub fn has_spectrum(self) -> bool {
        matches!(self.family, Family::Diag | Family::Svd | Family::Poev)
    }

    /// Whether it must be square.
    pub fn is_hermitian(self) -> bool {
        self.family == Family::Poev
    }

    /// Whether it keeps a matrix of its size. The others are formulas.
    pub fn is_stored(self) -> bool {
        !matches!(self.family, Family::Rand | Family::Rands)
    }

    /// Whether one of `count` columns is meant to be a combination of those before it.
    pub fn has_dependent_column(self, count: usize) -> bool {
        let by_family = match self.family {
            Family::Zeros if !self.is_dominant => Some(0),
            Family::Ones if !self.is_dominant => Some(1),
            _ => None,
        };
        by_family.into_iter().chain(self.zero_column(count)).any(|column| column < count)
    }

    pub fn misses_its_zero_column(self, count: usize) -> bool {
        matches!(self.zero_column, Some(ZeroColumn::Number(column)) if column >= count)
    }

    pub(super) fn zero_column(self, count: usize) -> Option<usize> {
        let column = match self.zero_column? {
            ZeroColumn::Number(column) => column,
            ZeroColumn::Fraction(fraction) => (fraction * count.saturating_sub(1) as f64).round() as usize,
        };
        (column < count).then_some(column)
    }

    /// `_small` and `_large` are the square roots of the least normal number and of its reciprocal.
    pub(super) fn scale(self, scalar: ScalarType) -> f64 {
        let small = if scalar.is_double() { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }.sqrt();
        self.scale.map_or(1.0, |scale| if scale == Scale::Small { small } else { small.recip() })
    }
}

fn named<V: Copy>(table: &[(&str, V)], name: &str) -> Option<V> {
    table.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

fn name_of<V: PartialEq>(table: &[(&'static str, V)], value: Option<V>) -> Option<&'static str> {
    table.iter().find(|(_, known)| Some(known) == value.as_ref()).map(|(name, _)| *name)
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let mut words = text.split('_');
        let family = words.next().and_then(|word| named(&FAMILIES, word));
        let family =
            family.ok_or_else(|| format!("the kinds are {}", FAMILIES.iter().map(|(name, _)| name).join(", ")))?;
        let mut kind = Self { family, ..Self::RAND };
        for word in words {
            let is_repeated = if let Some(spectrum) = named(&SPECTRA, word).filter(|_| kind.has_spectrum()) {
                kind.spectrum.replace(spectrum).is_some()
            } else if let Some(scale) = named(&SCALES, word) {
                kind.scale.replace(scale).is_some()
            } else if let Some(place) = word.strip_prefix("zerocol") {
                let fraction =
                    || place.parse().ok().filter(|part| (0.0..=1.0).contains(part)).map(ZeroColumn::Fraction);
                let place = place.parse().ok().map(ZeroColumn::Number).or_else(fraction);
                kind.zero_column
                    .replace(place.ok_or("_zerocol needs a column from 0, or a fraction such as 0.5")?)
                    .is_some()
            } else if word == "dominant" {
                std::mem::replace(&mut kind.is_dominant, true)
            } else {
                let spectra = SPECTRA.iter().map(|(name, _)| name).join(", _");
                return Err(format!(
                    "_{word} is not _dominant, _small, _large or _zerocolN, nor for diag, svd or poev one of _{spectra}"
                ));
            };
            if is_repeated {
                return Err(format!("_{word} conflicts with an earlier modifier"));
            }
        }
        Ok(kind)
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (family, spectrum) = (name_of(&FAMILIES, Some(self.family)), name_of(&SPECTRA, self.spectrum));
        let words = [family, spectrum, name_of(&SCALES, self.scale), self.is_dominant.then_some("dominant")];
        write!(f, "{}", words.into_iter().flatten().join("_"))?;
        match self.zero_column {
            Some(ZeroColumn::Number(column)) => write!(f, "_zerocol{column}"),
            Some(ZeroColumn::Fraction(fraction)) => write!(f, "_zerocol{fraction:?}"),
            None => Ok(()),
        }
    }
}
