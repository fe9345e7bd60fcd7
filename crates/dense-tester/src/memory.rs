//! Whether a case fits in memory, and if not, what would.

use shakedown_backend::{Backend, BackendKind, Error, Result};
use shakedown_dense::{Grid, Kind, MixedOptions, Options};
use shakedown_launcher::{Job, Memory};

use crate::case::{Case, Origin, Setup};
use crate::routine::{Family, Parameter};

/// This rank's peak, with the matrices on `grid`.
fn need_on(case: &Case, setup: &Setup, grid: Grid, ranks: usize) -> Memory {
    let local = |size| {
        let (rows, cols) = grid.axes(size, setup.nb);
        (rows.local_len() as f64, cols.local_len() as f64)
    };
    let (family, bytes, longest) =
        (case.routine.family(), case.scalar.bytes() as f64, case.sizes.into_iter().max().unwrap_or(0));
    let (mut held, mut host, mut edges) = (0.0, 0.0, 0f64);
    let mut has_panels = grid.ranks() > 1 || matches!(family, Family::Qr) || case.routine.is_mixed();
    for (operand, sizes) in case.operands() {
        let (source, room) = (&case.sources[operand], case.room(operand, sizes));
        let ((height, width), is_stored) = (local(room), source.kind().is_none_or(Kind::is_stored));
        // A mixed solver has A again in single precision, and X beside B. The check of a wide system copies X.
        let more = match operand {
            0 if case.routine.is_mixed() => 0.5,
            1 if case.routine.is_mixed() || family == Family::Qr => 1.0,
            _ => 0.0,
        };
        held += height * width * (1.0 + f64::from(is_stored) + more);
        edges = edges.max(height + width);
        has_panels |= source.kind().is_some_and(Kind::has_spectrum);
        host += if case.origin != Origin::Device && setup.backend != BackendKind::Cpu {
            2.0 * height * width * bytes
        } else {
            0.0
        };
        host += source
            .file()
            .map_or(0.0, |file| (file.shape().nonzeros / ranks) as f64 * (32.0 + 3.0 * bytes) + height * width * bytes);
    }
    // Panels for each step in flight, one that is gathered, and QR's triangles.
    let (width, depth) =
        (setup.nb.min(case.sizes[1].max(case.sizes[2])) as f64, case.options.lookahead.min(Options::DEEPEST_LOOKAHEAD));
    let workspace = if has_panels { width * (edges * (depth + 3) as f64 + longest as f64) } else { 0.0 };
    // The check keeps a few blocks of vectors, and refinement the bases of a few right-hand sides.
    let vectors =
        if case.routine.is_mixed() { (case.sizes[3].min(MixedOptions::AT_ONCE) * 70) as f64 * bytes } else { 0.0 };
    Memory { device: (held + workspace) * bytes, host: host + (2048.0 + vectors) * longest as f64 }
}

/// Called by every rank: why the case does not fit, if it does not. The reference runs after our own matrices are freed.
fn shortage<B: Backend>(job: &Job<B>, case: &Case) -> Result<Option<Error>> {
    let (setup, ranks) = (case.setup(job.backend.kind(), job.comm()), job.comm().size());
    let ours = need_on(case, &setup, setup.grid, ranks);
    let theirs = if job.flags().reference { need_on(case, &setup, setup.lead_alone, ranks) } else { ours };
    match job.require_memory(
        &case.to_string(),
        Memory { device: ours.device.max(theirs.device), host: ours.host.max(theirs.host) },
    ) {
        Ok(()) => Ok(None),
        Err(error) if job.comm().is_common_error(&error) => Ok(Some(error)),
        Err(error) => Err(error),
    }
}

/// Called by every rank: the reason to skip a case, with the largest of its shape that would fit, unless a file sets its size.
pub fn refusal<B: Backend>(job: &Job<B>, case: &Case) -> Result<Option<Error>> {
    let Some(error) = shortage(job, case)? else { return Ok(None) };
    if case.sources[0].file().is_some() {
        return Ok(Some(error));
    }
    let dims = [(Parameter::M, 0), (Parameter::N, 1), (Parameter::K, 2)]
        .into_iter()
        .filter(|(size, _)| case.routine.has(*size));
    let longest = dims.map(|(_, i)| case.sizes[i]).max().unwrap_or(0).max(1);
    let shrunk = |to: usize| {
        let [m, n, k, nrhs] = case.sizes;
        let [m, n, k] = [m, n, k].map(|size| (size * to).div_ceil(longest));
        Case { sizes: [m, n, k, nrhs], ..case.clone() }
    };
    let (mut fits, mut too_large) = (0, longest);
    while too_large - fits > 1 + fits / 200 {
        let middle = fits.midpoint(too_large);
        *if shortage(job, &shrunk(middle))?.is_none() { &mut fits } else { &mut too_large } = middle;
    }
    // Two digits, and a little less than fits now, since what is free varies.
    let unit = 10usize.pow((fits * 49 / 50).max(10).ilog10() - 1);
    let advice = match shrunk(fits * 49 / 50 / unit * unit).sizes {
        _ if fits < 2 => "try fewer right-hand sides".into(),
        [m, n, k, _] if case.routine.has(Parameter::K) && (m, n) != (k, k) => format!("--dim {m}x{n}x{k} would fit"),
        [m, n, ..] if m != n => format!("--dim {m}x{n} would fit"),
        [_, n, ..] => format!("--dim {n} would fit"),
    };
    Ok(Some(Error::runtime(format!("{error}; {advice}"))))
}
