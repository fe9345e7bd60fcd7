//! The STREAM kernels, on the CPU and on GPUs.

use std::ffi::CStr;
use std::fmt::{self, Display};

use clap::ValueEnum;
use num_traits::Zero;
use rayon::prelude::*;
use shakedown_backend::cpu::{CpuStream, GRAIN, vectorized};
use shakedown_backend::gpu::{GpuStream, Launch, Source, Value};
use shakedown_backend::{Backend, Buffer, Result, Scalar, Stream, Uniform, kernel_source};

/// The s of `mul` and `triad`.
pub const FACTOR: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kernel {
    /// c = a
    Copy,
    /// c = s a
    Mul,
    /// c = a + b
    Add,
    /// c = a + s b
    Triad,
    /// The sum of conj(a) b, in double precision
    Dot,
}

impl Kernel {
    fn name(self) -> &'static CStr {
        [c"copy", c"mul", c"add", c"triad", c"dot"][self as usize]
    }

    /// How many vectors it reads or writes.
    pub fn vectors_moved(self) -> usize {
        if matches!(self, Self::Add | Self::Triad) { 3 } else { 2 }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name().to_string_lossy())
    }
}

/// The operands of every kernel, on a device.
#[derive(Clone)]
pub struct Vectors<T: Scalar> {
    pub a: Buffer<T>,
    pub b: Buffer<T>,
    pub c: Buffer<T>,
    /// The dot product.
    pub total: Buffer<T::Wide>,
    parts: Buffer<T::Wide>,
}

impl<T: Scalar> Vectors<T> {
    pub fn new(backend: &impl Backend, len: usize) -> Result<Self> {
        const MOST_PARTS: usize = 4096;
        let (a, b, c) = (backend.alloc(len)?, backend.alloc(len)?, backend.alloc(len)?);
        Ok(Self { a, b, c, total: backend.alloc(1)?, parts: backend.alloc(MOST_PARTS)? })
    }

    /// The first `len` elements of each.
    pub fn prefix(&self, len: usize) -> Self {
        Self { a: self.a.slice(..len), b: self.b.slice(..len), c: self.c.slice(..len), ..self.clone() }
    }
}

pub trait VectorKernels: Stream {
    /// Writes the elements of `random` from `first` on.
    fn generate<T: Scalar>(&self, random: Uniform, first: usize, values: &Buffer<T>) -> Result<()>;
    fn apply<T: Scalar>(&self, kernel: Kernel, vectors: &Vectors<T>) -> Result<()>;
}

impl VectorKernels for CpuStream {
    fn generate<T: Scalar>(&self, random: Uniform, first: usize, values: &Buffer<T>) -> Result<()> {
        let values = values.clone();
        self.launch(move || random.fill(first as u64, &mut values.write()))
    }

    fn apply<T: Scalar>(&self, kernel: Kernel, vectors: &Vectors<T>) -> Result<()> {
        let (vectors, s) = (vectors.clone(), T::from_real(FACTOR));
        self.launch(move || match kernel {
            Kernel::Copy => elementwise(&vectors, |a, _| a),
            Kernel::Mul => elementwise(&vectors, move |a, _| a * s),
            Kernel::Add => elementwise(&vectors, |a, b| a + b),
            Kernel::Triad => elementwise(&vectors, move |a, b| a + b * s),
            Kernel::Dot => vectors.total.write()[0] = dot(&vectors.a.read(), &vectors.b.read()),
        })
    }
}

fn elementwise<T: Scalar>(vectors: &Vectors<T>, formula: impl Fn(T, T) -> T + Copy + Sync) {
    let (a, b, mut c) = (vectors.a.read(), vectors.b.read(), vectors.c.write());
    (c.par_chunks_mut(GRAIN), a.par_chunks(GRAIN), b.par_chunks(GRAIN)).into_par_iter().for_each(|(c, a, b)| {
        vectorized(
            #[inline(always)]
            move || c.iter_mut().zip(a.iter().zip(b)).for_each(move |(c, (a, b))| *c = formula(*a, *b)),
        )
    });
}

fn dot<T: Scalar>(a: &[T], b: &[T]) -> T::Wide {
    // Independent sums let the additions run in vector lanes.
    const SUMS: usize = 16;
    let term = |a: &T, b: &T| a.widen().conjugate() * b.widen();
    let of_chunk = |(a, b): (&[T], &[T])| {
        let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<SUMS>(), b.as_chunks::<SUMS>());
        let sums = vectorized(
            #[inline(always)]
            || {
                let mut sums = [T::Wide::zero(); SUMS];
                for (a, b) in a.iter().zip(b) {
                    for lane in 0..SUMS {
                        sums[lane] += a[lane].widen().conjugate() * b[lane].widen();
                    }
                }
                sums
            },
        );
        sums.into_iter()
            .chain(a_tail.iter().zip(b_tail).map(|(a, b)| term(a, b)))
            .fold(T::Wide::zero(), |sum, x| sum + x)
    };
    a.par_chunks(GRAIN).zip(b.par_chunks(GRAIN)).map(of_chunk).reduce(T::Wide::zero, |left, right| left + right)
}

static VECTORS: Source = kernel_source!("vectors.cu");

impl VectorKernels for GpuStream {
    fn generate<T: Scalar>(&self, random: Uniform, first: usize, values: &Buffer<T>) -> Result<()> {
        let kernel = self.gpu().kernel(&VECTORS, c"generate", T::TYPE)?;
        // SAFETY: the arguments are `generate`'s, and the count is the buffer's.
        unsafe { self.launch(kernel, Launch::for_each(values.len()), [values, &values.len(), &first, &Value(random)]) }
    }

    fn apply<T: Scalar>(&self, kernel: Kernel, Vectors { a, b, c, total, parts }: &Vectors<T>) -> Result<()> {
        assert!([a, b, c].iter().all(|vector| vector.len() == a.len() && vector.as_ptr().addr() % 16 == 0));
        let (find, launch) =
            (|name| self.gpu().kernel(&VECTORS, name, T::TYPE), Launch::for_each(a.bytes().div_ceil(16)));
        if kernel != Kernel::Dot {
            // SAFETY: the arguments are `ELEMENTWISE`'s, and the vectors are aligned and of this length.
            return unsafe { self.launch(find(kernel.name())?, launch, [a, b, c, &a.len(), &Value(FACTOR)]) };
        }
        let blocks = launch.blocks.min(parts.len()).min(16 * self.gpu().limits().multiprocessors);
        // SAFETY: the arguments are those of the two kernels, and there is a part for each block.
        unsafe {
            self.launch(find(c"dot_parts")?, Launch { blocks, ..launch }, [a, b, &a.len(), parts])?;
            self.launch(find(c"dot_total")?, Launch { blocks: 1, ..launch }, [parts, &blocks, total])
        }
    }
}
