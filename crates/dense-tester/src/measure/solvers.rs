//! The factorizations and the solvers. A mixed solver's reference is the vendor's plain one, which is its fastest.

use std::cell::{Cell, RefCell};

use shakedown_backend::{Result, Scalar, max_or_nan};
use shakedown_dense::check::{Op, Operand};
use shakedown_dense::vendor::{Method, VendorSolvers};
use shakedown_dense::{Matrix, Outcome, Pivoting, Unsolved};
use shakedown_report::{Status, scientific};

use super::bench::Bench;
use super::factors::{Factors, Vendor};
use super::{Errors, Run, Whose};
use crate::routine::{Family, Routine};

impl<B: VendorSolvers, T: Scalar> Bench<'_, B, T> {
    pub fn solver(&self) -> Result<Run> {
        let (Self { context, slots, case, .. }, routine) = (self, self.case.routine);
        if routine.is_mixed() && self.whose == Whose::Ours {
            return self.mixed();
        }
        let method = match routine.family() {
            Family::Cholesky => Method::Cholesky(case.uplo),
            Family::Lu => Method::Lu(if routine.is_nopiv() { Pivoting::None } else { Pivoting::Partial }),
            _ => Method::Qr,
        };
        // Least squares factors whichever of op(A) and its adjoint is tall.
        let (a, (rows, cols)) = (&slots[0].matrix, slots[0].given().under(case.ops[0]).size());
        let qr_form = (routine == Routine::Gels).then_some(rows < cols);
        let is_turned = (qr_form == Some(true)) != (case.ops[0] != Op::Plain);
        let set_up = || {
            Vendor::new(
                context,
                method,
                &if is_turned { self.new_matrix((a.cols.len, a.rows.len))? } else { a.clone() },
            )
        };
        let vendor = (self.whose == Whose::Vendors).then(set_up).transpose()?;
        let factor = || -> Outcome<Factors<T>> {
            let a = self.transposed(0).map(|a| if qr_form == Some(true) { a.adjoint() } else { a })?;
            Ok(match (&vendor, method) {
                (Some(vendor), _) => vendor.factor(context, method, &a)?,
                (None, Method::Cholesky(uplo)) => context.potrf(uplo, &a)?.map(Factors::Cholesky),
                (None, Method::Lu(pivoting)) => context.getrf(pivoting, &a)?.map(Factors::Lu),
                (None, Method::Qr) if routine.solves() => context.full_rank_qr(&a)?.map(Factors::Qr),
                (None, Method::Qr) => Ok(Factors::Qr(context.geqrf(&a)?)),
            })
        };
        let (latest, results) = (RefCell::new(None), slots.iter().map(|slot| &slot.room).collect::<Vec<_>>());
        let timing = self.time(
            &results,
            || drop(latest.take()),
            || {
                let factors = factor()?;
                if let Some(factors) = factors.as_ref().ok().filter(|_| routine.solves()) {
                    factors.solve(context, qr_form, &slots[1].room)?;
                }
                latest.replace(Some(factors));
                Ok(())
            },
        )?;
        let factors = match latest.take().expect("timing runs the routine") {
            Ok(factors) => factors,
            Err(why) => return Ok(self.judge_unsolved(timing, why)),
        };
        let run = self.judge(timing, || match routine {
            Routine::Geqrf => self.check_qr(&factors),
            Routine::Gels => self.check_least_squares(&factors),
            _ if rows != cols => {
                Ok(Errors::new(self.checker().lu(&slots[0].given(), a, &factors.row_order(context, rows)?)?, cols))
            }
            _ if routine.solves() => self.check_solution(&slots[1].matrix),
            _ => factors.solve(context, None, &slots[1].matrix).and_then(|()| self.check_solution(&slots[1].matrix)),
        })?;
        match routine.solves() {
            true => self.conclude(run, &slots[1].room.leading(cols, slots[1].room.cols.len)),
            false => self.describe("The factors", a).map(|()| run),
        }
    }

    /// A huge X makes any backward error small. That is all a square solver promises, but least squares then minimises nothing.
    fn conclude(&self, mut run: Run, x: &Matrix<T>) -> Result<Run> {
        const NO_DIGITS_LEFT: f64 = 0.1;
        let growth = run
            .errors
            .and_then(|errors| errors.growth)
            .filter(|_| run.status == Status::Pass && self.whose == Whose::Ours);
        if let Some(growth) = growth.filter(|growth| growth * T::TYPE.epsilon() >= NO_DIGITS_LEFT) {
            let finding = format!("A is nearly singular (its condition number is at least {})", scientific(growth));
            self.job.warn(format!("{}: {finding}, so X may have no right digits", self.case));
            let (rows, cols) = self.slots[0].given().under(self.case.ops[0]).size();
            run.status = Status::of(rows <= cols);
        }
        self.publish(run, x)
    }

    fn mixed(&self) -> Result<Run> {
        // It keeps the mixed solvers from being compiled for the types that skip them.
        if const { !T::TYPE.is_double() } {
            unreachable!("the sweep skips this type");
        }
        let (Self { context, slots, case, .. }, x) = (self, self.new_matrix(self.slots[1].matrix.size())?);
        let (latest, matrices) = (Cell::new(Err(Unsolved::NotConverged(0))), [&slots[0].matrix, &slots[1].matrix, &x]);
        let solve = || match case.routine.family() {
            Family::Cholesky => context.posv_mixed(case.uplo, matrices, case.mixed),
            _ => context.gesv_mixed(matrices, case.mixed),
        };
        let timing = self.time(&[&x], || (), || solve().map(|outcome| latest.set(outcome)))?;
        match latest.get() {
            Ok(refinement) => self
                .conclude(Run { refinement: Some(refinement), ..self.judge(timing, || self.check_solution(&x))? }, &x),
            Err(why) => Ok(self.judge_unsolved(timing, why)),
        }
    }

    fn check_solution(&self, x: &Matrix<T>) -> Result<Errors> {
        let (a, b) = (self.slots[0].given(), self.slots[1].given());
        let [error, growth] = self.checker().solution(&a, &Operand::of(x), T::one(), &b)?;
        Ok(Errors { growth: Some(growth), ..Errors::new(error, x.rows.len) })
    }

    fn check_qr(&self, factors: &Factors<T>) -> Result<Errors> {
        let (slot, times_q) =
            (&self.slots[0], |is_adjoint, c: &Matrix<T>| factors.times_q(&self.context, is_adjoint, c));
        let [residual, orthogonality] = self.checker().qr(&slot.given(), &slot.matrix, times_q)?;
        Ok(Errors { orthogonality: Some(orthogonality), ..Errors::new(residual, slot.matrix.rows.len) })
    }

    /// A tall system's residual must be orthogonal to A. Any other must have none, and a wide one's X must lie in the span
    /// of A's rows.
    fn check_least_squares(&self, factors: &Factors<T>) -> Result<Errors> {
        let (checker, a, b) = (self.checker(), self.slots[0].given().under(self.case.ops[0]), self.slots[1].given());
        let ((rows, cols), room) = (a.size(), &self.slots[1].room);
        let (x, size) = (Operand::of(&room.leading(cols, room.cols.len)), rows.max(cols).max(room.cols.len));
        if rows > cols {
            let [slope, backward, growth] = checker.least_squares(&a, &x, &b)?;
            return Ok(Errors { slate: slope / size as f64, backward, orthogonality: None, growth: Some(growth) });
        }
        let [mut error, growth] = checker.solution(&a, &x, T::one(), &b)?;
        if rows < cols && rows > 0 {
            // The factors only propose a Y with AᴴY = ‖A‖ X. The host checks it.
            let (y, norm) = (self.new_matrix(room.size())?, T::from_real(checker.norm(&a)?));
            self.context.copy(room, &y).and_then(|()| self.context.scale(norm, &y))?;
            factors.solve(&self.context, Some(false), &y)?;
            let [span, _] =
                checker.solution(&a.under(Op::Adjoint), &Operand::of(&y.leading(rows, y.cols.len)), norm, &x)?;
            error = max_or_nan(error, span);
        }
        Ok(Errors { growth: Some(growth), ..Errors::new(error, size) })
    }
}
