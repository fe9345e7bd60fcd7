//! What every routine's measurement needs: its matrices, the clock, the verdict and the extra outputs.

use std::fs::File;
use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use shakedown_backend::{BackendKind, Diagonal, Error, MatrixView, Result, Scalar, Stream};
use shakedown_dense::check::{Checker, Op, Operand};
use shakedown_dense::vendor::VendorSolvers;
use shakedown_dense::{Context, Input, Matrix, Part, Unsolved, Wanted};
use shakedown_launcher::Job;
use shakedown_report::{Status, Timing, scientific, trace_json};
use shakedown_sparse::market;

use super::{Errors, Run, Whose};
use crate::case::{Case, Origin, Setup};
use crate::flags::DenseTester;
use crate::routine::{Family, Routine};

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

    fn save_trace(&self, json: &str) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let name = format!("trace-{}{}-{}-{now}.json", self.case.scalar, self.case.routine, self.case.sizes[1]);
        let written = File::create_new(&name).and_then(|mut file| file.write_all(json.as_bytes()));
        written.map_err(|why| Error::unwritable(&name, why))?;
        self.job.say(format!("% trace: {name}"))
    }

    /// Prints what `--verbose` asks for.
    pub fn describe(&self, name: &str, matrix: &Matrix<T>) -> Result<()> {
        const CORNER: usize = 8;
        if self.flags.verbose == 0 || self.whose != Whose::Ours {
            return Ok(());
        }
        let ((m, n), norm) = (matrix.size(), scientific(self.checker().norm(&Operand::of(matrix))?));
        let (nb, p, q) = (matrix.rows.nb, matrix.grid.p, matrix.grid.q);
        self.job.say(format!("% {name}: {m} x {n}, in tiles of {nb} on a {p}x{q} grid, with a 1-norm of {norm}"))?;
        let corner = matrix.leading(if self.flags.verbose > 1 { m.min(CORNER) } else { 0 }, n.min(CORNER));
        let columns: Vec<Vec<T::Wide>> = self.context.gather(&corner, corner.cols.all())?;
        corner.rows.all().try_for_each(|i| {
            self.job.say(format!("% {}", columns.iter().map(|column| format!("{:11.4}", column[i])).join(" ")))
        })
    }

    /// Describes the solution of a run, and saves it for `--write-x` unless it has failed.
    pub fn publish(&self, run: Run, x: &Matrix<T>) -> Result<Run> {
        self.describe("X", x)?;
        let is_wanted = self.whose == Whose::Ours && run.status != Status::Fail;
        let Some(path) = self.flags.write_x.as_ref().filter(|_| is_wanted) else { return Ok(run) };
        let (comm, mut values) = (self.job.comm(), Vec::<T>::new());
        for j in x.cols.all() {
            let column = self.context.gather::<T, T::Wide>(x, j..j + 1)?.remove(0);
            values.extend(column.into_iter().filter(|_| comm.is_lead()).map(|value| value.cast::<T>()));
        }
        market::write_array(comm, path, x.cols.len, &values).map(|()| run)
    }

    /// Runs the check, unless that is off, and judges it.
    ///
    /// SLATE divides most errors by the size, and then a lost tile update would pass in single precision. So ours are judged
    /// undivided, with room for the growth of rounding where there is any. A reference is held to SLATE's rule too.
    pub fn judge(&self, timing: Timing, check: impl FnOnce() -> Result<Errors>) -> Result<Run> {
        let (errors, tolerance) = (self.flags.check.then(check).transpose()?, self.flags.tol * T::TYPE.epsilon() / 2.0);
        let size = self.case.sizes[0].max(self.case.sizes[1]).max(1) as f64;
        let room = match self.case.routine {
            Routine::Gemm | Routine::Herk => 1.0,
            _ if self.whose == Whose::Vendors => size,
            Routine::Potrf | Routine::Posv => 1.0,
            _ => size.sqrt(),
        };
        let passes = |errors: Errors| {
            [errors.backward].into_iter().chain(errors.orthogonality).all(|error| error <= tolerance * room)
        };
        let status = errors.map_or(Status::Unchecked, |errors| Status::of(passes(errors)));
        Ok(Run { timing, errors, unsolved: None, refinement: None, status })
    }

    /// Having no answer passes only for a matrix that was made singular, with an `info` that says so.
    pub fn judge_unsolved(&self, timing: Timing, why: Unsolved) -> Run {
        let dependent =
            self.case.sources[0].kind().and_then(|kind| kind.dependent_column(self.slots[0].matrix.cols.len));
        let status = match dependent.is_some() && why.info() > 0 {
            true if !self.flags.check => Status::Unchecked,
            is_expected => Status::of(is_expected),
        };
        Run { timing, errors: None, unsolved: Some(why), refinement: None, status }
    }
}

impl Errors {
    /// SLATE's measure is the backward error over `size`.
    pub(super) fn new(backward: f64, size: usize) -> Self {
        Self { slate: backward / size.max(1) as f64, backward, orthogonality: None, growth: None }
    }
}
