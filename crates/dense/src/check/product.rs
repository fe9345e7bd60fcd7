//! A distributed matrix times a few vectors that every rank has.

use std::ops::Range;

use rayon::prelude::*;
use shakedown_backend::cpu::vectorized;
use shakedown_backend::{Backend, MatrixView, Result, Scalar, Stream, max_or_nan};

use super::{Checker, Columns, Op, Operand};
use crate::{Axis, DenseKernels, Input, Part};

/// The rows that one thread takes. Their sums stay in its first-level cache.
const HEIGHT: usize = 128;
/// Columns are summed in groups, which keeps the check's own rounding far below its tolerance.
const GROUP: usize = 128;

/// Writes some elements of a column, given the first one's position as stored and in the matrix.
type Read<'a, W> = &'a (dyn Fn([(usize, usize); 2], &mut [W]) + Sync);

/// One rank's share of a product, while it is summed.
struct Partial<'a, W> {
    axes: (Axis, Axis),
    x: &'a Columns<W>,
    result: Columns<W>,
    /// What rounding has dropped from the result so far.
    dropped: Vec<W>,
    column_norms: Vec<f64>,
}

impl<W: Scalar> Partial<'_, W> {
    /// Adds some local rows and columns.
    fn add(&mut self, [rows, columns]: [Range<usize>; 2], read: Read<W>) {
        let ((down, across), x, zeros) = (self.axes, self.x, || (Vec::new(), vec![0.0; columns.len()]));
        let runs: Vec<_> = down.tiles(rows).flat_map(|tile| Axis { nb: HEIGHT, ..down }.tiles(tile)).collect();
        let add_run = |(mut totals, mut norms): (Vec<_>, Vec<f64>), run: Range<usize>| {
            let (top, mut total) = (down.global_index(run.start), vec![[W::zero(); HEIGHT]; x.width]);
            for (group, norms) in columns.clone().step_by(GROUP).zip(norms.chunks_mut(GROUP)) {
                let (mut sums, mut column) = (vec![[W::zero(); HEIGHT]; x.width], [W::zero(); HEIGHT]);
                for (j, norm) in (group..).zip(norms) {
                    let global_j = across.global_index(j);
                    read([(run.start, j), (top, global_j)], &mut column[..run.len()]);
                    *norm += add_multiples(&column, |vector| x.at(global_j, vector), &mut sums);
                }
                total.as_flattened_mut().iter_mut().zip(sums.as_flattened()).for_each(|(total, &sum)| *total += sum);
            }
            totals.push((top..top + run.len(), total));
            (totals, norms)
        };
        let join = |(mut totals, norms): (Vec<_>, Vec<f64>), (more, other): (Vec<_>, Vec<f64>)| {
            totals.extend(more);
            (totals, norms.into_iter().zip(other).map(|(a, b)| a + b).collect())
        };
        let (totals, norms) = runs.into_par_iter().fold(zeros, add_run).reduce(zeros, join);
        columns.zip(norms).for_each(|(j, norm)| self.column_norms[across.global_index(j)] += norm);
        for (rows, total) in totals {
            for (vector, total) in total.iter().enumerate() {
                for (place, &term) in rows.clone().map(|i| i + vector * down.len).zip(total) {
                    let (before, term) = (self.result.values[place], term + self.dropped[place]);
                    self.result.values[place] = before + term;
                    self.dropped[place] = term - (self.result.values[place] - before);
                }
            }
        }
    }
}

/// Adds a multiple of `column` to each of `sums`, and returns the column's 1-norm.
fn add_multiples<W: Scalar>(column: &[W; HEIGHT], factor_of: impl Fn(usize) -> W, sums: &mut [[W; HEIGHT]]) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            let (column, mut norms) = (*column, [0.0; 8]);
            for (vector, sums) in sums.iter_mut().enumerate() {
                let factor = factor_of(vector);
                for i in 0..HEIGHT {
                    sums[i] += column[i] * factor;
                }
            }
            for values in column.as_chunks::<8>().0 {
                for lane in 0..8 {
                    norms[lane] += values[lane].modulus();
                }
            }
            norms.iter().sum()
        },
    )
}

impl<T: Scalar> Operand<T> {
    /// Applies its mask and conjugation to some elements of a column, from (i, j) down.
    fn finish(&self, (i, j): (usize, usize), values: &mut [T::Wide]) {
        let (kept, one) =
            (self.part.transposed_if(self.is_transposed).rows(i..i + values.len(), j), Scalar::from_real(1.0));
        values[..kept.start - i].fill(Scalar::from_real(0.0));
        values[kept.end - i..].fill(Scalar::from_real(0.0));
        if self.has_unit_diagonal && kept.contains(&j) {
            values[j - i] = one;
        }
        if self.is_conjugated {
            values.iter_mut().for_each(|value| *value = value.conjugate());
        }
    }
}

impl<B: Backend<Stream: DenseKernels>> Checker<'_, B> {
    /// The product, and the norm of the matrix.
    pub(super) fn times<T: Scalar>(&self, a: &Operand<T>, x: &Columns<T::Wide>) -> Result<(Columns<T::Wide>, f64)> {
        assert_eq!(a.size().1, x.height);
        let (mut result, mut norms) = self.local_product(a, x)?;
        if a.is_mirrored {
            let part = if a.part == Part::Lower { Part::StrictlyLower } else { Part::StrictlyUpper };
            let (mirrored, more) = self.local_product(&Operand { part, ..a.under(Op::Adjoint) }, x)?;
            result = result.plus(&mirrored);
            norms.iter_mut().zip(more).for_each(|(norm, more)| *norm += more);
        }
        self.context.comm().sum(bytemuck::cast_slice_mut(&mut result.values))?;
        self.context.comm().sum(&mut norms)?;
        Ok((result, norms.into_iter().fold(0.0, max_or_nan)))
    }

    fn local_product<T: Scalar>(&self, a: &Operand<T>, x: &Columns<T::Wide>) -> Result<(Columns<T::Wide>, Vec<f64>)> {
        fn turned<V>((first, second): (V, V), turn: bool) -> (V, V) {
            if turn { (second, first) } else { (first, second) }
        }
        let (turn, (height, width)) = (a.is_transposed, (a.axes.0.local_len(), a.axes.1.local_len()));
        let result = Columns::from_fn(a.size().0, x.width, |_, _| Scalar::from_real(0.0));
        let (dropped, column_norms) = (result.values.clone(), vec![0.0; x.height]);
        let mut partial = Partial { axes: turned(a.axes, turn), x, result, dropped, column_norms };
        match &a.input {
            Input::Formula(generator) => {
                partial.add(turned((0..height, 0..width), turn).into(), &|[_, place], values| {
                    generator.fill::<T, _>(turned(place, turn), turn, values);
                    a.finish(place, values);
                })
            }
            // It comes to the host a strip at a time.
            Input::Stored(matrix) => {
                let (stream, widest) = (self.context.stream(), matrix.strips().next().map_or(0, |strip| strip.len()));
                let landing = self.context.backend().alloc_pinned::<T>(height * widest)?;
                for strip in matrix.strips() {
                    let target = MatrixView::packed(&landing, height, strip.len());
                    stream.copy_matrix(&matrix.local.block(.., strip.clone()), &target).and_then(|()| stream.sync())?;
                    let (stored, left) = (&*landing.read(), strip.start);
                    partial.add(turned((0..height, strip), turn).into(), &|[local, place], values| {
                        let (i, j) = turned(local, turn);
                        let from = &stored[i + (j - left) * height..];
                        match turn {
                            true => values
                                .iter_mut()
                                .zip(from.iter().step_by(height))
                                .for_each(|(to, from)| *to = from.widen()),
                            false => values.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen()),
                        }
                        a.finish(place, values);
                    });
                }
            }
        }
        Ok((partial.result, partial.column_norms))
    }
}
