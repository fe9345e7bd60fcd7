//! From the flags to the list of cases.

use std::f64::consts::{E, PI, SQRT_2};
use std::path::PathBuf;

use itertools::Itertools;
use shakedown_backend::{Diagonal, Error, Result, ScalarType, Side, Uplo, c64};
use shakedown_dense::check::Op;
use shakedown_dense::{GridOrder, Kind, MixedOptions, Options, Pivoting};
use shakedown_launcher::Common;

use crate::case::{Case, Origin, Size};
use crate::dims::{self, Dim, MOST_CASES, flatten};
use crate::flags::DenseTester;
use crate::routine::{Family, Parameter, Routine};
use crate::source::Source;

/// Ragged tiles on every rank, in a square, a tall and a wide matrix.
const QUICK_DIMS: [Dim; 3] =
    [Dim { m: 1000, n: 1000, k: 1000 }, Dim { m: 900, n: 500, k: 300 }, Dim { m: 500, n: 900, k: 300 }];

pub struct Plan {
    pub cases: Vec<Case>,
    pub warnings: Vec<String>,
}

/// One routine's cases so far, and the flags that were given: whether each has had an effect.
struct Product<'a> {
    routine: Routine,
    cases: Vec<Case>,
    flags: &'a mut Vec<(&'static str, bool)>,
}

impl Product<'_> {
    /// Replaces each case with one for each value, unless the routine lacks the parameter.
    fn vary<V: Clone>(
        &mut self,
        flag: &'static str,
        parameter: Parameter,
        values: &[V],
        set: impl Fn(&mut Case, V),
    ) -> Result<()> {
        let applies = self.routine.has(parameter);
        self.vary_some(flag, |_| applies, values, set)
    }

    /// Like [`Self::vary`], but only for the cases that it `concerns`.
    fn vary_some<V: Clone>(
        &mut self,
        flag: &'static str,
        concerns: impl Fn(&Case) -> bool,
        values: &[V],
        set: impl Fn(&mut Case, V),
    ) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        self.flags.push((flag, self.cases.iter().any(&concerns)));
        for case in std::mem::take(&mut self.cases) {
            if concerns(&case) {
                self.cases.extend(values.iter().map(|value| {
                    let mut case = case.clone();
                    set(&mut case, value.clone());
                    case
                }));
            } else {
                self.cases.push(case);
            }
            if self.cases.len() > MOST_CASES {
                return Err(Error::input(dims::too_many()));
            }
        }
        Ok(())
    }
}

fn default_case(routine: Routine) -> Case {
    Case {
        routine,
        scalar: ScalarType::D,
        origin: Origin::Device,
        sources: [default_kind(routine), Kind::RAND, Kind::RAND].map(Source::Kind),
        cond: None,
        side: Side::Left,
        uplo: Uplo::Lower,
        diagonal: Diagonal::Stored,
        ops: [Op::Plain; 2],
        sizes: [0, 0, 0, 10],
        factors: [c64::new(PI, SQRT_2), c64::new(E, 3f64.sqrt())],
        nb: None,
        grid: None,
        grid_order: GridOrder::Column,
        options: Options::default(),
        mixed: MixedOptions { gmres: routine.starts_with_gmres(), ..MixedOptions::default() },
    }
}

fn default_kind(routine: Routine) -> Kind {
    let needs_dominance = routine.is_nopiv() || matches!(routine.family(), Family::Cholesky | Family::Trsm);
    if needs_dominance { Kind::RAND_DOMINANT } else { Kind::RAND }
}

/// The routine that `--method-lu` turns another into.
fn with_pivoting(routine: Routine, pivoting: Pivoting) -> Result<Routine> {
    match (routine, pivoting) {
        _ if routine.is_nopiv() == (pivoting == Pivoting::None) => Ok(routine),
        (Routine::Getrf, _) => Ok(Routine::GetrfNopiv),
        (Routine::Gesv, _) => Ok(Routine::GesvNopiv),
        _ => Err(Error::input(format!("--method-lu conflicts with {routine}, whose pivoting is fixed"))),
    }
}

impl DenseTester {
    pub fn is_quick(&self) -> bool {
        self.routine.is_none_or(|routine| routine == Routine::Quick)
    }

    pub fn routines(&self) -> Result<Vec<Routine>> {
        match self.routine.filter(|_| !self.is_quick()) {
            None if self.method_lu.is_empty() => Ok(Routine::all()),
            None => Err(Error::input("--method-lu needs a routine, since quick runs every method")),
            Some(routine) if self.method_lu.is_empty() || routine.family() != Family::Lu => Ok(vec![routine]),
            Some(routine) => self.method_lu.iter().map(|&pivoting| with_pivoting(routine, pivoting)).collect(),
        }
    }

    pub fn sweep_plan(&self, common: &Common) -> Result<Plan> {
        let open =
            |values: &Vec<PathBuf>| values.iter().map(|value| Source::open_all(value)).flatten_ok().try_collect();
        let sources: [Vec<Source>; 3] = [open(&self.matrix)?, open(&self.matrix_b)?, open(&self.matrix_c)?];
        let (mut cases, mut flags) = (Vec::new(), Vec::new());
        for routine in self.routines()? {
            let mut product = Product { routine, cases: vec![default_case(routine)], flags: &mut flags };
            self.expand(&mut product, common, &sources)?;
            // Only a routine that was asked for by name is listed for the types that it skips.
            product.cases.retain(|case| !(self.is_quick() && routine.is_mixed() && !case.scalar.is_double()));
            cases.append(&mut product.cases);
            if cases.len() > MOST_CASES {
                return Err(Error::input(dims::too_many()));
            }
        }
        if self.write_x.is_some() && !(cases.len() == 1 && cases[0].routine.solves()) {
            return Err(Error::input(format!(
                "--write-x needs one case of a solver, but this run has {}",
                self.summary(&cases)?
            )));
        }
        let files =
            sources.iter().flatten().map(|source| if let Source::File(path, _) = source { Some(path) } else { None });
        common
            .check_outputs(&files.collect_vec(), &self.write_x.iter().map(|path| ("--write-x", path)).collect_vec())?;
        let idle = flags.iter().map(|(flag, _)| flag).unique().filter(|flag| !flags.contains(&(flag, true)));
        Ok(Plan {
            cases,
            warnings: idle.map(|flag| format!("--{flag} has no effect on this routine and these matrices")).collect(),
        })
    }

    pub fn summary(&self, cases: &[Case]) -> Result<String> {
        let routines = if self.is_quick() { "every routine".into() } else { self.routines()?.iter().join(", ") };
        Ok(format!("{} of {routines}", shakedown_report::counted(cases.len(), "case")))
    }

    /// Later flags vary faster.
    fn expand(&self, all: &mut Product, common: &Common, sources: &[Vec<Source>; 3]) -> Result<()> {
        use Parameter as P;
        all.vary("type", P::Type, &common.types_or(ScalarType::D), |case, scalar| case.scalar = scalar)?;
        all.vary("method-lu", P::MethodLu, self.method_lu.get(..1).unwrap_or_default(), |_, _| ())?;
        all.vary("origin", P::Origin, &self.origin, |case, origin| case.origin = origin)?;
        all.vary("grid-order", P::GridOrder, &self.grid_order, |case, order| case.grid_order = order)?;
        for (i, (flag, parameter)) in
            [("matrix", P::MatrixA), ("matrixB", P::MatrixB), ("matrixC", P::MatrixC)].into_iter().enumerate()
        {
            all.vary(flag, parameter, &sources[i], |case, source| case.sources[i] = source)?;
        }
        let has_spectrum = |case: &Case| case.sources.iter().flat_map(Source::kind).any(Kind::has_spectrum);
        all.vary_some("cond", has_spectrum, &self.cond, |case, cond| case.cond = Some(cond))?;
        all.vary("side", P::Side, &self.side, |case, side| case.side = side)?;
        all.vary("uplo", P::Uplo, &self.uplo, |case, uplo| case.uplo = uplo)?;
        all.vary("trans", P::Trans, &self.trans, |case, op| case.ops[0] = op)?;
        all.vary("transA", P::TransA, &self.trans_a, |case, op| case.ops[0] = op)?;
        all.vary("transB", P::TransB, &self.trans_b, |case, op| case.ops[1] = op)?;
        all.vary("diag", P::Diag, &self.diag, |case, diagonal| case.diagonal = diagonal)?;

        let is_open = |case: &Case, size| uses(case, size) && !file_sizes(case).any(|(set, ..)| set == size);
        let has_open_dim = |case: &Case| [Size::M, Size::N, Size::K].into_iter().any(|size| is_open(case, size));
        let dims = match (&self.dim[..], all.routine.has(P::M)) {
            ([], is_rectangular) if self.is_quick() => QUICK_DIMS[..if is_rectangular { 3 } else { 1 }].to_vec(),
            ([], _) => dims::dims("100:500:100").map_err(Error::input)?.0,
            (given, _) => flatten(given),
        };
        all.vary_some("dim", has_open_dim, &dims, |case, Dim { m, n, k }| case.sizes[..3].copy_from_slice(&[m, n, k]))?;
        all.flags.retain(|(flag, _)| *flag != "dim" || !self.dim.is_empty());
        all.vary_some(
            "nrhs",
            |case| is_open(case, Size::Nrhs),
            &flatten(&self.nrhs),
            |case, nrhs| case.sizes[3] = nrhs,
        )?;
        all.cases.iter_mut().try_for_each(settle_sizes)?;

        all.vary("alpha", P::Alpha, &self.alpha, |case, alpha| case.factors[0] = alpha)?;
        all.vary("beta", P::Beta, &self.beta, |case, beta| case.factors[1] = beta)?;
        all.vary("nb", P::Nb, &flatten(&self.nb), |case, nb| case.nb = Some(nb))?;
        all.vary("ib", P::Ib, &flatten(&self.ib), |case, ib| case.options.inner_width = Some(ib))?;
        all.vary("grid", P::P, &self.grid, |case, grid| case.grid = Some(grid))?;
        all.vary("lookahead", P::Lookahead, &flatten(&self.lookahead), |case, depth| case.options.lookahead = depth)?;
        let threads = flatten(&self.panel_threads);
        all.vary("panel-threads", P::PanelThreads, &threads, |case, count| case.options.panel_threads = Some(count))?;
        all.vary("itermax", P::Itermax, &flatten(&self.itermax), |case, most| case.mixed.itermax = most)?;
        all.vary("fallback", P::Fallback, &self.fallback, |case, allowed| case.mixed.fallback = allowed)?;
        all.vary("repeat", P::Type, &vec![(); self.repeat], |_, ()| ())
    }
}

fn uses(case: &Case, size: Size) -> bool {
    case.operands().iter().any(|(_, sizes)| sizes.contains(&size))
}

/// The sizes that a case's files set, each with its value and its file.
fn file_sizes(case: &Case) -> impl Iterator<Item = (Size, usize, &Source)> {
    case.operands().into_iter().flat_map(|(operand, [rows, cols])| {
        let source = &case.sources[operand];
        let shape = source.file().map(|file| file.shape());
        shape.into_iter().flat_map(move |shape| [(rows, shape.rows, source), (cols, shape.columns, source)])
    })
}

/// Takes sizes from the files, and checks that the inputs suit the routine and each other.
fn settle_sizes(case: &mut Case) -> Result<()> {
    let (routine, given) = (case.routine, file_sizes(case).collect_vec());
    let describe = |source: &Source| {
        source
            .file()
            .map(|file| file.shape())
            .map_or(String::new(), |shape| format!("{source} is {} x {}", shape.rows, shape.columns))
    };
    if let Some([(.., first), (.., second)]) = given.iter().array_combinations().find(|[a, b]| a.0 == b.0 && a.1 != b.1)
    {
        return Err(Error::input(match std::ptr::eq(*first, *second) {
            true => format!("{}, but {routine} needs a square matrix", describe(first)),
            false => format!("{} and {}, which do not fit together in {routine}", describe(first), describe(second)),
        }));
    } else if let Some((.., source)) = given.iter().find(|(_, value, _)| *value > dims::LARGEST) {
        return Err(Error::input(format!("{}, which is past the limit of 2^30", describe(source))));
    }
    let mut sizes = case.sizes;
    given.iter().for_each(|&(size, value, _)| sizes[size as usize] = value);
    sizes[0] = if routine.has(Parameter::M) { sizes[0] } else { sizes[1] };
    case.sizes = sizes;
    for (operand, shape) in case.operands() {
        let (source, (rows, cols)) = (&case.sources[operand], case.shape(shape));
        source.file().map_or(Ok(()), |file| file.check_type(case.scalar))?;
        match source.kind() {
            Some(kind) if kind.is_hermitian() && rows != cols => {
                return Err(Error::input(format!("{kind} is square, but {case} needs a matrix of {rows} x {cols}")));
            }
            Some(kind) if kind.misses_its_zero_column(cols) => {
                return Err(Error::input(format!("{kind} counts columns from 0, and {case} has only {cols}")));
            }
            _ => {}
        }
    }
    Ok(())
}
