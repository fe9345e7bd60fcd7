//! `shakedown run` and `shakedown submit`, on this computer and with stand-ins for PBS and LSF.

mod common;

use common::{AWKWARD, Folder, assert_has};
use shakedown_testing::{Outcome, backend, mpirun_program};

const WITH_MPI: bool = cfg!(feature = "mpi");
/// Prints each argument between bars.
const ECHO: &str = "printf '|%s' \"$@\"";

fn launcher() -> String {
    format!("--launcher-command {}", mpirun_program())
}

#[test]
fn run_uses_mpi_where_it_is_built_in_and_the_programs_own_number_of_ranks() {
    let folder = Folder::new();
    for (flags, ranks) in [("-n 3 -- vecadd --size 1MiB", 3), ("-- dense-tester --dim 99 --grid 1x2 potrf", 2)] {
        let outcome = folder.run(&format!("run {} {flags} --backend {} --output -", launcher(), backend()));
        outcome.expect(0, "");
        assert_eq!(outcome.records("result")[0]["ranks"], ranks);
        assert_eq!(outcome.records("run")[0]["mpi_library"].is_string(), WITH_MPI);
        assert!(!outcome.stderr.contains("[layout]") && !outcome.stderr.contains("[no-mps]"), "{outcome:#?}");
    }
    folder.run("run --machine frontier -- vecadd").expect(2, "`run` needs an allocation");
    folder.run("run --bin nowhere -- vecadd").expect(2, "nowhere/vecadd is not there");
    folder.run("run --launcher mpirun --launcher-command nompi -n 1 -- vecadd").expect(3, "there is no nompi here");
    if !WITH_MPI {
        folder.run("submit --machine perlmutter -A p -- vecadd").expect(2, "built without the feature `mpi`");
    }
}

#[test]
fn doctor_passes_the_default_launch_and_too_many_cpus_are_refused() {
    let folder = Folder::new();
    if shakedown_backend::host::cores().len() > 1 {
        folder.run(&format!("run -n 2 {} -- doctor --backend cpu --sizes 8", launcher())).expect(0, "");
    }
    folder.run("run --launcher mpirun -n 2 -c 9000 -- vecadd").expect(2, "its ranks need 18000 CPUs");
}

#[test]
fn a_job_with_no_scheduler_ends_with_its_submit() {
    let folder = Folder::new().with_program("job", "trap 'touch ended; exit' TERM; touch started; sleep 9 & wait");
    let mut submit = folder.command("submit --launcher threads -- job").spawn().unwrap();
    let appears = |name| {
        (0..3000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            folder.path().join(name).exists()
        })
    };
    assert!(appears("started"));
    submit.kill().and_then(|()| submit.wait()).unwrap();
    assert!(appears("ended"));
}

#[test]
fn a_clusters_file_takes_nothing_from_this_computers_and_no_output_replaces_it() {
    let folder = Folder::new()
        .with("ours.toml", "[job]\nscheduler = 'slurm'\n")
        .with("run.toml", "[machine]\nextends = 'ours.toml'\n");
    let script = folder.text("script --config run.toml -- vecadd");
    assert!(script.contains("shakedown for ours\n") && !script.contains("oversubscribe"), "{script}");
    folder.run("script --config run.toml -- vecadd --output ours.toml").expect(2, "which this run already uses");
    folder.run("script -- vecadd --output bin").expect(2, "bin is a folder");
    folder.run("script --machine ours -- vecadd").expect(2, "did you mean the file `ours.toml`?");
    folder.run("script --config frontier -- vecadd").expect(2, "pass --machine frontier");
}

#[test]
fn submit_with_no_scheduler_runs_at_once_from_a_copy_of_the_config() {
    let file = "[run]\nseed = 5\ntype = ['s', 'd']\n[dense-tester]\nroutine = 'posv'\ndim = 50\n";
    let folder = Folder::new().with("my run.toml", file);
    let submit = |flags: &str| {
        let mut command = folder.command(&format!("submit -n 2 {}", launcher()));
        Outcome::of(command.args(["--", "dense-tester", "--config", "my run.toml"]).args(flags.split_whitespace()))
    };
    let outcome = submit("--backend cpu");
    outcome.expect(0, "");
    assert_has(&outcome.stdout, &["All tests passed."]);
    let run = &folder.runs()[0];
    assert_eq!(folder.records(run, "result").len(), 2);
    assert_eq!(folder.records(run, "run")[0]["config"]["seed"], "5");
    assert_has(&folder.read(run.join("config.toml")), &["\nseed = 5 ", "my run.toml:2\n", "ntasks = 2 "]);
    assert!(!folder.read(run.join("job.sh")).contains("my run.toml"));
    submit("--backend cpu --tol 0").expect(1, "");
    assert_eq!(folder.runs().len(), 2);
}

#[test]
fn arguments_reach_the_program_unchanged() {
    let folder = Folder::new().with_program("echo-arguments", ECHO);
    let launcher = if WITH_MPI { launcher() } else { "--launcher threads".into() };
    for verb in ["run", "submit"] {
        let outcome = Outcome::of(folder.command(&format!("{verb} -n 1 {launcher} -- echo-arguments")).args(AWKWARD));
        outcome.expect(0, "");
        assert!(outcome.stdout.ends_with(&format!("|{}", AWKWARD.join("|"))), "{outcome:#?}");
    }
}

#[test]
fn pbs_and_lsf_jobs_are_queued_followed_and_their_status_returned() {
    // Each starts the script as its scheduler would, and each launcher starts the last three words.
    let qsub = "[[ $1$2 == -Wblock=true ]] || exit 9; echo 71.pbs; export PBS_O_WORKDIR=$PWD PBS_JOBID=71.pbs; cd /; bash \"$PBS_O_WORKDIR/$3\"";
    let bsub = "[[ $1 == -K ]] || exit 9; cat >script; echo 'Job <72> is submitted to default queue <batch>.'
        LSB_JOBID=72 bash script >\"$(sed -n 's/^#BSUB -o //p' script | sed s/%J/72/)\"";
    let folder = Folder::new().with_program("qsub", qsub).with_program("bsub", bsub).with_program("module", "");
    let folder = ["mpirun", "jsrun"].iter().fold(folder, |folder, name| folder.with_program(name, "exec \"${@: -3}\""));
    for (machine, id) in [("gadi", "71.pbs"), ("summit", "72")] {
        let mut command = folder.command(&format!("submit --machine {machine} -A p --wait -- sh -c"));
        let outcome = Outcome::of(command.arg("echo \"it's\" in $PWD; exit 3"));
        outcome.expect(3, &format!("queued job {id}: "));
        assert_has(&outcome.stdout, &[&format!("it's in {}", folder.path().display())]);
    }
    Folder::new().run("submit --machine gadi -A p -- true").expect(2, "qsub did not take the job");
    Outcome::of(folder.command("submit --machine summit -A p -- true").env("PATH", ""))
        .expect(3, "there is no bsub here");
}

#[test]
#[cfg(feature = "mpi")]
fn ranks_that_share_a_gpu_get_one_mps_daemon_which_stops_however_they_end() {
    let control = "[[ $1 == -d ]] && touch \"$CUDA_MPS_PIPE_DIRECTORY/control\"; echo \"${1:-$(cat)}\" >>calls";
    let folder = Folder::new().with_program("nvidia-cuda-mps-control", control);
    for ending in ["exit 0", "kill -KILL $$"] {
        let rank = format!(
            "echo \"$CUDA_MPS_PIPE_DIRECTORY${{CUDA_VISIBLE_DEVICES:-}}\" >>seen
            until [ $(wc -l <seen) = 3 ]; do sleep 0.05; done; {ending}"
        );
        let mut command = folder.command(&format!("run -n 3 -G 1 {} -- sh -c", launcher()));
        let outcome = Outcome::of(command.arg(rank).env("CUDA_VISIBLE_DEVICES", "2"));
        assert_eq!(outcome.status == Some(0), ending == "exit 0", "{outcome:#?}");
        let seen = folder.read("seen");
        let private = seen.lines().next().unwrap();
        assert!(private.starts_with("/tmp/shakedown-mps-") && seen == format!("{private}\n").repeat(3), "{seen}");
        assert!((0..600).any(|_| !std::fs::exists(private).unwrap() || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            false
        }));
        assert_eq!(folder.read("calls"), "-d\nquit\n");
        ["seen", "calls"].iter().for_each(|name| std::fs::remove_file(folder.path().join(name)).unwrap());
    }
    folder.run(&format!("run -n 3 -G 1 --mps n {} -- true", launcher())).expect(0, "");
    assert!(!folder.path().join("calls").exists());
}
