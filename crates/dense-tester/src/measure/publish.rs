//! A measurement's extra outputs: its trace, what `--verbose` prints, and the solution.

use std::fs::File;
use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use shakedown_backend::{Error, Result, Scalar};
use shakedown_dense::Matrix;
use shakedown_dense::check::Operand;
use shakedown_dense::vendor::VendorSolvers;
use shakedown_report::{Status, scientific};
use shakedown_sparse::market;

use super::{Bench, Run, Whose};

impl<B: VendorSolvers, T: Scalar> Bench<'_, B, T> {
    pub fn save_trace(&self, json: &str) -> Result<()> {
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
        market::write_array(comm, path, x.size(), &values).map(|()| run)
    }
}
