//! A double-precision product with wider tiles than cuBLAS would choose, through cuBLASLt.
//!
//! On Hopper, cuBLAS takes 64 × 64 tiles. They are as fast in a burst, but move more data, so a card at its power limit
//! slows down further.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::driver::Raw;
use crate::library::{Library, call_by_name};
use crate::{MatrixView, Result, Scalar};

// From `cublasLt.h`.
const DOUBLE: c_int = 1;
const SUM_IN_DOUBLE: c_int = 70;
const TRANSPOSE_A_AND_B: [c_int; 2] = [3, 4];
const LEAST_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
const ALGORITHM_ID: c_int = 0;
const TILE_ID: c_int = 1;
/// 128 × 128 and 64 × 128.
const PREFERRED_TILES: [u32; 2] = [20, 17];

const ALIGNMENT: usize = 16;

/// `cublasLtMatmulHeuristicResult_t`, which starts with the algorithm.
type Candidate = [u64; 12];

/// One of cuBLASLt's descriptions. `kind` is the word in the names of its functions.
struct Description {
    library: Library,
    kind: &'static str,
    raw: *mut c_void,
}

impl Description {
    fn set(&self, attribute: c_int, value: u32) -> Result<()> {
        // SAFETY: every kind's setter has this signature, and these attributes have 32 bits.
        unsafe {
            call_by_name!(self.library, format!("cublasLt{}SetAttribute", self.kind), self.raw => *mut c_void,
                attribute => c_int, &value => *const u32, size_of::<u32>() => usize)
        }
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        // SAFETY: every kind's destructor has this signature, and the description is not used again.
        let _ =
            unsafe { call_by_name!(self.library, format!("cublasLt{}Destroy", self.kind), self.raw => *mut c_void) };
    }
}

macro_rules! describe {
    ($library:expr, $kind:literal $(, $argument:expr => $Type:ty)*) => {{
        let (library, mut raw) = ($library, null_mut());
        // SAFETY: the signature is the header's.
        unsafe { call_by_name!(library, concat!("cublasLt", $kind, "Create"), &mut raw => *mut *mut c_void $(, $argument => $Type)*) }
            .map(|()| Description { library, kind: $kind, raw })
    }};
}

/// Queues C = αAB + βC in type d, or returns false if there is no such kernel for these matrices. cuBLAS's handle serves
/// cuBLASLt too, and its library links that one.
pub(super) fn gemm<T: Scalar>(
    library: Library,
    [handle, stream]: [Raw; 2],
    [alpha, beta]: [f64; 2],
    matrices: [&MatrixView<T>; 3],
) -> Result<bool> {
    let is_aligned = |matrix: &&MatrixView<T>| {
        (matrix.buffer().as_ptr() as usize | (matrix.stride() * size_of::<T>())).is_multiple_of(ALIGNMENT)
    };
    if !matrices.iter().all(is_aligned) {
        return Ok(false);
    }
    let product = describe!(library, "MatmulDesc", SUM_IN_DOUBLE => c_int, DOUBLE => c_int)?;
    TRANSPOSE_A_AND_B
        .into_iter()
        .zip(matrices)
        .try_for_each(|(it, matrix)| product.set(it, matrix.is_adjoint().into()))?;
    let wishes = describe!(library, "MatmulPreference")?;
    LEAST_ALIGNMENTS.into_iter().try_for_each(|it| wishes.set(it, ALIGNMENT as u32))?;
    let layout = |matrix: MatrixView<T>| describe!(library, "MatrixLayout", DOUBLE => c_int, matrix.rows() => usize, matrix.cols() => usize, matrix.stride() => usize);
    let layouts = matrices.into_iter().map(|matrix| layout(matrix.stored())).collect::<Result<Vec<_>>>()?;
    let [(a, of_a), (b, of_b), (c, of_c)] = [0, 1, 2].map(|i| (matrices[i].buffer().as_ptr(), layouts[i].raw));

    let (mut candidates, mut count) = ([Candidate::default(); 16], 0);
    // SAFETY: the signature is the header's, and there is room for that many candidates.
    let listed = unsafe {
        call_by_name!(library, "cublasLtMatmulAlgoGetHeuristic", handle => Raw, product.raw => *mut c_void,
            of_a => *mut c_void, of_b => *mut c_void, of_c => *mut c_void, of_c => *mut c_void, wishes.raw => *mut c_void,
            candidates.len() as c_int => c_int, candidates.as_mut_ptr() => *mut Candidate, &mut count => *mut c_int)
    };
    let candidates = &candidates[..listed.map_or(0, |()| count as usize)];
    let get = |candidate: &Candidate, attribute| {
        let (mut value, mut written) = (0, 0);
        // SAFETY: the signature is the header's, and these attributes have 32 bits.
        let read = unsafe {
            call_by_name!(library, "cublasLtMatmulAlgoConfigGetAttribute", candidate => *const Candidate, attribute => c_int,
                &mut value => *mut u32, size_of::<u32>() => usize, &mut written => *mut usize)
        };
        read.ok().map(|()| value)
    };
    // Other algorithms than the first are for older cards.
    let suits = |it: &Candidate, tile| {
        get(it, TILE_ID) == Some(tile) && get(it, ALGORITHM_ID) == get(&candidates[0], ALGORITHM_ID)
    };
    let Some(chosen) = PREFERRED_TILES.into_iter().find_map(|tile| candidates.iter().find(|it| suits(it, tile))) else {
        return Ok(false);
    };
    // SAFETY: the signature is the header's, and the views lie within device buffers that the stream holds.
    unsafe {
        call_by_name!(library, "cublasLtMatmul", handle => Raw, product.raw => *mut c_void, &alpha => *const f64,
            a => *const T, of_a => *mut c_void, b => *const T, of_b => *mut c_void, &beta => *const f64,
            c => *const T, of_c => *mut c_void, c => *mut T, of_c => *mut c_void,
            chosen => *const Candidate, null_mut() => *mut c_void, 0 => usize, stream => Raw)?;
    }
    Ok(true)
}
