//! A rank's copy of a few columns, and products of two such panels.

use std::ops::Range;

use itertools::Itertools;
use shakedown_backend::{Backend, MatrixView, Result, Scalar};

use crate::kernels::{Halves, Halving};
use crate::lane::{Lane, Scratch};
use crate::{Axis, DenseKernels, Precision};

/// The rows in `range` that `axis` gives this rank.
pub(crate) struct Panel<T> {
    pub axis: Axis,
    pub range: Range<usize>,
    pub whole: MatrixView<T>,
    halves: Option<Halves>,
}

impl<T: Scalar> Panel<T> {
    pub fn new(axis: Axis, range: Range<usize>, whole: MatrixView<T>) -> Self {
        Self { axis, range, whole, halves: None }
    }

    fn rows_of(&self, range: Range<usize>) -> Range<usize> {
        let (rows, origin) = (self.axis.local(range), self.axis.local_index(self.range.start));
        rows.start - origin..rows.end - origin
    }

    pub fn part(&self, range: Range<usize>) -> MatrixView<T> {
        self.whole.block(self.rows_of(range), ..)
    }

    /// Pairs some of its tiles with their places in `packed`, which has them one after another. Neighbours are joined.
    pub fn runs(
        &self,
        tiles: &[Range<usize>],
        packed: &MatrixView<T>,
    ) -> impl Iterator<Item = (MatrixView<T>, MatrixView<T>)> {
        let rows = tiles.iter().map(|tile| self.rows_of(tile.clone()));
        let runs = rows.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) });
        runs.scan(0, |end, run| {
            let place = std::mem::replace(end, *end + run.len())..*end;
            Some((self.whole.block(run, ..), packed.block(place, ..)))
        })
    }

    pub fn has_halves(&self) -> bool {
        self.halves.is_some()
    }
}

impl<B: Backend<Stream: DenseKernels>> Lane<'_, B> {
    /// Makes a panel of a factor ready for [`Self::multiply`]. It `is_first` if it matches the rows of the result as that is
    /// stored.
    pub fn in_precision<T: Scalar>(
        &self,
        panel: Panel<T>,
        precision: Precision,
        is_first: bool,
        room: Scratch,
    ) -> Result<Panel<T>> {
        if precision.has_halves() { self.halved(panel, precision.halving(is_first), room) } else { Ok(panel) }
    }

    pub fn halved<T: Scalar>(&self, panel: Panel<T>, how: Halving, room: Scratch) -> Result<Panel<T>> {
        let halves = Halves::new(&panel.whole, how, |size| self.matrix(room, size))?;
        self.halve(&panel.whole, &halves).map(|()| Panel { halves: Some(halves), ..panel })
    }

    /// C = α left rightᴴ + βC, for some rows of each panel.
    pub fn multiply<T: Scalar>(
        &self,
        [alpha, beta]: [f64; 2],
        (left, rows): (&Panel<T>, Range<usize>),
        (right, cols): (&Panel<T>, Range<usize>),
        c: &MatrixView<T>,
    ) -> Result<()> {
        match (&left.halves, &right.halves) {
            _ if c.is_empty() => Ok(()),
            (Some(of_left), Some(of_right)) => {
                let factors = [of_left.rows(left.rows_of(rows)), of_right.rows(right.rows_of(cols))];
                self.multiply_halves([alpha, beta], factors, c)
            }
            _ => self.gemm(T::from_real(alpha), &left.part(rows), &right.part(cols).adjoint(), T::from_real(beta), c),
        }
    }
}
