//! What the vendors' BLAS libraries offer beyond [`Blas`].

use super::GpuStream;
use crate::{Backend, BackendKind, Blas, Buffer, MatrixView, Result, Scalar, ScalarType};

impl GpuStream {
    fn has_nvidia_products(&self) -> bool {
        self.gpu().kind() == BackendKind::Cuda && !self.gpu().0.portable
    }

    /// The name of the vendor's BLAS, which this loads.
    pub fn blas_name(&self) -> Result<&'static str> {
        let (gpu, driver) = (self.gpu(), self.gpu().driver()?);
        Ok(gpu.0.blas.get_or_init(|| driver.blas(gpu.info().ordinal)).clone()?.dialect.name)
    }

    /// [`Blas::gemm`], by the kernel that holds its speed best through a long run of large products.
    pub fn sustained_gemm<T: Scalar>(&self, [alpha, beta]: [T; 2], [a, b, c]: [&MatrixView<T>; 3]) -> Result<()> {
        // A smaller product has too few wide tiles to share evenly.
        const FEWEST_ELEMENTS: usize = 1 << 23;
        let has_choice = T::TYPE == ScalarType::D && self.has_nvidia_products();
        if has_choice && c.rows() * c.cols() >= FEWEST_ELEMENTS && a.cols() > 0 {
            assert_eq!((a.rows(), a.cols(), b.cols()), (c.rows(), b.rows(), c.cols()), "gemm sizes");
            let stored = if c.is_adjoint() { [b, a, c].map(MatrixView::adjoint) } else { [a, b, c].map(Clone::clone) };
            let buffers = [a, b, c].map(MatrixView::buffer);
            if self.with_blas(&buffers, |blas| blas.gemm_in_wide_tiles([alpha, beta], stored.each_ref()))? {
                return Ok(());
            }
        }
        self.gemm(alpha, a, b, beta, c)
    }

    pub fn has_half_gemm(&self) -> bool {
        self.has_nvidia_products()
    }

    /// C = αAᵀB + βC, with A and B in half precision and sums in single. These kernels keep every multiprocessor that
    /// they start on until they end, so `spared` are left to other streams.
    pub fn half_gemm(
        &self,
        factors: [f32; 2],
        [a, b]: [&MatrixView<u16>; 2],
        c: &MatrixView<f32>,
        spared: usize,
    ) -> Result<()> {
        assert!(self.has_half_gemm() && !(a.is_adjoint() || b.is_adjoint() || c.is_adjoint()));
        assert_eq!((a.cols(), b.cols(), a.rows()), (c.rows(), c.cols(), b.rows()));
        let all = self.gpu().limits().multiprocessors;
        self.hold(c.buffer());
        self.with_blas(&[a.buffer(), b.buffer()], |blas| {
            blas.plan_for(all - spared.min(all / 2))?;
            blas.half_gemm(factors, [a, b], c).and(blas.plan_for(0))
        })
    }

    /// The vendor's C = αA + βB on packed matrices, as a reference for our own kernels.
    pub fn vendor_geam<T: Scalar>(&self, factors: [T; 2], matrices: [&MatrixView<T>; 3]) -> Result<()> {
        let shape = |matrix: &MatrixView<T>| (matrix.rows(), matrix.cols(), matrix.is_packed(), matrix.is_adjoint());
        assert!(matrices.iter().all(|matrix| shape(matrix) == (matrices[0].rows(), matrices[0].cols(), true, false)));
        self.with_blas(&matrices.map(MatrixView::buffer), |blas| blas.geam(factors, matrices))
    }

    /// The vendor's aᴴb, as a reference for our own kernels.
    pub fn vendor_dot<T: Scalar>(&self, a: &Buffer<T>, b: &Buffer<T>, result: &Buffer<T>) -> Result<()> {
        assert!(a.len() == b.len() && result.len() == 1);
        self.with_blas(&[a, b, result], |blas| blas.dot(a, b, result))
    }
}
