use shakedown_testing::{Outcome, Program, Ranks, on_gpu};

const SHAKEDOWN: Program = Program(env!("CARGO_BIN_EXE_shakedown"));

/// The topics of the verdicts of one severity.
fn topics(outcome: &Outcome, severity: &str) -> Vec<String> {
    let verdicts = outcome.records("verdict").into_iter().filter(|verdict| verdict["severity"] == severity);
    verdicts.map(|verdict| verdict["topic"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn alone_it_finds_nothing_wrong() {
    let outcome = SHAKEDOWN.run(Ranks::Threads(2), "doctor --sizes 1,1KiB --accept idle-gpu,far-gpu");
    outcome.expect(0, "");
    for part in ["\nrank  host", "threads to 1", "Exchanges within a node", "Nothing is wrong."] {
        assert!(outcome.stdout.contains(part), "no {part:?} in {}", outcome.stdout);
    }
    assert_eq!(outcome.stdout.contains("host-to-device"), on_gpu());
}

#[test]
fn masks_that_hide_every_gpu_are_a_problem() {
    let masks = [("ROCR_VISIBLE_DEVICES", "99"), ("CUDA_VISIBLE_DEVICES", "99")];
    let outcome = Outcome::of(SHAKEDOWN.command(Ranks::Default, "doctor --backend auto --output -").envs(masks));
    outcome.expect(1, "");
    assert_eq!(topics(&outcome, "problem"), ["conflicting-masks"]);
    assert_eq!(outcome.records("verdict")[0]["remedy"], "unset CUDA_VISIBLE_DEVICES");
}

#[cfg(feature = "mpi")]
mod under_mpi {
    use std::collections::BTreeSet;

    use super::*;

    const ACCEPT: &str = "--accept shared-gpu,idle-gpu,far-gpu,no-mps,overlapping-cores";

    #[test]
    fn every_route_is_measured_with_its_payloads_checked() {
        let results = SHAKEDOWN.passes(Ranks::Mpi(3), &format!("doctor --sizes 3,300KiB --ref y {ACCEPT}"));
        let exchanges: Vec<_> = results.iter().filter(|result| result["test"] == "exchange").collect();
        let expected = if on_gpu() { shakedown_testing::routes() } else { vec!["host"] };
        assert_eq!(exchanges.len(), 2 * 2 * expected.len(), "two sizes, and two pairings of three ranks");
        assert_eq!(
            exchanges.iter().map(|result| result["route"].as_str().unwrap()).collect::<BTreeSet<_>>(),
            expected.into_iter().collect()
        );
    }

    #[test]
    fn ranks_on_one_core_are_a_problem_unless_that_is_accepted() {
        let core = shakedown_backend::host::cores()[0].to_string();
        let run = |flags: &str| {
            let doctor =
                SHAKEDOWN.command(Ranks::Default, &format!("doctor --backend cpu --sizes 8 --output - {flags}"));
            Outcome::of(
                shakedown_testing::mpirun(2, "taskset")
                    .args(["-c", &core])
                    .arg(doctor.get_program())
                    .args(doctor.get_args()),
            )
        };
        let (strict, lenient) = (run(""), run("--accept overlapping-cores"));
        assert_eq!((strict.status, topics(&strict, "problem")), (Some(1), vec!["overlapping-cores".into()]));
        assert_eq!((lenient.status, topics(&lenient, "note")), (Some(0), vec!["overlapping-cores".into()]));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn ranks_on_one_gpu_are_reported_or_refused() {
        let run = |flags: &str| {
            Outcome::of(
                SHAKEDOWN
                    .command(Ranks::Mpi(2), flags)
                    .env("CUDA_VISIBLE_DEVICES", "0")
                    .env("HIP_VISIBLE_DEVICES", "0"),
            )
        };
        let reported = run("doctor --sizes 8 --route ipc --output -");
        reported.expect(1, "");
        assert!(topics(&reported, "problem").contains(&"shared-gpu".into()));
        run("doctor --gpu-sharing error").expect(3, "ranks 0-1 share GPU");
        run("doctor --route gpu-aware --gpu-aware-mpi no").expect(2, "--route gpu-aware is not available");
    }

    #[test]
    #[ignore = "needs the HIP stand-in"]
    fn stand_in_with_blocked_ipc_mixes_routes_and_says_why() {
        let run = |flags: &str| {
            Outcome::of(
                SHAKEDOWN
                    .command(Ranks::Mpi(4), &format!("doctor --sizes 64KiB {ACCEPT} {flags}"))
                    .env("HIP_STAND_IN_BLOCKED_RANK", "3"),
            )
        };
        let mixed = run("");
        mixed.expect(1, "");
        for part in ["ipc to 1-2, staged to 3", "staged to 0-2", "problem [ipc-blocked]: ranks 0 and 3", "ipc+staged"] {
            assert!(mixed.stdout.contains(part), "no {part:?} in {}", mixed.stdout);
        }
        run("--accept ipc-blocked").expect(0, "");
        run("--route ipc").expect(2, "no IPC with rank 3");
    }
}
