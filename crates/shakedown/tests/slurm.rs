//! Jobs on a real, throw-away Slurm.

mod common;

use common::{Folder, SHAKEDOWN};
use shakedown_testing::{Outcome, beside_slurm};

fn with_slurm(shape: &str, folder: &Folder, script: &str) -> Option<Outcome> {
    let outcome = beside_slurm(shape, folder.path(), &SHAKEDOWN.path(), script)?;
    outcome.expect(0, "");
    Some(outcome)
}

/// Tries two layouts, also runs their steps where those need nothing of the site's own, and then asks for too much.
const TRY_LAYOUTS: &str = r#"
    module() { :; }; export -f module
    for layout in '-N 2' "$other_layout"; do
      job="--machine $machine -A p $layout"
      "$shakedown" script $job -- true | sbatch --test-only
      allocation=$("$shakedown" script --interactive $job -p "$(sinfo -h -o %R)")
      ! $runs_steps || eval "$allocation" '"$shakedown" run $job -- hostname'
    done
    ! "$shakedown" script --machine $machine -N 2 -- true | sbatch --test-only --gres=gpu:9 --gpus-per-node=9"#;

/// The shapes are from the sites' documentation, and not from our files.
#[test]
fn each_machines_header_and_step_suit_a_node_of_its_shape() {
    let slate = "-n 8 -c 7 --gpus-per-node 8 --ntasks-per-gpu 1";
    let sites = [
        ("perlmutter", "cores=64 threads=2 gpus=4 features=gpu,hbm80g", "-G 4 -n 4"),
        ("perlmutter --node-type a100-80gb", "cores=64 threads=2 gpus=4 features=gpu,hbm80g", "-n 4 -G 1"),
        ("frontier", "cores=64 threads=2 reserved=8 gpus=8", slate),
        ("crusher", "cores=64 threads=2 reserved=8 gpus=8", "-N 1 -n 16"),
        ("delta", "cores=64 gpus=4 partition=gpuA100x4", "-n 1"),
        ("setonix", "cores=64 gpus=8 partition=gpu gpu_cores=8", "-G 2"),
        ("xena", "cores=16 gpus=1 partition=singleGPU", "-n 4 --gpus 1"),
        ("lumi", "cores=64 reserved=8 gpus=8 partition=standard-g", "-N 2 -G 8"),
        ("alps", "cores=288 gpus=4", "-n 2"),
    ];
    for (machine, shape, other_layout) in sites {
        let runs_steps = !["delta", "alps"].contains(&machine);
        let script =
            format!("machine='{machine}' other_layout='{other_layout}' runs_steps={runs_steps}\n{TRY_LAYOUTS}");
        let Some(outcome) = with_slurm(shape, &Folder::new(), &script) else { return };
        assert_eq!(outcome.stderr.matches(" to start at ").count(), 2, "{outcome:#?}");
        assert_eq!(outcome.stdout.contains("n2"), runs_steps, "{outcome:#?}");
    }
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use super::common::assert_has;
    use super::*;

    const PRETEND: &str = "[machine]\ndescription = 'Two pretend nodes'\n[node]\ncores = 8\ngpus = 4\n\
        [job]\nscheduler = 'slurm'\ncpus-per-task = 1\n[run]\nbackend = 'cpu'\n";
    /// Queues a job in the background, and notes its exit status.
    const SUBMIT: &str = "submit() { name=$1; shift; (\"$shakedown\" submit --machine ./pretend.toml --wait -J $name \"$@\" \
        >$name.out 2>$name.err && echo 0 || echo $?) >$name.status & }";

    fn folder() -> Folder {
        Folder::new().with("pretend.toml", PRETEND)
    }

    #[test]
    fn a_suite_takes_as_few_of_its_nodes_as_each_launch_needs() {
        let suite =
            "[[case]]\nprogram = 'vecadd'\nmode = 'local'\nscaling = 'weak'\nelements = 100\nranks = ['doubling', 3]";
        let folder = folder().with("suite.toml", suite);
        let script = format!("{SUBMIT}; submit suite -N 2 -n 4 -G 2 --config suite.toml; wait");
        let Some(_) = with_slurm("cores=8 gpus=4", &folder, &script) else { return };
        assert_eq!(folder.read("suite.status"), "0\n", "{}", folder.read("suite.out"));
        let hosts = |run: &serde_json::Value| {
            Some(run["ranks"].as_array()?.iter().map(|rank| rank["host"].as_str().unwrap()).collect::<String>())
        };
        let hosts: Vec<_> = folder.records(&folder.runs()[0], "run").iter().filter_map(hosts).collect();
        assert_eq!(hosts, ["n1", "n1n1", "n1n1n2n2"]);
        assert_has(&folder.read("suite.out"), &["3 ranks cannot be spread evenly over 2 nodes", "3 passed, 1 skipped"]);
    }

    #[test]
    fn each_mini_app_passes_across_two_nodes() {
        let script = format!(
            "{SUBMIT}; export SBATCH_PARTITION=none SBATCH_TIMELIMIT=never
            submit vecadd -N 2 -n 4 -G 2 -p batch -- vecadd --size 1MiB
            submit spmv -N 2 -n 2 -p batch -- spmv-brute run --matrix stencil27:20
            submit dense -N 2 -n 4 -G 2 -p batch --launcher mpirun --step map-by=ppr:2:node --step bind-to=none \
              -- dense-tester --type d --dim 300 --nb 64 posv
            wait"
        );
        let folder = folder();
        let Some(_) = with_slurm("", &folder, &script) else { return };
        for (name, ranks) in [("vecadd", 4), ("spmv", 2), ("dense", 4)] {
            let said = folder.read(format!("{name}.out")) + &folder.read(format!("{name}.err"));
            assert!(folder.read(format!("{name}.status")) == "0\n" && !said.contains("[layout]"), "{said}");
            assert_has(&said, &[&format!("{ranks} MPI ranks on 2 nodes"), "ended with status 0"]);
            let run = folder.path().join(said.lines().next().unwrap());
            let results = folder.records(&run, "result");
            assert!(!results.is_empty() && results.iter().all(|it| it["status"] == "pass" && it["ranks"] == ranks));
            assert!(run.join("job.sh").exists() && run.join("config.toml").exists());
        }
    }

    #[test]
    fn a_job_that_fails_or_is_stopped_comes_back_so() {
        let script = format!(
            "{SUBMIT}; long='vecadd --mode local --size 8MiB --kernel '$(yes add | head -n 999 | paste -s -d ,)
            submit wrong -N 2 -n 2 -- dense-tester --dim 100 --tol 0 posv
            submit lost -N 2 -n 2 -- sh -c '[ $SLURM_PROCID = 0 ] && exec sleep 200; exit 3'
            submit warned -N 2 -n 2 -- $long
            submit held -n 1 --allocation hold -- true
            until grep -q 'MPI ranks' warned.out; do sleep 0.2; done
            scancel --signal=USR1 $(squeue -h -n warned -o %i); scancel --name=held
            wait"
        );
        let folder = folder();
        let Some(_) = with_slurm("", &folder, &script) else { return };
        let said = |name| folder.read(format!("{name}.out")) + &folder.read(format!("{name}.err"));
        let status = |name| folder.read(format!("{name}.status")).trim().to_owned();
        assert_eq!(status("wrong"), "1", "{}", said("wrong"));
        assert_has(&said("wrong"), &["1 of 1 tests FAILED"]);
        assert!(status("lost") != "0" && status("warned") == "3", "{}", said("lost") + &said("warned"));
        assert_has(&said("warned"), &["vecadd: stopped by SIG"]);
        assert_eq!(status("held"), "3");
        assert_has(&said("held"), &["Slurm says CANCELLED"]);
    }

    #[test]
    fn a_search_stops_at_the_warning_signal_and_is_resumed() {
        let script = format!(
            "{SUBMIT}; search='spmv-brute --matrix band:2000 --space classic --strategy brute'
            submit first -N 2 -n 2 -- $search -b 500
            until [[ $(cat spmv-brute-search.jsonl | wc -l) -gt 50 ]]; do sleep 0.1; done 2>/dev/null
            scancel --signal=USR1 $(squeue -h -n first -o %i); wait
            submit second -N 2 -n 2 -- $search -b 1 --resume; wait"
        );
        let folder = folder();
        let Some(_) = with_slurm("", &folder, &script) else { return };
        assert_eq!(["first.status", "second.status"].map(|name| folder.read(name)), ["3\n", "0\n"]);
        assert_has(&folder.read("first.out"), &["The winner takes", "--resume carries on"]);
        assert_has(&folder.read("second.out"), &["resuming from ", "648 of 648 measured schedules are right"]);
    }

    #[test]
    fn run_fills_an_allocation_and_a_step_that_lands_elsewhere_says_so() {
        let script = "run() { salloc -N 2 --ntasks-per-node 2 --gpus-per-node 2 \"$shakedown\" run --machine ./pretend.toml \"$@\"; }
            run -- vecadd --size 1MiB &>filled
            run -N 1 -n 2 --step nodes=2 --step ntasks-per-node=1 -- vecadd --size 1MiB &>strayed
            salloc -G 4 -n 4 \"$shakedown\" run --machine ./pretend.toml -n 2 -- true
            salloc -N 2 -n 2 --gpus-per-task 1 \"$shakedown\" run --machine ./pretend.toml -- true &>per-task
            salloc -N 1 --gres gpu:2 -c 4 \"$shakedown\" run --machine ./pretend.toml -- true &>gres
            salloc -N 2 \"$shakedown\" run -- true &>unscheduled || true
            ! run -N 3 -- vecadd &>refused";
        let folder = folder();
        let Some(_) = with_slurm("", &folder, script) else { return };
        assert!(
            folder.read("filled").contains("4 MPI ranks on 2 nodes") && !folder.read("filled").contains("[layout]")
        );
        assert_has(&folder.read("strayed"), &["not laid out as requested: it uses 2 nodes, not 1 [layout]"]);
        assert_has(&folder.read("per-task"), &["2 ranks on 2 nodes with 2 GPUs"]);
        assert_has(&folder.read("gres"), &["2 ranks on 1 node with 2 GPUs"]);
        assert_has(&folder.read("unscheduled"), &["an allocation of 2 nodes, but the machine local"]);
        assert_has(&folder.read("refused"), &["needs 3 nodes, but this allocation has 2"]);
    }
}
