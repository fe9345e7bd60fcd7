//! Every `kernels/*.cu` of the workspace compiles, in every type, for both vendors. No GPU is needed.

use std::path::Path;

use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use shakedown_backend::ScalarType;
use shakedown_backend::gpu::{Compiler, Library, Source};

fn every_source() -> Vec<Source> {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().read_dir().unwrap();
    let folders = crates.flat_map(|folder| folder.unwrap().path().join("kernels").read_dir());
    let sources_in = |folder: std::fs::ReadDir| {
        let paths = folder.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("prelude.cu"));
        let (shared, kernels): (Vec<_>, Vec<_>) = paths.partition(|path| path.extension().unwrap() == "cuh");
        kernels.into_iter().map(move |path| Source {
            text: shared.iter().chain([&path]).map(|path| std::fs::read_to_string(path).unwrap()).join("").leak(),
            name: path.display().to_string().leak(),
        })
    };
    folders.flat_map(sources_in).collect()
}

fn library(variable: &str) -> Library {
    Library::open([std::env::var(variable).unwrap()], "run ci/test").unwrap()
}

fn assert_all_compile(compilers: &[Compiler]) {
    let sources = every_source();
    assert!(!sources.is_empty());
    let cases = iproduct!(compilers, &sources, ScalarType::ALL).collect_vec();
    let errors: Vec<_> =
        cases.into_par_iter().filter_map(|(compiler, source, scalar)| compiler.compile(source, scalar).err()).collect();
    assert!(errors.is_empty(), "{}", errors.iter().join("\n"));
    let broken =
        compilers[0].compile(&Source { name: "broken.cu", text: "KERNEL void f() { missing(); }" }, ScalarType::S);
    assert!(broken.unwrap_err().message.contains("missing"));
}

#[test]
#[ignore = "needs NVRTC, which ci/test installs"]
fn with_nvrtc() {
    assert_all_compile(
        &[80, 90].map(|capability| Compiler::nvrtc(library("SHAKEDOWN_TEST_NVRTC"), capability).unwrap()),
    );
}

#[test]
#[ignore = "needs hiprtc, which ci/test installs"]
fn with_hiprtc() {
    assert_all_compile(
        &["gfx90a", "gfx942"]
            .map(|architecture| Compiler::hiprtc(library("SHAKEDOWN_TEST_HIPRTC"), Some(architecture))),
    );
}

/// Compiling cannot show that a kernel is right on 64-wide wavefronts. Using warps only through the prelude's
/// teams does.
#[test]
#[ignore = "needs the source tree"]
fn no_kernel_depends_on_the_width_of_a_warp() {
    for (source, word) in iproduct!(&every_source(), ["__shfl", "__ballot", "__syncwarp", "__activemask", "warpSize"]) {
        assert!(!source.text.contains(word), "{} uses {word}", source.name);
    }
}
