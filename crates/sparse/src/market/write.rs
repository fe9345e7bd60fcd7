//! Writing an array that is spread over the ranks.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use shakedown_backend::{Error, Result, Scalar};
use shakedown_comm::Comm;

/// Called by every rank with its stretch of the columns, end to end. The lead writes them with digits enough to round-trip.
pub fn write_array<T: Scalar>(comm: &Comm, path: &Path, (rows, columns): (usize, usize), part: &[T]) -> Result<()> {
    let parts = comm.gather(bytemuck::cast_slice::<T, u8>(part).to_vec())?.unwrap_or_default();
    let write = || {
        let mut file = std::io::BufWriter::new(File::create(path)?);
        let field = if T::TYPE.is_complex() { "complex" } else { "real" };
        writeln!(file, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
        let digits =
            |number: f64| if T::TYPE.is_double() { format!("{number:e}") } else { format!("{:e}", number as f32) };
        for value in parts.iter().flat_map(|part| part.chunks(size_of::<T>())).map(bytemuck::pod_read_unaligned::<T>) {
            let imaginary = if T::TYPE.is_complex() { format!(" {}", digits(value.im())) } else { String::new() };
            writeln!(file, "{}{imaginary}", digits(value.re()))?;
        }
        file.flush()
    };
    comm.on_lead(|| write().map_err(|why| Error::unwritable(path, why))).map(drop)
}
