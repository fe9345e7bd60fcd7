//! The sparse kernels on GPUs.

use std::ffi::CStr;

use shakedown_backend::gpu::{GpuStream, Launch, Source};
use shakedown_backend::{Buffer, Result, Scalar, kernel_source};

use super::diagonals::{self, Diagonals};
use super::{Block, Panels, Rows, SparseKernels, Storage, Tuning};

static PRODUCTS: Source = kernel_source!("products.cu");

const PANEL_THREADS: usize = 1024;
/// So that one panel's loads overlap with another's start and end.
const PANELS_A_MULTIPROCESSOR: usize = 2;

impl SparseKernels for GpuStream {
    fn tuning(&self) -> Tuning {
        // Some shared memory is left to the cache that x goes through.
        let (limits, resident) = (self.gpu().limits(), PANELS_A_MULTIPROCESSOR);
        Tuning {
            interleave: true,
            panels: Some((resident * limits.multiprocessors, limits.shared_bytes * 2 / 3 / resident)),
        }
    }

    fn multiply<T: Scalar>(&self, a: &Block<T>, x: &Buffer<T>, y: &Buffer<T>) -> Result<()> {
        let (kernel, rows) = (|name| self.gpu().kernel(&PRODUCTS, name, T::TYPE), y.len());
        match a.storage_for(x, y) {
            Storage::Diagonals(Diagonals { offsets, values }) => {
                let launch = Launch::blocks(rows.div_ceil(diagonals::strip_rows::<T>()), diagonals::THREADS);
                // SAFETY: the arguments are the kernel's, the values fill whole strips, and it clamps its reads of x.
                unsafe {
                    self.launch(kernel(c"diagonals")?, launch, [offsets, &offsets.len(), values, x, &x.len(), y, &rows])
                }
            }
            Storage::Panels(Panels { height, first_segments, segments, places, values }) => {
                let launch = Launch {
                    blocks: first_segments.len() - 1,
                    threads: PANEL_THREADS,
                    shared_bytes: height * size_of::<T>(),
                };
                // SAFETY: the arguments are the kernel's, and the block was built for vectors of these lengths.
                unsafe {
                    self.launch(
                        kernel(c"panels")?,
                        launch,
                        [height, first_segments, segments, places, values, x, y, &rows],
                    )
                }
            }
            Storage::Rows(Rows { tiles, starts, columns, values }) => {
                let launch = Launch::blocks(tiles.len() - 1, diagonals::THREADS);
                // SAFETY: the arguments are the kernel's, and the block was built for vectors of these lengths.
                unsafe { self.launch(kernel(c"rows")?, launch, [tiles, starts, columns, values, x, y]) }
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
