//! Searching, saving, resuming and explaining schedules.

use std::collections::HashSet;
use std::process::{Command, Stdio};

use serde_json::Value;
use shakedown_testing::{Outcome, Program, Ranks, has_references};

const SPMV: Program = Program(env!("CARGO_BIN_EXE_spmv-brute"));
const WITH_MPI: bool = cfg!(feature = "mpi");
const LOG: &str = "spmv-brute-search.jsonl";

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, ranks: Ranks, flags: &str) -> Command {
        let mut command = SPMV.command(ranks, flags);
        command.current_dir(&self.0);
        command
    }

    fn run(&self, ranks: Ranks, flags: &str) -> Outcome {
        Outcome::of(&mut self.command(ranks, flags))
    }

    /// The result of a run that succeeds, and its measurements.
    #[track_caller]
    fn result(&self, ranks: Ranks, flags: &str) -> (Value, Vec<Value>) {
        let outcome = self.run(ranks, &format!("{flags} --output -"));
        outcome.expect(0, "");
        (outcome.records("result").remove(0), outcome.records("measurement"))
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }
}

fn schedules(measurements: &[Value]) -> HashSet<&str> {
    assert!(measurements.iter().all(|each| each["status"] == "pass"));
    measurements.iter().map(|each| each["schedule"].as_str().unwrap()).collect()
}

fn best_way() -> Ranks {
    if WITH_MPI { Ranks::Mpi(3) } else { Ranks::Threads(3) }
}

#[test]
fn all_648_classic_schedules_are_right_and_ranked() {
    for ranks in Ranks::every_way(4, WITH_MPI) {
        let (result, measurements) = Folder::new().result(ranks, "--space classic --strategy brute -b 1 -m 2000");
        assert!(
            schedules(&measurements).len() == 648
                && measurements[9..].is_sorted_by_key(|each| each["seconds"].as_f64())
        );
        assert!(result["status"] == "pass" && result["schedules"] == 648 && result["matrix"] == "band:2000:500");
        assert_eq!(result["schedule"], measurements[0]["schedule"]);
        let [low, seconds, high] =
            [&result["interval_seconds"][0], &result["seconds"], &result["interval_seconds"][1]].map(Value::as_f64);
        assert!(Some(0.0) < low && low <= seconds && seconds <= high && seconds <= result["textbook_seconds"].as_f64());
    }
}

#[test]
#[cfg(feature = "mpi")]
fn the_syncs_space_is_right_on_every_route() {
    for route in shakedown_testing::routes() {
        let flags = format!("--space syncs --streams 1 -b 1 --strategy brute --matrix rmat:8 --route {route}");
        let (result, measurements) = Folder::new().result(Ranks::Mpi(3), &flags);
        assert!(result["schedules"] == schedules(&measurements).len() && measurements.len() > 81);
        assert_eq!(result["route"], if route == "auto" { "host" } else { route });
    }
}

#[test]
fn every_option_of_the_full_space_is_right() {
    let flags = "--strategy mcts-random -i 250 -b 1 --streams 3 --matrix stencil7:16+stray --type c --deterministic";
    let (result, measurements) = Folder::new().result(best_way(), flags);
    let words: HashSet<_> = schedules(&measurements).into_iter().flat_map(|schedule| schedule.split(' ')).collect();
    assert!(result["measured"] == 250 && result["schedules"].as_u64() > Some(10_000));
    let is_fused = WITH_MPI && shakedown_testing::backend() == "cuda";
    let options = ["exchange=posted", "exchange=ordered", "sum=in-place", "sum=separate", "yl=panels", "yr=auto"];
    for option in
        options.into_iter().chain(["exchange=fused", "replay=graph", "route=staged"].into_iter().filter(|_| is_fused))
    {
        assert!(words.contains(option), "{option} is not in {words:?}");
    }
    assert!(!words.contains("yl=cusparse-csr-alg1"), "it does not repeat");
}

#[test]
fn the_winner_is_saved_traced_and_replayed_and_the_log_analysed() {
    let (folder, ranks) = (Folder::new(), best_way());
    let (found, _) =
        folder.result(ranks, "-m 3000 --strategy mcts-min-time -i 40 --streams 1 --ref y --save w.toml --trace t.json");
    assert_eq!(found["ref_seconds"].is_f64(), has_references());
    let (replayed, _) = folder.result(ranks, "run -m 3000 --schedule w.toml");
    assert!(
        replayed["status"] == "pass"
            && replayed["schedule"] == found["schedule"]
            && replayed["route"] == found["route"]
    );

    let trace: Value = serde_json::from_str(&folder.read("t.json")).unwrap();
    let events = || trace["traceEvents"].as_array().unwrap().iter();
    let local_products = events().filter(|event| event["name"] == "yl" && event["dur"].as_f64() > Some(0.0));
    assert_eq!(local_products.map(|event| &event["pid"]).collect::<HashSet<_>>().len(), 3);
    assert_eq!(events().filter(|event| event["args"]["name"] == "stream 0").count(), 3);

    // The textbook schedule may be a 41st, but none of the reference's is among them.
    assert!(matches!(folder.result(Ranks::Default, &format!("analyze {LOG}")).0["schedules"].as_u64(), Some(40 | 41)));
    let said = folder.run(Ranks::Default, &format!("analyze {LOG} --strategy mcts-coverage -i 9")).stdout;
    assert!(
        ["class 1: ", "The slowest, at", "  stream 0 ", "in 9 measurements"].iter().all(|part| said.contains(part)),
        "{said}"
    );
}

#[test]
fn a_schedule_file_that_is_unsafe_or_foreign_is_refused() {
    let folder = Folder::new();
    let steps = "'Pack@0', 'record(Pack)', 'yl@1', 'record(yl)', 'wait(Pack)', 'PostSend', 'PostRecv', 'WaitRecv', 'yr@0', 'wait(yl)@0', 'y@0', 'WaitSend'";
    let run = |text: String, status, message| {
        folder.write("s.toml", text);
        folder.run(Ranks::Threads(2), "run -m 500 --schedule s.toml").expect(status, message);
    };
    let with = |steps: &str| format!("format = 1\nsteps = [{steps}]\n");
    run(with(steps), 0, "");
    run(with(&steps.replace("'wait(yl)@0', ", "")), 2, "s.toml: yl and y race on y");
    run(with(&steps.replace("'wait(Pack)', ", "")), 2, "Pack and PostSend race on packed");
    run(
        with(&steps.replace("'PostRecv', 'WaitRecv'", "'WaitRecv', 'PostRecv'")),
        2,
        "WaitRecv can start before PostRecv",
    );
    run(
        with(&steps.replace(", 'WaitSend'", "").replace("'PostRecv'", "'WaitSend', 'PostRecv'")),
        2,
        "it would deadlock",
    );
    run(with(steps) + "[choices]\nroute = 'ipc'", 2, "route=ipc is not available here");
    run(with(steps) + "[choices]\nroute = 'host'", 0, "");
    run(with(&steps.replace("'y@0'", "'y@64'")), 2, "a stream is a number from 0 to 63");
    run(with(steps).replace("= 1", "= 2"), 2, "it has format 2");
    run("hello".into(), 2, "it is not a schedule file");
}

#[test]
fn a_search_that_is_stopped_or_killed_carries_on() {
    const SEARCH: &str = "--space classic --strategy brute --streams 1 -m 2000";
    let (folder, ranks) = (Folder::new(), Ranks::Threads(2));
    folder.run(ranks, &format!("{SEARCH} --resume")).expect(2, "cannot read spmv-brute-search.jsonl");
    for signal in ["INT", "TERM", "KILL"] {
        let (logged, resume) = (folder.read(LOG).lines().count(), if signal == "INT" { "" } else { "--resume" });
        let mut command = folder.command(ranks, &format!("{SEARCH} -b 9999 {resume} --output -"));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!((0..6000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            folder.read(LOG).lines().count() > logged + 10
        }));
        Command::new("bash").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        let outcome = Outcome::new(signal.into(), child.wait_with_output().unwrap());
        if signal != "KILL" {
            outcome.expect(3, "--resume carries on");
            let result = &outcome.records("result")[0];
            assert!(
                result["interrupted"] == true && result["interval_seconds"].is_null() && result["only_noise"] == false
            );
        }
    }
    let torn = folder.read(LOG);
    folder.write(LOG, &torn[..torn.len() - 20]);
    let first: Value = serde_json::from_str(torn.lines().nth(1).unwrap()).unwrap();
    let (result, measurements) = folder.result(ranks, &format!("{SEARCH} -b 1 --resume"));
    assert!(result["interrupted"] == false && schedules(&measurements).len() == 81);
    let kept = |each: &&Value| torn.contains(&format!("\"seconds\":{}", each["sample_seconds"][0]));
    assert!(measurements.iter().filter(kept).count() >= 10 && folder.read(LOG).contains(&first.to_string()));
    for (other, difference) in
        [("--seed 2", "checksum"), ("--type s", "type \"d\", not \"s\""), ("--streams 2", "streams 1, not 2")]
    {
        folder.run(ranks, &format!("{SEARCH} --resume {other}")).expect(2, difference);
    }
}

#[test]
fn what_would_lose_a_result_is_refused() {
    let folder = Folder::new();
    folder.write("empty.csv", "a,b\n");
    folder.write("bad.csv", "{\"header\": 1}\n0|1|2|3|4|5|6|{\"name\":\"a\"}\n1|x|y\n");
    let cases = [
        ("analyze", "needs a file"),
        ("analyze empty.csv", "has no timed schedules"),
        ("analyze bad.csv", "bad.csv:3: expected index|p01"),
        ("run a.mtx", "a matrix goes after --matrix"),
        ("run --trace t.json", "--trace needs a search"),
        ("--type s,d --save w.toml", "needs one --type"),
        ("--save empty.csv --log empty.csv", "which this run already uses"),
    ];
    cases.into_iter().for_each(|(flags, message)| folder.run(Ranks::Default, flags).expect(2, message));
}
