//! Cases as rows of SLATE's table, and as result records.

use shakedown_backend::{Backend, BackendKind, Result, c64};
use shakedown_dense::{Pivoting, Precision, Unsolved};
use shakedown_launcher::Job;
use shakedown_report::{Record, Status, Table, scientific};

use crate::case::{Case, Setup};
use crate::measure::{Outcome, Run};
use crate::routine::{Family, Parameter, Routine};
use crate::words::Word;

/// A column of the table: its heading and width, its field in a record if it has one, and its value.
struct Cell(&'static str, usize, &'static str, Value);

enum Value {
    Count(Option<usize>),
    Word(Option<String>),
    Error(Option<f64>),
    /// Rounded for the table, and whole for the record.
    Factor(String, String),
}

impl Value {
    fn word(word: impl ToString) -> Self {
        Self::Word(Some(word.to_string()))
    }

    fn text(&self) -> String {
        let text = match self {
            Self::Count(count) => count.map(|count| count.to_string()),
            Self::Word(text) => text.clone(),
            Self::Error(error) => error.map(scientific),
            Self::Factor(rounded, _) => Some(rounded.clone()),
        };
        text.unwrap_or("NA".into())
    }
}

/// Prints a heading for each routine, and remembers the matrices that the rows name by number.
#[derive(Default)]
pub struct Output {
    routine: Option<Routine>,
    matrices: Vec<String>,
}

impl Output {
    /// Called by every rank, before a case runs.
    pub fn begin<B: Backend>(&mut self, job: &Job<B>, case: &Case, setup: &Setup) -> Result<()> {
        match self.routine.replace(case.routine) == Some(case.routine) {
            true => Ok(()),
            false => job.say(format!("\n{}", table(&self.cells(case, setup, None, Status::Skipped)).header())),
        }
    }

    /// Called by every rank. There is no outcome for a case that was skipped.
    pub fn report<B: Backend>(
        &mut self,
        job: &Job<B>,
        case: &Case,
        setup: &Setup,
        outcome: Option<&Outcome>,
    ) -> Result<Status> {
        let (ours, reference) =
            (outcome.map(|outcome| &outcome.ours), outcome.and_then(|outcome| outcome.reference.as_ref()));
        let mut status = ours.map_or(Status::Skipped, |run| run.status);
        // A vendor's solver need not notice that a matrix has no answer.
        if let Some((name, _)) =
            reference.filter(|(_, run)| run.status == Status::Fail && ours.is_some_and(|ours| ours.unsolved.is_none()))
        {
            job.warn(format!("{name}'s result for {case} fails the check"));
            status = Status::Fail;
        }
        if let Some(why) = ours.and_then(|run| run.unsolved) {
            job.warn(format!("{case} has no answer: {why}"));
        }
        let cells = self.cells(case, setup, outcome, status);
        job.say(table(&cells).row(cells.iter().map(|Cell(.., value)| value.text())))?;

        let [m, n, ..] = case.sizes;
        let mut record = Record::default().with("routine", case.routine.to_string()).with("m", m).with("n", n);
        for Cell(_, _, field, value) in cells.into_iter().filter(|Cell(_, _, field, _)| !field.is_empty()) {
            record = match value {
                Value::Count(count) => record.with(field, count),
                Value::Word(word) => record.with(field, word),
                Value::Error(error) => record.with(field, error),
                Value::Factor(_, whole) => record.with(field, whole),
            };
        }
        for (operand, _) in case.operands() {
            let source = &case.sources[operand];
            record = record.with(["matrix", "matrix_b", "matrix_c"][operand], source.to_string());
            record = if source.kind().is_some_and(|kind| kind.has_spectrum()) {
                record.with("cond", case.cond())
            } else {
                record
            };
        }
        record = record.with("grid", format!("{}x{}", setup.grid.p, setup.grid.q));
        if let Some(run) = ours {
            record = record.with("info", info(run)).with("iters", steps(run).unwrap_or(0)).with_fields(&run.timing);
            record = record.with("gflops", run.timing.giga_rate(case.flops()));
        }
        if let Some((name, run)) = reference {
            record = record.with_reference(Some(&(name.to_string(), run.timing.clone())));
            record = record.with("ref_backward_error", run.errors.map(|errors| errors.backward));
        }
        job.report(case.scalar, status, record).map(|()| status)
    }

    pub fn legend(&self) -> String {
        let lines = (1..).zip(&self.matrices).map(|(number, matrix)| format!("\n% {number:2}: {matrix}"));
        format!("\n% Matrix kinds:{}", lines.collect::<String>())
    }

    fn matrix_number(&mut self, case: &Case, operand: usize) -> Value {
        let source = &case.sources[operand];
        let name = match source.kind() {
            Some(kind) if kind.has_spectrum() => format!("{kind}, cond = {}", scientific(case.cond())),
            _ => source.to_string(),
        };
        if !self.matrices.contains(&name) {
            self.matrices.push(name.clone());
        }
        Value::Count(self.matrices.iter().position(|known| *known == name).map(|place| place + 1))
    }

    fn parameter(&mut self, parameter: Parameter, case: &Case, setup: &Setup) -> Cell {
        let (count, on_gpu) = (|count| Value::Count(Some(count)), setup.backend != BackendKind::Cpu);
        let factor = |z: c64| match case.scalar.is_complex() && case.routine != Routine::Herk {
            true => Value::Factor(format!("{z:.2}"), z.to_string()),
            false => Value::Factor(format!("{:.2}", z.re), z.re.to_string()),
        };
        match parameter {
            Parameter::Type => Cell("type", 0, "", Value::word(case.scalar)),
            Parameter::Origin => {
                Cell("origin", 0, "origin", Value::word(if on_gpu { case.origin.word() } else { "h" }))
            }
            Parameter::Target => Cell("target", 0, "", Value::word(if on_gpu { "dev" } else { "host" })),
            Parameter::GridOrder => Cell("gO", 0, "grid_order", Value::word(case.grid_order.word())),
            Parameter::MethodLu => Cell(
                "lu",
                5,
                "",
                Value::word(if case.routine.is_nopiv() { Pivoting::None } else { Pivoting::Partial }.word()),
            ),
            Parameter::MatrixA => Cell("A", 2, "", self.matrix_number(case, 0)),
            Parameter::MatrixB => Cell("B", 2, "", self.matrix_number(case, 1)),
            Parameter::MatrixC => Cell("C", 2, "", self.matrix_number(case, 2)),
            Parameter::Side => Cell("side", 0, "side", Value::word(case.side.word())),
            Parameter::Uplo => Cell("uplo", 0, "uplo", Value::word(case.uplo.word())),
            Parameter::Trans => Cell("trans", 0, "trans", Value::word(case.ops[0].word())),
            Parameter::TransA => Cell("transA", 0, "trans_a", Value::word(case.ops[0].word())),
            Parameter::TransB => Cell("transB", 0, "trans_b", Value::word(case.ops[1].word())),
            Parameter::Diag => Cell("diag", 0, "diag", Value::word(case.diagonal.word())),
            Parameter::M => Cell("m", 6, "m", count(case.sizes[0])),
            Parameter::N => Cell("n", 6, "n", count(case.sizes[1])),
            Parameter::K => Cell("k", 6, "k", count(case.sizes[2])),
            Parameter::Nrhs => Cell("nrhs", 0, "nrhs", count(case.sizes[3])),
            Parameter::Alpha => Cell("alpha", 11, "alpha", factor(case.factors[0])),
            Parameter::Beta => Cell("beta", 11, "beta", factor(case.factors[1])),
            Parameter::Nb => Cell("nb", 4, "nb", count(setup.nb)),
            Parameter::Ib => Cell("ib", 3, "ib", Value::Count(case.options.inner_width)),
            Parameter::P => Cell("p", 2, "", count(setup.grid.p)),
            Parameter::Q => Cell("q", 2, "", count(setup.grid.q)),
            Parameter::Lookahead => Cell("la", 0, "lookahead", count(case.options.lookahead)),
            Parameter::PanelThreads => Cell("pt", 0, "panel_threads", Value::Count(case.options.panel_threads)),
            Parameter::Itermax => Cell("itermax", 0, "itermax", count(case.mixed.itermax)),
            Parameter::Fallback => {
                Cell("fallback", 0, "fallback", Value::word(if case.mixed.fallback { "y" } else { "n" }))
            }
        }
    }

    fn cells(&mut self, case: &Case, setup: &Setup, outcome: Option<&Outcome>, status: Status) -> Vec<Cell> {
        let (routine, ours) = (case.routine, outcome.map(|outcome| &outcome.ours));
        let (errors, refinement) = (ours.and_then(|run| run.errors), ours.and_then(|run| run.refinement));
        let mut cells = vec![Cell("routine", routine.to_string().len(), "", Value::word(routine))];
        cells.extend(routine.parameters().into_iter().map(|parameter| self.parameter(parameter, case, setup)));
        cells.push(Cell("error", 8, "error", Value::Error(errors.map(|errors| errors.slate))));
        cells.push(Cell("backward", 8, "backward_error", Value::Error(errors.map(|errors| errors.backward))));
        if routine == Routine::Geqrf {
            cells.push(Cell("orth.", 8, "orthogonality", Value::Error(errors.and_then(|errors| errors.orthogonality))));
        } else if matches!(routine.family(), Family::Cholesky | Family::Lu | Family::Qr) {
            cells.push(Cell("info", 0, "", Value::Count(ours.map(info))));
        }
        if routine.is_mixed() {
            let method = refinement.map(|how| match how.used_gmres {
                _ if how.precision == Precision::Double => "none".into(),
                used_gmres => if used_gmres { "gmres" } else { "plain" }.into(),
            });
            cells.push(Cell("iters", 0, "", Value::Count(ours.and_then(steps))));
            cells.push(Cell("precision", 0, "precision", Value::Word(refinement.map(|how| how.precision.to_string()))));
            cells.push(Cell("refinement", 0, "refinement", Value::Word(method)));
        }
        let reference = outcome.and_then(|outcome| outcome.reference.as_ref()).map(|(_, run)| run);
        for (run, time, rate) in [(ours, "time (s)", "gflop/s"), (reference, "ref time (s)", "ref gflop/s")] {
            cells.push(Cell(time, 9, "", Value::Word(run.map(|run| format!("{:.5}", run.timing.seconds)))));
            cells.push(Cell(
                rate,
                10,
                "",
                Value::Word(run.map(|run| format!("{:.3}", run.timing.giga_rate(case.flops())))),
            ));
        }
        cells.push(Cell("status", 0, "", Value::word(status)));
        cells
    }
}

fn table(cells: &[Cell]) -> Table {
    Table::new(cells.iter().map(|&Cell(heading, width, ..)| (heading, width)))
}

fn info(run: &Run) -> usize {
    run.unsolved.map_or(0, Unsolved::info)
}

fn steps(run: &Run) -> Option<usize> {
    match run.unsolved {
        Some(Unsolved::NotConverged(steps)) => Some(steps),
        _ => run.refinement.map(|refinement| refinement.steps),
    }
}
