//! Sparse matrices: files, generators, partitioning, storage formats and their kernels.

mod check;
mod csr;
mod distributed;
mod entries;
pub mod formats;
mod generate;
pub mod market;
mod partition;
mod source;
mod split;
mod vendor;

pub use check::{Checker, Expected, Findings};
pub use csr::Csr;
pub use distributed::{DistributedProduct, Packing, Products};
pub use generate::Generator;
pub use partition::Partition;
pub use source::{OwnRows, Shape, Source};
pub use split::Split;
pub use vendor::VendorProducts;

/// Queues one product of a block, on vectors that were fixed when it was made.
pub type Product<S> = Box<dyn Fn(&S) -> shakedown_backend::Result<()>>;
