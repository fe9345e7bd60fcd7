//! What every routine's measurement needs: its matrices and the clock.

use shakedown_backend::{BackendKind, Diagonal, Error, MatrixView, Result, Scalar, Stream};
use shakedown_dense::check::{Checker, Op, Operand};
use shakedown_dense::vendor::VendorSolvers;
use shakedown_dense::{Context, Input, Matrix, Part, Wanted};
use shakedown_launcher::Job;
use shakedown_report::{Timing, scientific, trace_json};

use super::Whose;
use crate::case::{Case, Origin, Setup};
use crate::flags::DenseTester;
use crate::routine::Family;

/// An input, and the matrix that a routine gets it in.
pub struct Slot<T> {
    operand: usize,
    input: Input<T>,
    pub matrix: Matrix<T>,
    /// The matrix, with more rows where the solution that replaces it has more.
    pub room: Matrix<T>,
}

impl<T: Scalar> Slot<T> {
    /// What the matrix held before the routine.
    pub fn given(&self) -> Operand<T> {
        Operand::new(&self.input, &self.matrix)
    }
}

pub(super) struct Bench<'a, B: VendorSolvers, T> {
    pub job: &'a Job<'a, B>,
    pub flags: &'a DenseTester,
    pub case: &'a Case,
    pub whose: Whose,
    pub context: Context<'a, B>,
    pub slots: Vec<Slot<T>>,
}

impl<'a, B: VendorSolvers, T: Scalar> Bench<'a, B, T> {
    pub fn new(
        job: &'a Job<'a, B>,
        flags: &'a DenseTester,
        (case, setup): (&'a Case, &Setup),
        whose: Whose,
        context: Context<'a, B>,
    ) -> Result<Self> {
        let (grid, nb) = (if whose == Whose::Ours { setup.grid } else { setup.lead_alone }, setup.nb);
        let slot = |(operand, sizes)| {
            let (size, random) = (case.shape(sizes), job.random().fork(operand as u64));
            let wanted = Wanted { grid, size, nb, is_hermitian: case.is_hermitian(operand), random, cond: case.cond() };
            let mut input = case.sources[operand].input::<B, T>(&context, wanted)?;
            if let (Input::Formula(generator), 0, Diagonal::Unit) = (&mut input, operand, case.diagonal) {
                // A random triangle with a unit diagonal has an inverse that overflows.
                *generator = generator.shrunk(size.0);
            }
            let room = context.matrix(grid, case.room(operand, sizes), nb)?;
            Ok(Slot { operand, input, matrix: room.leading(size.0, size.1), room })
        };
        let slots = case.operands().into_iter().map(slot).collect::<Result<_>>()?;
        let bench = Self { job, flags, case, whose, context, slots };
        bench.slots.iter().try_for_each(|slot| bench.admit(slot)).map(|()| bench)
    }

    /// Only one triangle of a Hermitian matrix is read, so a file that has something else in the other is refused.
    fn admit(&self, slot: &Slot<T>) -> Result<()> {
        let (source, name) = (&self.case.sources[slot.operand], ["A", "B", "C"][slot.operand]);
        if source.file().is_some() && self.case.is_hermitian(slot.operand) {
            let asymmetry = self.checker().asymmetry(&slot.given())?;
            if asymmetry > 25.0 * T::TYPE.epsilon() {
                let (what, routine) = (if T::TYPE.is_complex() { "Hermitian" } else { "symmetric" }, self.case.routine);
                return Err(self.job.comm().common_error(Error::input(format!(
                    "{source} is not {what} (it is off by {}), as {routine} needs: if it holds one triangle, its banner must say so",
                    scientific(asymmetry)
                ))));
            }
        }
        if self.flags.verbose > 0 {
            self.context.load(&slot.input, &slot.matrix)?;
            self.describe(name, &slot.matrix)?;
        }
        Ok(())
    }

    pub fn checker(&self) -> Checker<'_, B> {
        Checker { context: &self.context, random: self.job.random().fork(3) }
    }

    /// A matrix that is dealt like the inputs.
    pub fn new_matrix(&self, size: (usize, usize)) -> Result<Matrix<T>> {
        self.context.matrix(self.slots[0].matrix.grid, size, self.slots[0].matrix.rows.nb)
    }

    /// The view of an input under its `--trans`. BLAS has no plain transpose of a complex matrix, so that is conjugated first.
    pub fn transposed(&self, slot: usize) -> Result<Matrix<T>> {
        let (matrix, op) = (&self.slots[slot].matrix, self.case.ops[slot]);
        if op == Op::Transpose && T::TYPE.is_complex() {
            self.context.conjugate(matrix)?;
        }
        Ok(if op == Op::Plain { matrix.clone() } else { matrix.adjoint() })
    }

    /// What a routine must not read is NaN, so that any use of it fails the check.
    fn load(&self, Slot { operand, input, matrix, room }: &Slot<T>) -> Result<()> {
        let (nan, other) = ([T::from_real(f64::NAN); 2], self.case.uplo.flipped_if(true));
        if room.size() != matrix.size() {
            self.context.set(room, Part::All, nan)?;
        }
        self.context.load(input, matrix)?;
        match (self.case.routine.family(), operand, self.case.diagonal) {
            (Family::Trsm, 0, Diagonal::Unit) => self.context.set(matrix, Part::triangle(other), nan),
            (Family::Trsm | Family::Cholesky, 0, _) | (Family::Herk, 2, _) => {
                self.context.set(matrix, Part::strict_triangle(other), nan)
            }
            _ => Ok(()),
        }
    }

    /// Times a routine, which writes `results`. `forget` drops what the run before it left, off the clock.
    pub fn time(&self, results: &[&Matrix<T>], forget: impl Fn(), routine: impl Fn() -> Result<()>) -> Result<Timing> {
        let (comm, stream) = (self.job.comm(), self.context.stream());
        let is_on_host = self.case.origin != Origin::Device && self.job.backend.kind() != BackendKind::Cpu;
        let twin = |matrix: &Matrix<T>| {
            let (rows, cols) = (matrix.local.rows(), matrix.local.cols());
            Ok([MatrixView::packed(&self.job.backend.alloc_pinned(rows * cols)?, rows, cols), matrix.local.clone()])
        };
        let twins = |matrices: Vec<&Matrix<T>>| {
            comm.agree(matrices.into_iter().filter(|_| is_on_host).map(twin).collect::<Result<Vec<_>>>())
        };
        let (inputs, outputs) =
            (twins(self.slots.iter().map(|slot| &slot.matrix).collect())?, twins(results.to_vec())?);
        let copy = |pairs: &[[MatrixView<T>; 2]], from: usize| {
            pairs
                .iter()
                .try_for_each(|pair| stream.copy_matrix(&pair[from], &pair[1 - from]))
                .and_then(|()| stream.sync())
        };
        let reset = || {
            forget();
            comm.agree(self.slots.iter().try_for_each(|slot| self.load(slot)).and_then(|()| copy(&inputs, 1)))
        };
        let run = || copy(&inputs, 0).and_then(|()| routine()).and_then(|()| copy(&outputs, 1));
        let timing = comm.time_runs(reset, run)?;
        if self.flags.trace && self.whose == Whose::Ours {
            reset().and_then(|()| comm.barrier())?;
            let ranks = comm.gather(self.context.trace(run)?)?.unwrap_or_default();
            comm.on_lead(|| self.save_trace(&trace_json(&ranks)))?;
        }
        Ok(timing)
    }
}
