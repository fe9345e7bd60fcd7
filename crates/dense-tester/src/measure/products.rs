//! gemm, herk and trsm. The reference is one call of the backend's BLAS.

use shakedown_backend::{Blas, Result, Scalar, Side, Stream};
use shakedown_dense::check::{Op, Operand};
use shakedown_dense::vendor::VendorSolvers;

use super::bench::Bench;
use super::{Errors, Run, Whose};
use crate::routine::Routine;

fn of_product([slate, backward]: [f64; 2]) -> Errors {
    Errors { slate, backward, orthogonality: None, growth: None }
}

impl<B: VendorSolvers, T: Scalar> Bench<'_, B, T> {
    pub fn blas(&self) -> Result<Run> {
        match self.case.routine {
            Routine::Herk => self.herk(),
            Routine::Trsm => self.trsm(),
            _ => self.gemm(),
        }
    }

    fn gemm(&self) -> Result<Run> {
        let (Self { context, slots, case, .. }, stream) = (self, self.context.stream());
        let ([alpha, beta], c) = (case.factors.map(|factor| factor.cast::<T>()), &slots[2].matrix);
        let timing = self.time(
            &[c],
            || (),
            || {
                let (a, b) = (self.transposed(0)?, self.transposed(1)?);
                match self.whose {
                    Whose::Ours => context.gemm(alpha, &a, &b, beta, c),
                    Whose::Vendors => {
                        stream.gemm(alpha, &a.local, &b.local, beta, &c.local).and_then(|()| stream.sync())
                    }
                }
            },
        )?;
        self.describe("C", c)?;
        let [a, b] = [0, 1].map(|i| slots[i].given().under(case.ops[i]));
        self.judge(timing, || {
            self.checker().product([alpha, beta], [&a, &b, &slots[2].given(), &Operand::of(c)]).map(of_product)
        })
    }

    fn herk(&self) -> Result<Run> {
        let (Self { context, slots, case, .. }, stream) = (self, self.context.stream());
        let ([alpha, beta], c) = (case.factors.map(|factor| T::from_real(factor.re).re()), &slots[1].matrix);
        let timing = self.time(
            &[c],
            || (),
            || {
                let a = self.transposed(0)?;
                match self.whose {
                    Whose::Ours => context.herk(case.uplo, alpha, &a, beta, c),
                    Whose::Vendors => {
                        stream.herk(case.uplo, alpha, &a.local, beta, &c.local).and_then(|()| stream.sync())
                    }
                }
            },
        )?;
        self.describe("C", c)?;
        let (a, result) = (slots[0].given().under(case.ops[0]), Operand::of(c).hermitian(case.uplo));
        let operands = [&a, &a.under(Op::Adjoint), &slots[1].given(), &result];
        self.judge(timing, || self.checker().product([alpha, beta].map(T::from_real), operands).map(of_product))
    }

    fn trsm(&self) -> Result<Run> {
        let (Self { context, slots, case, .. }, stream) = (self, self.context.stream());
        let (alpha, x, uplo) =
            (case.factors[0].cast::<T>(), &slots[1].matrix, case.uplo.flipped_if(case.ops[0] != Op::Plain));
        let timing = self.time(
            &[x],
            || (),
            || {
                let a = self.transposed(0)?;
                match self.whose {
                    Whose::Ours => context.trsm(case.side, (uplo, case.diagonal), alpha, &a, x),
                    Whose::Vendors => {
                        context.scale(alpha, x)?;
                        stream.trsm(case.side, uplo, case.diagonal, &a.local, &x.local).and_then(|()| stream.sync())
                    }
                }
            },
        )?;
        // XA = αB is AᵀXᵀ = αBᵀ.
        let (a, turn) = (
            slots[0].given().triangle(case.uplo, case.diagonal),
            if case.side == Side::Left { Op::Plain } else { Op::Transpose },
        );
        let [a, solution, b] =
            [a.under(case.ops[0]), Operand::of(x), slots[1].given()].map(|operand| operand.under(turn));
        self.publish(
            self.judge(timing, || Ok(Errors::new(self.checker().solution(&a, &solution, alpha, &b)?[0], a.size().0)))?,
            x,
        )
    }
}
