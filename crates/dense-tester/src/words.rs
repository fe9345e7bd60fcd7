//! The values of flags, as SLATE spells them. The first spelling of each is the one that is printed.

use itertools::Itertools;
use shakedown_backend::{Diagonal, Side, Uplo, c64};
use shakedown_dense::check::Op;
use shakedown_dense::{GridOrder, Pivoting};
use shakedown_launcher::{BackendChoice, values};

use crate::case::Origin;

pub trait Word: Copy + PartialEq + 'static {
    const SPELLINGS: &[(&[&str], Self)];

    fn parse(text: &str) -> Result<Self, String> {
        let found =
            Self::SPELLINGS.iter().find(|(words, _)| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim())));
        let names = || Self::SPELLINGS.iter().map(|(words, _)| words[0]).join(" or ");
        found.map(|(_, choice)| *choice).ok_or_else(|| format!("expected {}", names()))
    }

    fn word(self) -> &'static str {
        Self::SPELLINGS.iter().find(|(_, choice)| *choice == self).map_or("", |(words, _)| words[0])
    }
}

macro_rules! words {
    ($($Type:ty: $([$($word:literal),+] => $value:expr),+;)+) => {
        $(impl Word for $Type {
            const SPELLINGS: &[(&[&str], Self)] = &[$((&[$($word),+], $value)),+];
        })+
    };
}

words! {
    BackendChoice: ["d", "dev", "device", "devices"] => Self::Gpu,
        ["h", "t", "n", "b", "host", "task", "nest", "batch", "hosttask", "hostnest", "hostbatch"] => Self::Cpu;
    Origin: ["h", "host"] => Self::Host, ["d", "dev", "device", "devices"] => Self::Device,
        ["s", "scalapack"] => Self::Scalapack;
    Uplo: ["l", "lower"] => Self::Lower, ["u", "upper"] => Self::Upper;
    Side: ["l", "left"] => Self::Left, ["r", "right"] => Self::Right;
    Diagonal: ["n", "nonunit"] => Self::Stored, ["u", "unit"] => Self::Unit;
    Op: ["n", "notrans"] => Self::Plain, ["t", "trans"] => Self::Transpose, ["c", "conj", "conjtrans"] => Self::Adjoint;
    GridOrder: ["c", "col"] => Self::Column, ["r", "row"] => Self::Row;
    Pivoting: ["PPLU", "partialpiv", "auto"] => Self::Partial, ["NoPiv"] => Self::None;
}

pub fn grid(text: &str) -> Result<(usize, usize), String> {
    let (p, q) = text.split_once(['x', 'X']).ok_or("expected PxQ, such as 2x4")?;
    let (p, q) = (values::positive(p)?, values::positive(q)?);
    p.checked_mul(q).map(|_| (p, q)).ok_or_else(|| "no job has that many ranks".into())
}

fn at_least(text: &str, least: f64) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= least);
    number.ok_or_else(|| format!("expected a number that is at least {least}"))
}

pub fn tolerance(text: &str) -> Result<f64, String> {
    at_least(text, 0.0)
}

pub fn cond(text: &str) -> Result<f64, String> {
    at_least(text, 1.0)
}

pub fn complex(text: &str) -> Result<c64, &'static str> {
    text.trim().parse().ok().filter(|z: &c64| z.is_finite()).ok_or("expected a number, such as 2 or 1.5-0.5i")
}
