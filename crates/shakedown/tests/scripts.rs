//! `shakedown machines` and `shakedown script`.

mod common;

use std::process::Command;

use common::{AWKWARD, Folder, SHAKEDOWN, assert_has, assert_lacks};
use proptest::prelude::*;
use shakedown_testing::{Outcome, ROOT};

const MACHINES: [&str; 11] =
    ["alps", "crusher", "delta", "frontier", "gadi", "local", "lumi", "perlmutter", "setonix", "summit", "xena"];

/// The header and the launch line of a script for vecadd.
fn script(flags: &str) -> (String, String) {
    let text = Folder::new().text(&format!("script --unchecked {flags} -- vecadd"));
    (text.split("\n\n").next().unwrap().to_owned() + "\n", text.lines().last().unwrap().to_owned())
}

#[test]
fn every_machine_is_listed_and_its_resolved_config_gives_the_same_script() {
    let folder = Folder::new();
    let list = folder.text("machines");
    assert_eq!(list.lines().skip(1).map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(), MACHINES);
    let retired = list.lines().filter(|line| line.contains("retired")).map(|line| line.split(' ').next().unwrap());
    assert_eq!(retired.collect::<Vec<_>>(), ["crusher", "summit", "xena"]);
    for machine in MACHINES.into_iter().filter(|&machine| machine != "local") {
        let resolved = folder.text(&format!("machines {machine}"));
        assert_has(&resolved, &["\nsource = ", "\nchecked = ", &format!("# the built-in {machine}.toml:2\n")]);
        let copy = Folder::new().with("copy.toml", &resolved);
        let script = |machine| copy.text(&format!("script --machine {machine} -N 2 -A p -- true"));
        assert_eq!(script("copy.toml"), script(machine));
    }
}

#[test]
fn the_checked_in_scripts_are_current() {
    let fresh = tempfile::tempdir().unwrap();
    Outcome::of(Command::new(format!("{ROOT}/ci/job-scripts")).arg(SHAKEDOWN.path()).arg(fresh.path())).expect(0, "");
    let difference = Outcome::of(Command::new("diff").arg("-r").arg(format!("{ROOT}/slurm")).arg(fresh.path()));
    assert_eq!(difference.status, Some(0), "run ci/job-scripts:\n{}", difference.stdout);
}

#[test]
#[ignore = "needs shellcheck"]
fn every_script_passes_shellcheck() {
    let (mut folder, mut files) = (Folder::new(), Vec::new());
    for machine in MACHINES {
        let shared = if machine == "local" { "-n 4" } else { "-n 4 -G 1" };
        let mut awkward = folder.command(&format!("script --machine {machine} {shared} --env A=~/$B;`c`\\ -- echo"));
        let scripts = [
            folder.text(&format!("script --machine {machine} -A p -- spmv-brute run")),
            Outcome::of(awkward.args(AWKWARD)).stdout,
            format!("#!/bin/bash\n{}", folder.text(&format!("script --machine {machine} --build"))),
        ];
        for text in scripts {
            files.push(format!("{}.sh", files.len()));
            folder = folder.with(&files[files.len() - 1], &text);
        }
    }
    Outcome::of(Command::new("shellcheck").args(files).current_dir(folder.path())).expect(0, "");
}

#[test]
fn the_launch_lines_that_users_know() {
    let (header, step) = script("--machine perlmutter -G 4 -n 4");
    assert_has(&header, &["--constraint=gpu\n", "--gpus=4\n", "--cpus-per-task=32\n", "--signal=USR1@60", "-%j.out"]);
    assert_has(&step, &["srun --nodes=1 --ntasks=4 ", "--gpus=4 --gpu-bind=none", "--kill-on-bad-exit=1"]);

    let (header, step) = script("--machine frontier -n 8 -c 7 --gpus-per-node 8 --ntasks-per-gpu 1");
    let slate =
        "--ntasks=8 --cpus-per-task=7 --threads-per-core=1 --gpus-per-node=8 --ntasks-per-gpu=1 --gpu-bind=closest";
    assert_has(&step, &[slate]);
    assert_lacks(&(header + &step), &["--ntasks-per-node", "--gpus-per-task"]);

    let step = script("--machine frontier -n 8 -c 7 --gpus-per-task 1 --step cpu_bind=false").1;
    assert_has(&step, &["--gpus-per-node=8 --gpus-per-task=1 --gpu-bind=closest --kill"]);
    assert_has(
        &script("--machine frontier --gpus-per-task 4").1,
        &["--ntasks=2 ", "--cpus-per-task=14 ", "--gpus-per-task=4"],
    );

    let (header, step) = script("--machine xena -n 4 --gpus 1");
    assert_has(&header, &["--partition=singleGPU\n", "--nodes=1\n", "--ntasks=4\n", "--gpus=1\n"]);
    assert_has(&step, &["--ntasks=4 ", "--cpus-per-task=4 --gpus=1 "]);
}

#[test]
fn each_sites_rules_are_followed() {
    let (header, step) = script("--machine setonix -n 2");
    assert_lacks(&header, &["--ntasks", "--cpus-per-task", "--gpus", "--mem"]);
    assert_has(&(header + &step), &["#SBATCH --gres=gpu:2\n", "--ntasks=2 --ntasks-per-node=2 --cpus-per-task=8 "]);

    let (header, step) = script("--machine gadi -N 2 -A ab1 -t 1h");
    assert_has(&header, &["-P ab1\n", "ncpus=96\n", "ngpus=8\n", "mem=764GB\n", "storage=scratch/ab1+gdata/ab1\n"]);
    assert_has(&step, &["--signal=USR1 3540 mpirun -n 8 --map-by ppr:4:node:PE=12 --bind-to core"]);
    assert_has(&script("--machine gadi -n 1 -c 2").0, &["ncpus=12\n", "ngpus=1\n"]);

    let (header, step) = script("--machine summit -N 2 -A ab1 -t 90");
    assert_has(&header, &["#BSUB -P ab1\n", "-W 01:30\n", "-nnodes 2\n"]);
    assert_has(&step, &["jsrun -n 12 -r 6 -a 1 -g 1 -c 7 ", "--smpiargs=-gpu", "--gpu-aware-mpi=yes"]);
    let (header, step) = script("--machine summit --ntasks-per-gpu 2 --gpu-aware n");
    assert_has(&(header + &step), &["-alloc_flags gpumps", "-r 6 -a 2 -g 1 -c 6 ", "--gpu-aware-mpi=no"]);
    assert_lacks(&step, &["smpiargs", "with_mps"]);

    assert_has(&script("--machine delta --node-type h200x8").1, &["mpirun -n 8 --map-by ppr:8:node:PE=12"]);
    assert_has(&script("--machine alps").1, &["--gpus-per-task=1 --cpu-bind", "--uenv="]);
    assert_has(&script("--machine alps -n 8 -N 1").1, &["--gpu-bind=none", "with_mps"]);
    assert_lacks(&script("--machine frontier -n 16 -N 1").1, &["--gpus-per-task", "with_mps"]);
    assert_has(&script("--machine lumi --gpus 0 -n 4").1, &["--cpus-per-task=14 --cpu-bind", "--backend=cpu"]);

    let folder = Folder::new();
    assert_has(&folder.text("script --machine lumi -- vecadd"), &["MPICH_GPU_SUPPORT_ENABLED=1"]);
    assert_has(&folder.text("script --machine lumi --gpu-aware n -- vecadd"), &["MPICH_GPU_SUPPORT_ENABLED=0"]);
    let line = folder.text("script --machine perlmutter --node-type a100-80gb --interactive -A m1");
    assert!(line.starts_with("salloc --account=m1_g --qos=interactive $'--constraint=gpu&hbm80g' --time"), "{line}");
    assert_has(&folder.text("script --machine frontier --build"), &["load rocm\n", "--features=mpi,hip"]);
}

#[test]
fn an_account_comes_from_the_strongest_source_and_gets_its_suffix_once() {
    let folder = Folder::new().with("mine.toml", "[machine]\nextends = 'setonix'\n[job]\naccount = 'filed'\n");
    let account = |flags: &str, variables: &[(&str, &str)]| {
        let text =
            Outcome::of(folder.command(&format!("script {flags} -- true")).envs(variables.iter().copied())).stdout;
        text.lines().find_map(|line| Some(line.strip_prefix("#SBATCH --account=")?.to_owned()))
    };
    let both = [("SHAKEDOWN_ACCOUNT", "ours"), ("SBATCH_ACCOUNT", "slurms")];
    assert_eq!(account("--config mine.toml", &[]).unwrap(), "filed-gpu");
    assert_eq!(account("--config mine.toml", &both[1..]).unwrap(), "slurms-gpu");
    assert_eq!(account("--config mine.toml", &both).unwrap(), "ours-gpu");
    assert_eq!(account("--config mine.toml -A typed-gpu", &both).unwrap(), "typed-gpu");
    assert_eq!(account("--machine perlmutter -A m1 --account-suffix=", &[]).unwrap(), "m1");
    assert_eq!(account("--machine xena", &[]), None);
    folder.run("submit --machine frontier -- true").expect(2, "frontier needs an account");
}

#[test]
fn a_users_file_changes_any_part_of_the_machine_that_it_extends() {
    let site = "[machine]\nextends = 'crusher'\nretired = false\n[node]\nreserved_cores = 0\n\
        [job]\nntasks-per-node = 4\ntime = 01:30:00\n[allocation]\ncore-spec = 0\nsignal = false\nexclusive = true\n\
        [environment]\nmore-modules = ['cmake']\nunset = ['FI_MR_CACHE_MAX_COUNT']\nset.MY_PATH = '$HOME/a b/$$1'\n";
    let run = "[machine]\nextends = '../site.toml'\n[vecadd]\nmode = 'local'\n";
    let folder = Folder::new().with("site.toml", site).with("runs/one.toml", run);
    let text = folder.text("script --config runs/one.toml --gpus-per-node 8 --module gdb --step label -- vecadd");
    assert_has(
        &text,
        &["--time=01:30:00\n", "--core-spec=0\n#SBATCH --exclusive\n", "--cpus-per-task=16 ", " --label "],
    );
    assert_has(&text, &["rocm\nmodule load cmake\nmodule load gdb\n", "MY_PATH=\"$HOME/a b/\\$1\"", "\nunset FI_MR"]);
    assert_lacks(&text, &["--signal"]);
    let own_output = Folder::new().with("mine.toml", "[run]\noutput = 'keep.jsonl'");
    assert_lacks(&own_output.text("script --machine lumi --config mine.toml --unchecked -- vecadd"), &["--output=\""]);
    assert_has(&folder.text("script --config runs/one.toml -n 2 -- vecadd"), &["--ntasks-per-node=2\n"]);
    assert_has(&folder.text("machines --config runs/one.toml"), &["/site.toml:5\n", "# the built-in frontier.toml:"]);
}

#[test]
fn what_cannot_run_is_refused() {
    let folder = Folder::new();
    let cases = [
        ("frontier -n 8 -c 8 -- vecadd", "need 64 on each node, but a node has 56 (8 of its 64 cores are reserved)"),
        ("frontier -n 1 -c 64 -- vecadd", "a node has 56"),
        ("perlmutter --gpus-per-node 8 -- vecadd", "needs 8 GPUs on each node, but a node has 4"),
        ("perlmutter -N 1 -G 5 -- vecadd", "a node has 4"),
        ("perlmutter -N 2 -n 5 -- vecadd", "cannot be spread evenly over 2 nodes"),
        ("perlmutter -N 2 -n 4 --ntasks-per-node 4 -- vecadd", "makes 8"),
        ("perlmutter -n 4 -G 4 --ntasks-per-gpu 2 -- vecadd", "4 ranks and 4 GPUs"),
        ("frontier --threads-per-core 4 -- vecadd", "a core has 2 threads"),
        ("setonix -n 1 -c 16 -- vecadd", "come with only 8"),
        ("gadi -N 2 -n 2 -- vecadd", "must take all 4 GPUs"),
        ("gadi --qos high -- vecadd", "are Slurm's"),
        ("local -N 2 -- vecadd", "several nodes need a scheduler"),
        ("frontier -N 2 -- dense-tester --grid 2x2 posv", "needs 4 ranks, but has 16"),
        ("frontier -- dense-tester --nb 0 posv", "dense-tester refuses its settings: invalid value '0'"),
        ("frontier -- spmv-brute run --matrix nowhere.mtx", "nowhere.mtx is not a file"),
        ("frontier -G 0 -- dense-tester --target d posv", "--target and --backend cpu conflict"),
        ("frontier -- vecad", "did you mean `vecadd`?"),
        ("frontier -- vecadd --machine lumi", "give --machine once, before"),
        ("frontier -- vecadd --config=mine.toml", "cannot read mine.toml"),
        ("frontier -- echo a : b", "a lone `:`"),
        ("setonix -G 0 -- vecadd", "cores come only with GPUs"),
        ("frontier -N 1 -n 8 --gpus-per-task 2 -- vecadd", "needs 16 GPUs on each node"),
        ("frontier --env NAME -- vecadd", "expected NAME=VALUE"),
        ("frontier", "name the program after `--`"),
        ("frontier -n 4 vecadd --size 1GiB", "a program goes after `--`"),
        ("frontier --mps maybe -- vecadd", "expected y or n"),
        ("frontier -t 1:30 -- vecadd", "write 1m30s or 1h30m"),
        ("fronteir -- vecadd", "did you mean `frontier`?"),
        ("delta --node-type v100 -- vecadd", "delta has a100x4, a40x4"),
    ];
    for (flags, message) in cases {
        for verb in ["script", "submit"] {
            folder.run(&format!("{verb} -A p --machine {flags}")).expect(2, message);
        }
    }
    folder.run("submit --machine frontier -A p -- ./typo").expect(2, "no program ./typo");
    assert!(folder.runs().is_empty());
    folder.run("script --machine frontier --unchecked -- spmv-brute run --matrix there.mtx").expect(0, "");
}

#[test]
fn a_mistake_in_a_machine_file_is_named_with_its_line() {
    let cases = [
        ("[job]\npartiton = 'a'", "m.toml:2: unknown key `partiton`; did you mean `partition`?"),
        ("[node]\ncores = 'many'", "m.toml:2: invalid value 'many'"),
        ("[node]\ncores = 8\nreserved-cores = 8", "m.toml:3: `reserved-cores` leaves no cores"),
        ("[enviroment]\n", "m.toml:1: unknown section `enviroment`; did you mean `environment`?"),
        ("[environment]\nmodule = ['a']", "m.toml:2: unknown key `module`; did you mean `modules`?"),
        ("[environment.set]\n'A B' = 1", "m.toml:2: `A B` is not a variable's name"),
        ("[step]\nx = '{gpu}'", "m.toml:2: unknown placeholder `gpu`; did you mean `gpus`?"),
        ("[step]\n--label = true", "m.toml:2: `--label` is not an option's name without dashes"),
        ("extends = 'lumi'", "m.toml:1: `extends` must be under a section, such as [machine]"),
        ("[machine]\nextends = 'lumy'", "m.toml:2: unknown machine `lumy`; did you mean `lumi`?"),
        ("[machine]\nextends = 'm.toml'", "m.toml:2: `extends` goes round in a circle"),
        ("[machine]\nextends = 'gone.toml'", "m.toml:2: cannot read gone.toml"),
    ];
    for (file, message) in cases {
        Folder::new().with("m.toml", file).run("script --config m.toml -- true").expect(2, message);
    }
    let folder = Folder::new().with("m.toml", "[machine]\nextends = 'lumi'");
    folder.run("script --config m.toml --machine alps -- true").expect(2, "--machine is alps, but m.toml extends lumi");
    let folder = Folder::new().with("m.toml", "[run]\nrout = 'ipc'");
    folder.run("machines --config m.toml").expect(2, "m.toml:2: unknown key `rout`; did you mean `route`?");
}

#[test]
fn a_suite_is_checked_in_the_machines_environment_which_is_set_up_once() {
    let real = SHAKEDOWN.path().with_file_name("vecadd");
    let vecadd = format!("echo \"$FROM_A_MODULE\" >>seen; exec '{}' \"$@\"", real.display());
    let suite = "[environment]\ncommands = ['echo once >>set-up', 'export FROM_A_MODULE=a=b']\n\
        [[case]]\nprogram = 'vecadd'\nmode = 'local'\nranks = [1, 2, 4]";
    let folder = Folder::new().with("suite.toml", suite).with_program("vecadd", &vecadd);
    folder.text("script --machine xena -n 4 -G 1 --bin bin --config suite.toml");
    assert_eq!(folder.read("set-up"), "once\n");
    let seen = folder.read("seen");
    assert!(seen.lines().count() >= 3 && seen.lines().all(|value| value == "a=b"), "{seen}");
    let folder = folder.with("m.toml", "[environment]\ncommands = ['exit 4']");
    folder.run("script --config m.toml -- vecadd").expect(2, "[environment] end the shell here (exit status: 4)");
}

#[test]
fn no_value_can_add_a_line_or_an_option_to_the_header() {
    let folder = Folder::new().with("m.toml", "[allocation]\ncomment = \"a\\r#SBATCH --exclusive\"\n");
    for machine in ["frontier", "gadi", "summit"] {
        let script = || folder.command(&format!("script --machine {machine}"));
        for flag in ["--account", "--partition", "--job-name", "--allocation", "--module", "--env"] {
            Outcome::of(script().args([flag, "x=\n#SBATCH --exclusive", "--", "true"])).expect(2, "could add a line");
        }
        Outcome::of(script().env("SHAKEDOWN_ACCOUNT", "x\ny").args(["--", "true"])).expect(2, "$SHAKEDOWN_ACCOUNT: ");
        Outcome::of(script().args(["--config", "m.toml", "--", "true"])).expect(2, "m.toml:2: ");
        Outcome::of(script().args(["-J", "a\" -x \"", "--", "true"])).expect(2, "cannot hold '\"'");
        Outcome::of(script().args(["--", "./a\nb"])).expect(2, "cannot hold '\\n'");
        assert_has(&Outcome::of(script().args(["-J", "a -x #b", "--", "true"])).stdout, &["\"a -x #b\"\n"]);
    }
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(48))]

    #[test]
    fn a_layout_is_refused_or_fits_its_nodes(flags in proptest::sample::subsequence(
        vec!["--nodes", "--ntasks", "--ntasks-per-node", "--ntasks-per-gpu", "--cpus-per-task", "--gpus", "--gpus-per-node", "--gpus-per-task"], 0..4),
        values in proptest::array::uniform4(proptest::sample::select(vec![0, 1, 1, 2, 2, 3, 4, 4, 8, 16, 64]))) {
        let typed: String = flags.iter().zip(values).map(|(flag, value)| format!(" {flag} {value}")).collect();
        let outcome = Folder::new().run(&format!("script --machine frontier{typed} -- true"));
        outcome.expect(if outcome.stdout.is_empty() { 2 } else { 0 }, "");
        let stated = |name: &str| outcome.stdout.lines().find_map(|line| line.strip_prefix(&format!("#SBATCH {name}="))?.parse::<usize>().ok());
        if let (Some(nodes), Some(ranks), Some(cpus)) = (stated("--nodes"), stated("--ntasks"), stated("--cpus-per-task")) {
            prop_assert!(ranks * cpus <= nodes * 56 && stated("--gpus").unwrap_or(0) <= nodes * 8 && stated("--gpus-per-node") <= Some(8));
            prop_assert!(flags.iter().zip(values).all(|(flag, value)| stated(flag).is_none_or(|stated| stated == value)), "{}", outcome.stdout);
        }
    }
}
