//! Building blocks of parallel, vectorised host loops.

use rayon::prelude::*;

/// Elements of a simple loop that are worth handing to another thread.
pub const GRAIN: usize = 1 << 15;

/// Runs `work` compiled for the widest vector instructions of this processor.
///
/// Only inlined code is compiled that way: mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// Sets `values[i] = value_at(i)`, in parallel and vectorised.
pub fn fill_with<T: Send>(values: &mut [T], value_at: impl Fn(usize) -> T + Copy + Sync) {
    values.par_chunks_mut(GRAIN).enumerate().for_each(|(index, chunk)| {
        vectorized(
            #[inline(always)]
            // The copy tells the compiler that writing to the chunk cannot change what `value_at` holds.
            move || {
                for (i, value) in chunk.iter_mut().enumerate() {
                    *value = value_at(index * GRAIN + i);
                }
            },
        )
    });
}

pub(crate) fn copy(from: &[u8], to: &mut [u8]) {
    const PIECE: usize = 1 << 20;
    to.par_chunks_mut(PIECE).zip(from.par_chunks(PIECE)).for_each(|(to, from)| to.copy_from_slice(from));
}
