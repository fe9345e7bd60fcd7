use shakedown_testing::{Outcome, Program, Ranks, backend, on_gpu};

const VECADD: Program = Program(env!("CARGO_BIN_EXE_vecadd"));
const WITH_MPI: bool = cfg!(feature = "mpi");

#[test]
fn the_default_run_shows_roles_elements_and_phases() {
    let outcome = VECADD.run(Ranks::Default, "");
    outcome.expect(0, "");
    for part in
        ["4 in-process ranks", "\n2     worker", "\n3     server", "\n9  ", "\ncollect", "\npass: 67108864 elements"]
    {
        assert!(outcome.stdout.contains(part), "no {part:?} in {}", outcome.stdout);
    }
}

#[test]
fn no_remainder_is_dropped_whatever_the_length_and_ranks() {
    for (elements, count) in [(0, 2), (1, 4), (1001, 1), (7_000_001, 4)] {
        for ranks in Ranks::every_way(count, WITH_MPI) {
            let outcome = VECADD.run(ranks, &format!("--elements {elements}"));
            outcome.expect(0, "");
            let workers = outcome.stdout.lines().filter(|line| line.contains("worker"));
            let added: usize = workers.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
            assert_eq!(added, elements, "{}", outcome.stdout);
        }
    }
}

#[test]
fn the_data_depends_on_the_seed_alone() {
    let first_elements = |ranks, flags: &str| {
        let stdout = VECADD.run(Ranks::Threads(ranks), &format!("--elements 12 {flags}")).stdout;
        stdout.split("\n\n").find(|table| table.starts_with("i ")).unwrap().to_owned()
    };
    assert_eq!(first_elements(1, "--nogpus"), first_elements(5, ""));
    assert_ne!(first_elements(1, "--nogpus"), first_elements(1, "--nogpus --seed 2"));
}

#[test]
fn every_kernel_is_right_in_every_type() {
    for ranks in Ranks::every_way(3, WITH_MPI).into_iter().chain([Ranks::Threads(1)]) {
        let results = VECADD
            .passes(ranks, "--mode local --elements 100003 --type s,d,c32,c64 --kernel copy,mul,add,triad,dot --ref y");
        assert_eq!(results.len(), 20);
        assert!(results.iter().all(|result| result["ref_seconds"].is_f64() == on_gpu() && result["gbytes_per_s"].as_f64() > Some(0.0)));
    }
    VECADD.passes(Ranks::Threads(3), "--mode local --elements 2 --kernel add,dot --ref y");
}

#[test]
#[cfg(feature = "mpi")]
fn every_route_carries_messages_that_are_split() {
    for route in shakedown_testing::routes() {
        let flags = format!("--elements 1000003 --type s,z --route {route} --split-size 100000 --chunk-size 300000");
        let results = VECADD.passes(Ranks::Mpi(3), &flags);
        assert_eq!(results[1]["route"], if route == "auto" { "host" } else { route });
    }
}

#[test]
fn results_are_appended_in_the_format_of_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("results.jsonl");
    (0..2)
        .for_each(|_| VECADD.run(Ranks::Threads(2), &format!("--size 1MiB --output {}", path.display())).expect(0, ""));
    let records: Vec<serde_json::Value> =
        std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [_, _, _, run, result, usage] = &records[..] else { panic!("{records:?}") };
    assert_eq!(usage["record"], "usage");
    assert!(
        run["record"] == "run"
            && run["format"] == 1
            && run["config"]["size"] == "1MiB"
            && run["ranks"][1]["host"].is_string()
    );
    let expected = serde_json::json!({"record": "result", "app": "vecadd", "backend": backend(), "ranks": 2, "route": "threads",
        "type": "s", "status": "pass", "error": 0.0, "elements": 262144, "kernel": "add"});
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&result[field], value, "{field}"));
    assert!(result["seconds"] == result["sample_seconds"][0] && result["rank_seconds"][1].is_f64());
}

#[test]
fn what_cannot_run_gives_one_message_and_its_status() {
    for ranks in Ranks::every_way(3, WITH_MPI) {
        VECADD.run(ranks, "--mode local --size 100TiB").expect(3, "not enough memory");
        VECADD.run(ranks, "--size 1x").expect(2, "is not a size");
        VECADD.run(ranks, "--output /nonexistent/results.jsonl").expect(2, "cannot write results to /nonexistent");
        VECADD.run(ranks, "--nogpus --route ipc").expect(2, "--route ipc is not available");
        Outcome::of(VECADD.command(ranks, "--gpus").env("CUDA_VISIBLE_DEVICES", "").env("HIP_VISIBLE_DEVICES", "-1"))
            .expect(3, "a GPU was asked for");
    }
    VECADD.run(Ranks::Default, "--gpus --backend cpu").expect(2, "--gpus and --backend cpu conflict");
    VECADD.run(Ranks::Default, "--kernel dot").expect(2, "need --mode local");
}

#[test]
fn without_a_device_hip_is_an_error_and_auto_moves_on() {
    let run = |flags| {
        Outcome::of(
            VECADD.command(Ranks::Default, flags).env("CUDA_VISIBLE_DEVICES", "").env("HIP_VISIBLE_DEVICES", "-1"),
        )
    };
    run("--backend hip")
        .expect(3, if cfg!(feature = "hip") { "(hip: hipGetDeviceCount" } else { "rebuild with `--features hip`" });
    assert!(run("--backend auto --size 1MiB").stdout.contains("backend cpu (auto found no GPU)"));
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_refuses_to_be_one_of_several_tasks() {
    let task = [("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", "4")];
    Outcome::of(VECADD.command(Ranks::Default, "").envs(task))
        .expect(2, "rebuild with `cargo build --release --features mpi`");
}
