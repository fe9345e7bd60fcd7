//! `shakedown compare` and `shakedown report`, on made-up results whose right verdict is known.

mod common;

use std::process::Command;

use common::{Folder, SHAKEDOWN, assert_has, assert_lacks};
use itertools::Itertools;
use proptest::prelude::*;
use serde_json::{Value, json};
use shakedown_testing::{Outcome, Program, Ranks};

const HOSTILE: &str = "=1+<img id=\"planted\" src=x>&amp;',\"\u{1}\n]]></svg><script>document.title='x'</script>";

fn merged(mut record: Value, more: Value) -> Value {
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

/// Each rank is a host and the number of its GPU.
fn run(ranks: &[(&str, usize)], more: Value) -> Value {
    let rank = |(host, gpu): &(&str, usize)| json!({"host": host, "cores": "0-7", "device": {"name": "X1", "uuid": format!("{gpu}"), "pci_address": format!("0:{gpu}")}});
    merged(
        json!({"record": "run", "format": 1, "driver": "CUDA 12", "ranks": ranks.iter().map(rank).collect_vec()}),
        more,
    )
}

fn result(kernel: &str, seconds: f64, more: Value) -> Value {
    let record = json!({"record": "result", "app": "vecadd", "kernel": kernel, "elements": 1000, "ranks": 1, "route": "ipc",
        "status": "pass", "seconds": seconds, "sample_seconds": [0.99 * seconds, seconds, 1.01 * seconds], "gbytes_per_s": 1.0 / seconds});
    merged(record, more)
}

fn plain(kernel: &str, seconds: f64) -> Value {
    result(kernel, seconds, json!({}))
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).join("")
}

fn compare(old: &[Value], new: &[Value], flags: &str) -> Outcome {
    Folder::new().with("old", &lines(old)).with("new", &lines(new)).run(&format!("compare old new {flags}"))
}

/// The change that the table gives a kernel.
fn change<'a>(outcome: &'a Outcome, kernel: &str) -> &'a str {
    let row = outcome.stdout.lines().find(|line| line.contains(&format!("vecadd {kernel},")));
    row.unwrap_or_else(|| panic!("no {kernel} in {outcome:#?}")).split("  ").next().unwrap()
}

#[test]
fn a_change_is_flagged_only_past_both_the_tolerance_and_the_noise() {
    let noisy =
        |seconds: f64| result("noisy", seconds, json!({"sample_seconds": [0.8 * seconds, seconds, 1.2 * seconds]}));
    let old = [plain("slow", 1.0), plain("fast", 1.0), plain("near", 1.0), noisy(1.0)];
    let new = [noisy(1.2), plain("near", 1.08), plain("fast", 0.8), plain("slow", 1.2)];
    let outcome = compare(&old, &new, "");
    outcome.expect(1, "");
    assert_eq!(
        ["slow", "fast", "near", "noisy"].map(|it| change(&outcome, it)),
        ["SLOWER", "faster", "unchanged", "within noise"]
    );
    assert_has(&outcome.stdout, &[" 1.20 ", " 0.80 ", "The environment is the same."]);
    assert_eq!(change(&compare(&old, &new, "--tolerance 5%"), "near"), "SLOWER");
    compare(&old, &new, "--tolerance 25").expect(0, "");
    compare(&old, &new, "--tolerance 0.25").expect(2, "add a % sign");
}

#[test]
fn repeats_measure_the_noise_and_one_outlier_hides_nothing() {
    let rounds = |times: [f64; 5]| times.map(|seconds| plain("add", seconds));
    let steady = rounds([1.0, 1.01, 3.0, 0.99, 1.0]);
    assert_eq!(change(&compare(&steady, &rounds([1.2, 1.21, 1.19, 1.2, 5.0]), ""), "add"), "SLOWER");
    assert_eq!(change(&compare(&steady, &rounds([1.2, 1.0, 1.3, 1.25, 0.98]), ""), "add"), "within noise");
}

#[test]
fn failing_and_missing_cases_are_regressions() {
    let failed = |kernel| result(kernel, 1.0, json!({"status": "fail", "error": null}));
    let old = [plain("breaks", 1.0), failed("mends"), failed("stays"), plain("goes", 1.0)];
    let outcome = compare(&old, &[failed("breaks"), plain("mends", 1.0), failed("stays"), plain("comes", 1.0)], "");
    outcome.expect(1, "");
    let changes = ["breaks", "mends", "stays", "goes", "comes"].map(|kernel| change(&outcome, kernel));
    assert_eq!(changes, ["NEWLY FAILS", "mended", "still fails", "MISSING", "new"]);
    compare(&old, &old[..3], "").expect(1, "");
    compare(&old, &old[..3], "--allow-missing").expect(0, "");
}

#[test]
fn a_launch_that_gave_no_results_stands_for_those_that_it_gave_before() {
    let launched = ["add", "dot"].map(|kernel| result(kernel, 1.0, json!({"launch": "L"})));
    let crashed = [json!({"record": "result", "app": "vecadd", "status": "fail", "case": "L", "reason": "it crashed"})];
    let outcome = compare(&launched, &crashed, "");
    assert_has(&outcome.stdout, &["2 regressions: 2 newly fails.", "vecadd dot, 1000 elements, 1 rank: it crashed"]);
    assert_has(&compare(&crashed, &launched, "").stdout, &["No regression: 2 mended."]);
    assert_has(&compare(&[&launched[..], &crashed].concat(), &launched, "").stdout, &["No regression: 2 unchanged."]);
    assert_has(&compare(&[crashed[0].clone(), plain("x", 1.0)], &[plain("x", 1.0)], "").stdout, &["1 missing"]);
}

#[test]
fn a_new_launch_problem_or_an_unfinished_suite_is_a_regression() {
    let with = |more: &[Value]| [more, &[plain("add", 1.0)]].concat();
    let problem = |host| [json!({"record": "verdict", "severity": "problem", "topic": "far-gpu", "finding": host})];
    assert_has(&compare(&with(&[]), &with(&problem("a")), "").stdout, &["doctor: a [far-gpu]", "1 regression"]);
    compare(&with(&problem("a")), &with(&problem("b")), "").expect(0, "");
    let (suite, end) = (json!({"record": "run", "suite": "s"}), json!({"record": "end"}));
    compare(&with(&[]), &with(std::slice::from_ref(&suite)), "--allow-missing").expect(1, "");
    compare(&with(&[]), &with(&[suite.clone(), suite, end]), "").expect(0, "new has 2 runs of the suite s");
    compare(&[plain("dot", 1.0)], &with(&[]), "--allow-missing").expect(2, "nothing can be compared");
}

#[test]
fn what_differs_in_the_environment_is_listed() {
    let old = [run(&[("a", 0)], json!({"mpi_library": "M 4", "modules": ["gcc", "cuda/12"]})), plain("add", 1.0)];
    let upgraded = json!({"driver": "CUDA 13", "mpi_library": "M 5", "modules": ["gcc", "cuda/13"]});
    let outcome = compare(&old, &[run(&[("a", 1)], upgraded), result("add", 1.0, json!({"route": "staged"}))], "");
    outcome.expect(0, "");
    let listed = [
        "driver: CUDA 12 -> CUDA 13",
        "MPI: M 4 -> M 5",
        "modules: cuda/12 -> cuda/13",
        "route, in 1 case: ipc -> staged",
    ];
    assert_has(&outcome.stdout, &listed);
    assert_has(&outcome.stdout, &["X1 at 0:0 -> rank 0 on cores 0-7 and X1 at 0:1", "1 unchanged"]);
}

#[test]
fn a_route_that_has_gone_is_missing_and_not_matched_with_another() {
    let by = |route: &str, seconds| result("add", seconds, json!({"route": route}));
    let outcome = compare(&[by("ipc", 1.0), by("staged", 9.0)], &[by("staged", 9.0)], "");
    assert_has(&outcome.stdout, &["1 missing, 1 unchanged", "route ipc"]);
}

#[test]
fn a_slow_rank_or_node_is_pointed_out() {
    let report = |times: [f64; 4]| {
        let records = [
            run(&[("a", 0), ("a", 1), ("b", 0), ("b", 1)], json!({})),
            result("add", 1.0, json!({"rank_seconds": times})),
        ];
        compare(&records, &records, "").stdout
    };
    assert_has(
        &report([1.0, 1.3, 1.0, 1.02]),
        &["rank 1 on a (X1 at 0:1) is slower than its peers in 1 case: 1.30 times"],
    );
    assert_has(&report([1.0, 1.0, 1.5, 1.5]), &["node b is slower"]);
    assert_lacks(&report([1.0, 1.1, 0.95, 1.0]), &["peers"]);
}

#[test]
fn efficiency_is_for_each_device_and_sharing_is_kept_apart() {
    let point = |gpus: &[usize], route: &str, seconds: f64| {
        let (ranks, count) = (gpus.iter().map(|&gpu| ("a", gpu)).collect_vec(), gpus.len());
        let more = json!({"scaling": "weak", "study": "s", "ranks": count, "route": route, "elements": 1000 * count, "gbytes_per_s": count as f64 / seconds});
        [run(&ranks, json!({"config": {"route": route}})), result("add", seconds, more)]
    };
    let points = [
        point(&[0], "auto", 1.0),
        point(&[0, 1], "ipc", 1.25),
        point(&[0, 1], "staged", 2.0),
        point(&[0, 0, 1, 1], "ipc", 2.5),
    ];
    let summary = Folder::new().with("results", &lines(&points.concat())).text("report results");
    let (own, shared) = summary.split_once("this is not scaling over devices").unwrap();
    let words = |text: &str| text.split_whitespace().join(" ");
    assert_has(&words(own), &["2 2 GPUs 1000 elements 80.0% (1.25 s) 50.0% (2.00 s)"]);
    assert_has(&words(shared), &["4 2 GPUs, shared 1000 elements 80.0% (2.50 s) -"]);
    assert_lacks(own, &["shared"]);
}

#[test]
fn a_curve_follows_the_route_that_was_asked_for_and_the_best_method() {
    let point = |gpus: usize, route: &str, nb: usize, seconds: f64| {
        let ranks = (0..gpus).map(|gpu| ("a", gpu)).collect_vec();
        [run(&ranks, json!({"config": {"route": route}})), result("add", seconds, json!({"ranks": gpus, "nb": nb}))]
    };
    let points = [
        point(1, "auto", 8, 9.0),
        point(1, "auto", 16, 4.0),
        point(2, "auto", 8, 2.0),
        point(2, "auto", 8, 3.0),
        point(2, "auto", 16, 8.0),
        point(2, "ipc", 8, 4.0),
    ];
    let summary = Folder::new().with("results", &lines(&points.concat())).text("report results");
    assert_has(&summary.split_whitespace().join(" "), &["route auto route ipc", "80.0% (2.50 s) 50.0% (4.00 s)"]);
}

#[test]
fn jobs_that_share_a_file_keep_their_own_runs() {
    let [first, second] = ["1", "2"].map(|id| json!({"run_id": id}));
    let records = [
        run(&[("a", 0)], first.clone()),
        run(&[("b", 0)], second.clone()),
        result("x", 1.0, first),
        result("y", 1.0, second),
    ];
    let folder = Folder::new().with("results", &lines(&records));
    folder.text("report results --csv out.csv");
    assert_eq!(
        folder.read("out.csv").lines().map(|row| row.rsplit(',').next().unwrap()).collect_vec(),
        ["hosts", "a", "b"]
    );
}

#[test]
fn a_torn_file_loads_and_takes_more_and_a_newer_format_is_refused() {
    let whole = lines(&[plain("add", 1.0), plain("dot", 1.0)]);
    let folder =
        Folder::new().with("torn", &whole[..whole.len() - 20]).with("newer", &lines(&[run(&[], json!({"format": 2}))]));
    folder.run("report torn").expect(0, "torn:2 is not a whole record");
    let vecadd = Program(SHAKEDOWN.path().with_file_name("vecadd").display().to_string().leak());
    Outcome::of(vecadd.command(Ranks::Default, "--elements 10 --output torn").current_dir(folder.path())).expect(0, "");
    assert_has(&folder.text("report torn"), &["All 2 cases passed."]);
    folder.run("compare torn newer").expect(2, "newer: it has format 2, and this version reads up to 1");
    folder.run("report torn --html torn").expect(2, "already uses");
    folder.run("report torn --html more.jsonl").expect(2, "named like a result file");
    folder.with("empty", "").run("compare empty torn").expect(2, "empty has no records");
}

/// One of everything that the page shows, with `text` wherever a user's can be.
fn everything(text: &str) -> Vec<Value> {
    let exchange =
        |bytes| result(text, 1e-5, json!({"app": "doctor", "test": "exchange", "bytes": bytes, "route": text}));
    let scaled = |ranks| result(text, 1.0, json!({"scaling": "strong", "study": text, "ranks": ranks}));
    let search = json!({"app": "spmv-brute", "command": "search", "matrix": text, "schedule": text, "type": "s", "rule_accuracy": 0.9,
        "class_list": [{"schedules": 2, "fastest_seconds": 1e-5, "slowest_seconds": 2e-5, "rules": [text]}]});
    let measured = |seconds| json!({"record": "measurement", "type": "s", "status": "pass", "seconds": seconds});
    vec![
        run(&[(text, 0), (text, 1)], json!({"command": [text], "modules": [text], "driver": text, "unix_time": 1})),
        json!({"record": "verdict", "severity": "problem", "topic": "layout", "finding": text, "remedy": text}),
        result(text, 1.0, json!({"ref_name": text, "ref_seconds": 2.0, "copy_gbytes_per_s": 2.0})),
        json!({"record": "result", "app": text, "status": "fail", "case": text, "reason": text}),
        exchange(8),
        exchange(1 << 20),
        scaled(1),
        scaled(2),
        measured(1e-5),
        measured(2e-5),
        result(text, 1e-5, search),
    ]
}

#[test]
fn users_text_stays_text_in_csv_and_junit() {
    let folder = Folder::new().with("results", &lines(&everything(HOSTILE)));
    assert_lacks(&folder.text("report results --csv out.csv --junit out.xml"), &["\u{1}"]);
    let (table, xml) = (folder.read("out.csv"), folder.read("out.xml"));
    let rows: Vec<_> = csv::Reader::from_reader(table.as_bytes()).records().try_collect().unwrap();
    assert_eq!((rows.len(), &rows[0][1]), (7, format!("'{HOSTILE}").as_str()));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
    let document = roxmltree::Document::parse(&xml).unwrap();
    let tags = document.descendants().filter(|node| node.is_element()).counts_by(|node| node.tag_name().name());
    assert_eq!((tags["testcase"], tags["failure"], tags.len()), (8, 2, 4));
    assert!(document.descendants().any(|node| node.attribute("name") == Some(&HOSTILE.replace(char::is_control, " "))));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_loads_in_a_browser_with_its_charts_and_with_users_text_as_text() {
    let folder = Folder::new().with("results", &lines(&everything(HOSTILE)));
    folder.text("report results --baseline results --html page.html");
    let offline = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --user-data-dir=profile --dump-dom";
    let mut browser = Command::new("chromium");
    browser.args(offline.split_whitespace()).args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let page =
        Outcome::of(browser.arg(format!("file://{}/page.html", folder.path().display())).current_dir(folder.path()))
            .stdout;
    let sections = page.split("<section id=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).join(" ");
    assert_eq!(sections, "verdicts changes placement routes speeds scaling schedules provenance");
    assert_eq!(page.matches("<svg").count(), 6);
    assert_has(&page, &["<title>Shakedown of X1</title>", "1 failed; 1 launch problem.", "&lt;img id=\"planted\""]);
    assert_lacks(
        &page.replace("http://www.w3.org/2000/svg", ""),
        &["<img", "<script", "<link", "http:", "https:", "url("],
    );
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(150))]

    #[test]
    fn no_value_in_any_field_makes_a_report_panic(value in proptest::sample::select(odd_values()), chosen: [proptest::sample::Index; 6]) {
        let mut records = everything("text");
        for [record, field] in chosen.as_chunks().0 {
            let fields = record.get_mut(&mut records).as_object_mut().unwrap();
            let place = field.index(fields.len());
            *fields.values_mut().nth(place).unwrap() = value.clone();
        }
        let folder = Folder::new().with("old", &lines(&everything("text"))).with("new", &lines(&records));
        let outcome = folder.run("report new --baseline old --html a --csv b --junit c");
        prop_assert!(outcome.status == Some(0) || outcome.stderr.contains("it has format"), "{outcome:#?}");
    }
}

fn odd_values() -> Vec<Value> {
    json!([null, 0, -1, 1e-320, 1e308, u64::MAX, "", "x", [], [null, 1e308, 1e-320], {}, true])
        .as_array()
        .unwrap()
        .clone()
}
