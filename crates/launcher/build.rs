use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=configs");
    // This log grows with every commit and checkout.
    if let Some(log) =
        git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| std::fs::exists(log).unwrap_or(false))
    {
        println!("cargo::rerun-if-changed={log}");
    }
    // A package says which commit it was made from, and may be unpacked inside some other repository.
    let packaged = std::fs::read_to_string(".cargo_vcs_info.json").ok();
    let packaged =
        packaged.and_then(|info| Some(info.split_once("\"sha1\"")?.1.split('"').nth(1)?.get(..12)?.to_owned()));
    let commit = packaged.or_else(|| git(&["rev-parse", "--short=12", "HEAD"])).unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=SHAKEDOWN_COMMIT={commit}");
}
