//! Writing a vector that is spread over the ranks.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use shakedown_backend::{Error, Result, Scalar};
use shakedown_comm::Comm;

/// Called by every rank with its part of a vector. The lead writes it as an array, with digits enough to round-trip.
pub fn write_vector<T: Scalar>(comm: &Comm, path: &Path, part: &[T]) -> Result<()> {
    let parts = comm.gather(bytemuck::cast_slice::<T, u8>(part).to_vec())?.unwrap_or_default();
    let write = || {
        let mut file = std::io::BufWriter::new(File::create(path)?);
        let (field, bytes) =
            (if T::TYPE.is_complex() { "complex" } else { "real" }, parts.iter().map(Vec::len).sum::<usize>());
        writeln!(file, "%%MatrixMarket matrix array {field} general\n{} 1", bytes / size_of::<T>())?;
        let digits =
            |number: f64| if T::TYPE.is_double() { format!("{number:e}") } else { format!("{:e}", number as f32) };
        for value in parts.iter().flat_map(|part| part.chunks(size_of::<T>())).map(bytemuck::pod_read_unaligned::<T>) {
            let imaginary = if T::TYPE.is_complex() { format!(" {}", digits(value.im())) } else { String::new() };
            writeln!(file, "{}{imaginary}", digits(value.re()))?;
        }
        file.flush()
    };
    comm.on_lead(|| write().map_err(|error| Error::runtime(format!("cannot write {}: {error}", path.display()))))
        .map(drop)
}
