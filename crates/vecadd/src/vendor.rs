//! The vendor's ways to the same results, for `--ref y`.

use shakedown_backend::cpu::CpuStream;
use shakedown_backend::gpu::GpuStream;
use shakedown_backend::{Buffer, MatrixView, Result, Scalar, Stream};

use crate::kernels::{FACTOR, Kernel, Vectors};

/// The most elements in one call, since the vendors' sizes have 32 bits.
pub const PIECE: usize = 1 << 30;

/// A name, and a function that queues the work.
pub type Way<'a> = (String, Box<dyn Fn() -> Result<()> + 'a>);

pub trait VendorKernels: Stream {
    /// `dot` leaves a number for each [`PIECE`] in `dots`. The others write `c`.
    fn vendor_ways<'a, T: Scalar>(
        &'a self,
        kernel: Kernel,
        vectors: &'a Vectors<T>,
        dots: &'a Buffer<T>,
    ) -> Result<Vec<Way<'a>>>;
}

impl VendorKernels for CpuStream {
    fn vendor_ways<'a, T: Scalar>(&'a self, _: Kernel, _: &'a Vectors<T>, _: &'a Buffer<T>) -> Result<Vec<Way<'a>>> {
        Ok(Vec::new())
    }
}

impl VendorKernels for GpuStream {
    fn vendor_ways<'a, T: Scalar>(
        &'a self,
        kernel: Kernel,
        vectors: &'a Vectors<T>,
        dots: &'a Buffer<T>,
    ) -> Result<Vec<Way<'a>>> {
        let (Vectors { a, b, c, .. }, library) = (vectors, self.blas_name()?);
        let pieces = || (0..a.len()).step_by(PIECE).map(|start| start..a.len().min(start + PIECE));
        let factors = match kernel {
            Kernel::Copy => [1.0, 0.0],
            Kernel::Mul => [FACTOR, 0.0],
            Kernel::Add => [1.0, 1.0],
            Kernel::Triad => [1.0, FACTOR],
            Kernel::Dot => {
                let of_piece = move |(i, piece): (usize, std::ops::Range<usize>)| {
                    self.vendor_dot(&a.slice(piece.clone()), &b.slice(piece), &dots.slice(i..=i))
                };
                return Ok(vec![(
                    format!("{library} dot"),
                    Box::new(move || pieces().enumerate().try_for_each(of_piece)),
                )]);
            }
        };
        // geam's speed depends on the shape that the vectors are given.
        let geam = move |rows: usize| -> Way<'a> {
            let as_matrix = move |start: usize, rows: usize, cols: usize| {
                let [a, b, c] = [a, b, c].map(|vector| MatrixView::packed(&vector.slice(start..), rows, cols));
                if c.is_empty() { Ok(()) } else { self.vendor_geam(factors.map(T::from_real), [&a, &b, &c]) }
            };
            let of_piece = move |piece: std::ops::Range<usize>| {
                as_matrix(piece.start, rows, piece.len() / rows)?;
                as_matrix(piece.end - piece.len() % rows, piece.len() % rows, 1)
            };
            (format!("{library} geam"), Box::new(move || pieces().try_for_each(of_piece)))
        };
        let mut ways = vec![geam(1 << 10), geam(1 << 14), geam(PIECE)];
        if kernel == Kernel::Copy {
            ways.push(("device copy".into(), Box::new(|| self.copy(a, c))));
        }
        Ok(ways)
    }
}
