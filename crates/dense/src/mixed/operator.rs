//! A matrix in double precision, as refinement uses it: times vectors that every rank has, and narrowed.

use shakedown_backend::{Backend, Buffer, MatrixView, Result, Scalar, Stream, Uplo};

use super::Scaling;
use crate::hermitian::as_lower;
use crate::kernels::Combination;
use crate::lane::Scratch;
use crate::{Axis, Context, DenseKernels, Matrix, Part};

pub(super) struct Operator<'a, B: Backend, T> {
    pub context: &'a Context<'a, B>,
    pub a: Matrix<T>,
    /// The stored triangle, if it is Hermitian.
    triangle: Option<Uplo>,
}

impl<'a, B: Backend<Stream: DenseKernels>, T: Scalar> Operator<'a, B, T> {
    pub fn new(context: &'a Context<'a, B>, a: &Matrix<T>, triangle: Option<Uplo>) -> Self {
        assert_eq!(a.rows.len, a.cols.len, "a mixed solver needs a square matrix");
        match triangle {
            Some(uplo) if a.local.is_adjoint() => {
                Self { context, a: a.adjoint(), triangle: Some(uplo.flipped_if(true)) }
            }
            _ => Self { context, a: a.clone(), triangle },
        }
    }

    pub fn times(&self, x: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let (lane, a) = (&self.context.urgent, &self.a);
        lane.span("residual", || match self.triangle {
            Some(uplo) => self.apply(x, [&[a.rows, a.cols]; 2], |xy| lane.add_hermitian(a, uplo, false, xy)),
            None => self.apply(x, [&[a.cols], &[a.rows]], |[input, output]| {
                let input = MatrixView::packed(input, a.local.cols(), x.len());
                lane.gemm(T::one(), &a.local, &input, T::one(), &MatrixView::packed(output, a.local.rows(), x.len()))
            }),
        })
    }

    /// |A| x, or |A|ᵀ x.
    pub fn magnitudes_times(&self, x: Vec<f64>, is_transposed: bool) -> Result<Vec<f64>> {
        let (lane, a) = (&self.context.urgent, if is_transposed { &self.a.adjoint() } else { &self.a });
        let products = lane.span("norms", || match self.triangle {
            Some(uplo) => {
                self.apply(&[x], [&[self.a.rows, self.a.cols]; 2], |xy| lane.add_hermitian(&self.a, uplo, true, xy))
            }
            None => {
                self.apply(&[x], [&[a.cols], &[a.rows]], |[input, output]| lane.add_magnitudes(&a.local, input, output))
            }
        });
        Ok(products?.remove(0))
    }

    /// `add` gets the vectors dealt along each of the first axes, end to end, and adds to sums along each of the second.
    fn apply<V: Scalar>(
        &self,
        x: &[Vec<V>],
        [from, to]: [&[Axis]; 2],
        add: impl FnOnce([&Buffer<V>; 2]) -> Result<()>,
    ) -> Result<Vec<Vec<V>>> {
        let (context, lane) = (self.context, &self.context.urgent);
        let room = |axes: &[Axis], number| -> Result<_> {
            let whole =
                lane.scratch(Scratch::Vector(number), axes.iter().map(|axis| axis.local_len() * x.len()).sum())?;
            let mut rest = whole.clone();
            let part = |&axis: &Axis| {
                let part = MatrixView::packed(&rest, axis.local_len(), x.len());
                rest = rest.slice(axis.local_len() * x.len()..);
                (axis, part)
            };
            Ok((axes.iter().map(part).collect::<Vec<_>>(), whole))
        };
        let ((inputs, input), (outputs, output)) = (room(from, 0)?, room(to, 1)?);
        lane.fill_bytes(&output, 0)?;
        inputs.iter().try_for_each(|(axis, part)| context.upload_rows(*axis, x, part))?;
        add([&input, &output])?;
        let mut y = vec![vec![V::zero(); self.a.rows.len]; x.len()];
        outputs.iter().try_for_each(|(axis, part)| context.add_rows(*axis, part, &mut y))?;
        context.sum_vectors(y)
    }

    /// The scaled matrix in single precision: the lower triangle of a Hermitian one. A general one is stored by rows, which
    /// makes its swaps cheap.
    pub fn narrowed(&self, scaling: &Scaling) -> Result<Matrix<T::Narrow>> {
        let (lane, a) = (&self.context.urgent, self.triangle.map_or(self.a.clone(), |uplo| as_lower(uplo, &self.a)));
        let row_scales = self.context.upload_column(a.rows, &scaling.rows, Scratch::Vector(0))?;
        let column_scales = self.context.upload_column(a.cols, &scaling.columns, Scratch::Vector(1))?;
        let by_rows = self.triangle.is_none();
        let low = Matrix {
            grid: a.grid,
            rows: a.rows,
            cols: a.cols,
            local: self.context.comm().agree(lane.oriented(
                Scratch::Narrowed,
                (a.local.rows(), a.local.cols()),
                by_rows,
            ))?,
        };
        let blocks: Vec<_> = match self.triangle {
            Some(_) => a.cols.mine(a.cols.all()).map(|k| (a.rows.from(k.start), k)).collect(),
            None => vec![(a.rows.all(), a.cols.all())],
        };
        for (rows, cols) in blocks {
            let how = Combination {
                part: if self.triangle.is_some() && a.rows.owns(rows.start) { Part::Lower } else { Part::All },
                row_scales: Some(row_scales.buffer().slice(a.rows.local(rows.clone()))),
                column_scales: Some(column_scales.buffer().slice(a.cols.local(cols.clone()))),
                ..Combination::copy()
            };
            lane.combine(&a.part(rows.clone(), cols.clone()), &low.part(rows, cols), how)?;
        }
        Ok(low)
    }
}
