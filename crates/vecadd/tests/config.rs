//! Config files, through `--dry-run`.

use shakedown_testing::{Outcome, Program, Ranks};

const VECADD: Program = Program(env!("CARGO_BIN_EXE_vecadd"));

fn dry_run(file: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("run.toml"), file).unwrap();
    Outcome::of(VECADD.command(Ranks::Default, &format!("--config run.toml --dry-run {flags}")).current_dir(&folder))
}

/// A setting's value and origin.
fn setting(outcome: &Outcome, key: &str) -> Option<String> {
    outcome.expect(0, "");
    let row = outcome.stdout.lines().find_map(|line| line.strip_prefix(&format!("{key} ")))?;
    Some(row.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn a_flag_beats_the_run_file_which_beats_the_machine_file() {
    let file =
        "[run]\nseed = 5\nthreads = 2\ntype = 'd'\nroute = 'staged'\n[vecadd]\ntype = ['c', 'z']\nsize = '1MiB'\n";
    let outcome = dry_run(file, "--seed 6 --elements 9");
    assert_eq!(setting(&outcome, "seed").unwrap(), "6 the command line");
    assert_eq!(setting(&outcome, "type").unwrap(), "c,z run.toml:7");
    assert_eq!(setting(&outcome, "route").unwrap(), "staged run.toml:5");
    assert!(setting(&outcome, "backend").unwrap().starts_with("auto the built-in local.toml:"));
    assert_eq!(setting(&outcome, "timeout").unwrap(), "300 the default");
    assert_eq!(setting(&outcome, "size"), None, "--elements overrules it");
    assert_eq!(setting(&dry_run("[run]\nbackend = 'cuda'", "--nogpus"), "backend"), None);
    assert_eq!(setting(&dry_run("[vecadd]\ngpus = true", "--backend cpu"), "gpus"), None);
}

#[test]
fn a_file_reads_the_same_however_an_editor_saved_it() {
    let file = "# caf\u{e9}\n[run]\ngpu_sharing = \"error\"\n[vecadd]\nelements = 1_000\n";
    let utf16 = format!("\u{feff}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = file.chars().map(|letter| letter as u8).collect();
    let variants: [Vec<u8>; 5] = [
        file.replace('\n', "\r\n").into(),
        format!("\u{feff}{file}").into(),
        file.replace("1_000", "1e3").into(),
        utf16,
        latin1,
    ];
    for variant in variants {
        let outcome = dry_run(variant, "");
        assert!(
            setting(&outcome, "gpu-sharing").unwrap() == "error run.toml:3"
                && outcome.stdout.contains("on 1000 elements")
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let cases = [
        ("[run]\nseed = 1\nbakend = 'cpu'", "run.toml:3: unknown key `bakend`; did you mean `backend`?"),
        ("[vecadd]\nelemnts = 5", "run.toml:2: unknown key `elemnts`; did you mean `elements`?"),
        ("\n[vecad]\nsize = 5", "run.toml:2: unknown section `vecad`; did you mean `vecadd`?"),
        ("size = '1MiB'", "run.toml:1: `size` must be under a section"),
        ("[run]\nsize = '1MiB'", "run.toml:2: `size` belongs under [vecadd]"),
        ("[vecadd]\nmode = 'locale'", "run.toml:2: invalid value 'locale'"),
        ("[vecadd]\ngpus = 'yes'", "run.toml:2: `gpus` must be true or false"),
        ("[run]\nseed = [1, 2]", "run.toml:2: `seed` takes one value"),
        ("[vecadd]\nsize = 8\nelements = 2", "run.toml:3: `elements` conflicts with `size` at run.toml:2"),
        ("[vecadd]\nsize = 1GiB", "run.toml:2: "),
        ("[vecadd]\nmode = \u{201c}local\u{201d}", "is U+201C, not ASCII"),
        ("[vecadd]\nmode =\u{a0}'local'", "is U+00A0, not ASCII"),
        ("[vecadd]\nmode\u{a0}= 'local'", "is U+00A0, not ASCII"),
        ("[run]\noutput = 'run.toml'", "--output would write to run.toml"),
    ];
    cases.into_iter().for_each(|(file, message)| dry_run(file, "").expect(2, message));
    dry_run("", "--machine locl").expect(2, "did you mean `local`?");
}

#[test]
fn the_example_run_file_is_valid() {
    assert!(dry_run(shakedown_testing::EXAMPLE_RUN_FILE, "").stdout.contains("add, triad, dot, in local mode"));
}
