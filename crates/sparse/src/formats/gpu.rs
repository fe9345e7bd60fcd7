//! The sparse kernels on GPUs.

use std::ffi::CStr;

use shakedown_backend::gpu::{Argument, GpuStream, Launch, Source};
use shakedown_backend::{Buffer, Result, Scalar, kernel_source};

use super::diagonals::{self, Diagonals, THREADS};
use super::panels::{Offsets, Panels};
use super::slices::{self, Slices};
use super::{Operands, Rows, SparseKernels, Storage, TEAM, Tuning};

static PRODUCTS: Source = kernel_source!("products.cu");

impl SparseKernels for GpuStream {
    fn tuning(&self) -> Tuning {
        // Some shared memory is left to the cache that x goes through.
        let limits = self.gpu().limits();
        let sum_bytes = limits.shared_bytes * 17 / 20;
        Tuning { interleave: true, processors: limits.multiprocessors, sum_bytes }
    }

    fn product<T: Scalar>(&self, Operands { block, x, y, targets }: Operands<T>) -> Result<()> {
        let kernel = |name| self.gpu().kernel(&PRODUCTS, name, T::TYPE);
        let grid = |blocks| Launch { overlaps: true, ..Launch::blocks(blocks, THREADS) };
        let (rows, targets) = (&block.rows, &targets);
        // SAFETY: the arguments are each kernel's. The storage was built for vectors of the lengths that `Operands` has
        // checked, and `diagonals` clamps its reads of x. Each awaits the previous kernel before it touches x or y.
        unsafe {
            match &block.storage {
                Storage::Diagonals(Diagonals { offsets, values }) => self.launch(
                    kernel(c"diagonals")?,
                    grid(rows.div_ceil(diagonals::strip_rows::<T>())),
                    [offsets, &offsets.len(), values, rows, &block.width, x, y, targets],
                ),
                Storage::Slices(Slices { starts, bases, offsets, values }) => self.launch(
                    kernel(c"slices")?,
                    grid(rows.div_ceil(slices::slice_rows::<T>() * THREADS / TEAM)),
                    [starts, bases, offsets, values, rows, x, y, targets],
                ),
                Storage::Panels(Panels { threads, most_sums, panels, bases, offsets, slots, values, slot_ends }) => {
                    let (name, offsets): (_, &dyn Argument) = match offsets {
                        Offsets::Near(offsets) => (c"near_panels", offsets),
                        Offsets::Far(offsets) => (c"far_panels", offsets),
                    };
                    let launch =
                        Launch { threads: *threads, shared_bytes: most_sums * size_of::<T>(), ..grid(panels.len()) };
                    self.launch(
                        kernel(name)?,
                        launch,
                        [panels, bases, offsets, slots, values, slot_ends, x, y, targets],
                    )
                }
                Storage::Rows(Rows { tiles, ends, columns, values, partials, arrivals }) => self.launch(
                    kernel(c"rows")?,
                    grid(tiles.len()),
                    [tiles, ends, columns, values, partials, arrivals, x, y, targets],
                ),
            }
        }
    }

    fn gather<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()> {
        indexed(self, c"gather", to, indices, from)
    }

    fn scatter_add<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()> {
        indexed(self, c"scatter_add", from, indices, to)
    }
}

fn indexed<T: Scalar>(
    stream: &GpuStream,
    name: &'static CStr,
    packed: &Buffer<T>,
    indices: &Buffer<u32>,
    whole: &Buffer<T>,
) -> Result<()> {
    assert_eq!(packed.len(), indices.len());
    let kernel = stream.gpu().kernel(&PRODUCTS, name, T::TYPE)?;
    // SAFETY: the arguments are those of both kernels, which skip an index past the end.
    unsafe {
        stream.launch(kernel, Launch::for_each(packed.len()), [packed, indices, &packed.len(), whole, &whole.len()])
    }
}
