use shakedown_testing::{EXAMPLE_RUN_FILE, Outcome, Program, Ranks, has_references};

const SPMV: Program = Program(env!("CARGO_BIN_EXE_spmv-brute"));
const WITH_MPI: bool = cfg!(feature = "mpi");

#[test]
#[cfg(feature = "mpi")]
fn runs_are_right_on_every_route() {
    for route in shakedown_testing::routes() {
        SPMV.passes(Ranks::Mpi(3), &format!("run --matrix stencil27:31+stray --route {route} --split-size 1KiB"));
        let result = &SPMV.passes(Ranks::Mpi(4), &format!("run --matrix band:300000 --type s --route {route}"))[0];
        assert_eq!(result["route"], if route == "auto" { "host" } else { route });
    }
}

#[test]
fn generated_matrices_are_right_in_every_type() {
    for (matrix, ranks) in
        [("stencil7:20", 1), ("stencil27:20", 3), ("band:200000:3000", 1), ("rmat:12", 2), ("band:3", 5)]
    {
        let results = SPMV.passes(Ranks::Threads(ranks), &format!("run --matrix {matrix} --type s,d,c,z --ref y"));
        assert!(results.len() == 4 && results.iter().all(|result| result["ref_seconds"].is_f64() == has_references()));
    }
}

#[test]
fn every_format_is_right_across_ranks_and_repeats_bit_for_bit() {
    for (format, ranks) in
        ["diagonals", "slices", "panels", "rows"].into_iter().zip(Ranks::every_way(3, WITH_MPI).into_iter().cycle())
    {
        let result =
            &SPMV.passes(ranks, &format!("run --matrix stencil7:20+blocks --format {format} --deterministic"))[0];
        assert_eq!(result["storage"].as_str().unwrap().split(['+', '/']).next().unwrap(), format);
        assert!(result["ceiling_share"].as_f64() > Some(0.0) && result["setup_products"].as_f64() > Some(0.0));
    }
}

#[test]
fn ranks_get_equal_shares_of_the_entries() {
    // Half of the entries are in the first 20 rows.
    let entries = (1..=2000).map(|i| format!("{i} {i} 1\n{} {i} 2\n", 1 + i % 20)).collect::<String>();
    let folder = in_folder_with(&[(
        "a.mtx",
        &format!("%%MatrixMarket matrix coordinate real general\n2000 2000 4000\n{entries}"),
    )]);
    let outcome = Outcome::of(SPMV.command(Ranks::Threads(4), "run --matrix a.mtx --output -").current_dir(&folder));
    outcome.expect(0, "");
    assert!(outcome.records("result")[0]["imbalance"].as_f64() < Some(1.6), "even rows would give 2.5");
}

fn in_folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

const WIDE: &str = "%%MatrixMarket matrix coordinate complex general\n3 4 3\n1 4 1 2\n1 1 0.5 0\n3 2 -1 0\n";
const X: &str = "%%MatrixMarket matrix array real general\n4 1\n1\n2\n3\n4\n";

#[test]
fn a_users_matrix_times_their_vector() {
    let folder = in_folder_with(&[("a.mtx", WIDE), ("x.mtx", X)]);
    for ranks in Ranks::every_way(5, WITH_MPI).into_iter().chain([Ranks::Default]) {
        Outcome::of(SPMV.command(ranks, "run --matrix a.mtx --x x.mtx --write-y y.mtx").current_dir(&folder))
            .expect(0, "");
        let y = std::fs::read_to_string(folder.path().join("y.mtx")).unwrap();
        assert_eq!(y, "%%MatrixMarket matrix array complex general\n3 1\n4.5e0 8e0\n0e0 0e0\n-2e0 0e0\n");
        std::fs::remove_file(folder.path().join("y.mtx")).unwrap();
    }
}

#[test]
fn a_product_that_overflows_fails_its_check() {
    let folder =
        in_folder_with(&[("a.mtx", "%%MatrixMarket matrix coordinate real general\n1 4 1\n1 4 3e38\n"), ("x.mtx", X)]);
    let run = |flags: &str| Outcome::of(SPMV.command(Ranks::Default, flags).current_dir(&folder));
    run("run --type s --matrix a.mtx --x x.mtx --write-y y.mtx").expect(1, "row 1 overflows type s");
    assert!(!folder.path().join("y.mtx").exists());
    let repeated = "%%MatrixMarket matrix coordinate real general\n4 1 2\n1 1 3e38\n1 1 3e38\n";
    std::fs::write(folder.path().join("x.mtx"), repeated).unwrap();
    run("run --type s --matrix a.mtx --x x.mtx").expect(2, "x.mtx: the entries at (1, 1) add up to more");
}

#[test]
fn bad_input_gives_one_message_and_loses_nothing() {
    let huge = "%%MatrixMarket matrix coordinate real general\n1000000000000 1000000000000 1\n1 1 1\n";
    let folder = in_folder_with(&[
        ("a.mtx", WIDE),
        ("bad.mtx", &WIDE.replace("3 2 -1", "4 2 -1")),
        ("huge.mtx", huge),
        ("run.toml", EXAMPLE_RUN_FILE),
    ]);
    let run = |ranks, flags| Outcome::of(SPMV.command(ranks, flags).current_dir(&folder));
    for ranks in Ranks::every_way(3, WITH_MPI) {
        run(ranks, "--matrix bad.mtx").expect(2, "bad.mtx:5: the row `4` is out of range");
        run(ranks, "--matrix huge.mtx").expect(2, "not enough memory");
        run(ranks, "--matrix stencil27:9000").expect(3, "not enough memory");
    }
    run(Ranks::Default, "run --write-y nowhere/y.mtx --dry-run").expect(2, "there is no such folder");
    run(Ranks::Default, "--matrix bnad:100").expect(2, "is not a file, nor one of band:ROWS");
    run(Ranks::Default, "--matrix a.mtx --type d").expect(2, "needs --type c or z");
    run(Ranks::Default, "run --matrix a.mtx --x a.mtx").expect(2, "a vector of 4 elements is needed");
    run(Ranks::Default, "run --matrix a.mtx --write-y ./a.mtx").expect(2, "--write-y would write to ./a.mtx");
    assert_eq!(std::fs::read_to_string(folder.path().join("a.mtx")).unwrap(), WIDE);
    assert!(run(Ranks::Default, "--config run.toml --dry-run").stdout.contains("a product with stencil27:40"));
}
