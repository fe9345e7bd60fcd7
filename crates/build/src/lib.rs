//! What the build script of every Shakedown program does. Cargo passes linker flags only from a program's own script.

/// On a Cray with a `craype-accel` module loaded, links the GPU transport layer (GTL) of Cray MPICH.
pub fn link_gpu_transport() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name: &str| {
        println!("cargo::rerun-if-env-changed={name}");
        std::env::var(name).ok()
    };
    if std::env::var_os("CARGO_FEATURE_MPI").is_some() {
        gtl_arguments(variable).iter().for_each(|argument| println!("cargo::rustc-link-arg={argument}"));
    }
}

fn gtl_arguments(variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let Some(target) = variable("CRAY_ACCEL_TARGET") else { return Vec::new() };
    let flags = |name: &str| variable(&format!("PE_MPICH_GTL_{name}_{target}")).unwrap_or_default();
    let (folders, libraries) = (flags("DIR"), flags("LIBS"));
    let folders = folders.split_whitespace().filter_map(|flag| flag.strip_prefix("-L"));
    // Nothing in the program refers to the library, so the linker would drop it.
    let kept = libraries.split_whitespace().map(|flag| format!("-Wl,--push-state,--no-as-needed,{flag},--pop-state"));
    folders.flat_map(|folder| [format!("-L{folder}"), format!("-Wl,-rpath,{folder}")]).chain(kept).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_program_that_never_calls_the_gtl_still_loads_it() {
        let folder = tempfile::tempdir().unwrap();
        let run = |command: &mut Command| {
            let output = command.current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        let main = "fn main() { print!(\"{}\", std::fs::read_to_string(\"/proc/self/maps\").unwrap()) }";
        std::fs::write(folder.path().join("main.rs"), main).unwrap();
        std::fs::write(folder.path().join("gtl.c"), "int unused;").unwrap();
        run(Command::new("cc").args(["-shared", "-fPIC", "gtl.c", "-o", "libmpi_gtl_hsa.so"]));
        let arguments = gtl_arguments(|name| match name {
            "CRAY_ACCEL_TARGET" => Some("amd_gfx90a".into()),
            "PE_MPICH_GTL_DIR_amd_gfx90a" => Some(format!("-L{}", folder.path().display())),
            "PE_MPICH_GTL_LIBS_amd_gfx90a" => Some("-lmpi_gtl_hsa".into()),
            _ => None,
        });
        run(Command::new("rustc")
            .arg("main.rs")
            .args(arguments.iter().map(|argument| format!("-Clink-arg={argument}"))));
        assert!(run(&mut Command::new(folder.path().join("main"))).contains("libmpi_gtl_hsa.so"));
        assert!(gtl_arguments(|_| None).is_empty());
    }
}
