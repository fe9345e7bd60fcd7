//! Checking where a run will write, before it has spent any time.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use shakedown_backend::{Error, Result};
use shakedown_comm::launch::Launch;

fn are_one_file(paths: [&Path; 2]) -> bool {
    let [first, second] = paths.map(|path| path.metadata().ok().filter(|file| file.is_file()));
    let [name, other_name] = paths.map(|path| std::path::absolute(path).ok());
    name == other_name || first.zip(second).is_some_and(|(a, b)| (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

/// Refuses to write `outputs`, each a flag and a file, over an input, over each other, or into a folder that is not there.
pub fn check_outputs<'a>(
    inputs: impl IntoIterator<Item = &'a Path>,
    outputs: impl IntoIterator<Item = (&'a str, &'a Path)>,
) -> Result<()> {
    let mut taken = Vec::from_iter(inputs);
    for (flag, path) in outputs {
        let (name, has_folder) = (path.display(), path.parent().is_none_or(|it| it == "" || it.is_dir()));
        // Only the first rank writes, and other nodes may not have its folders.
        if !has_folder && Launch::detect().is_none_or(|launch| launch.rank == 0) {
            return Err(Error::input(format!("cannot write results to {name}: there is no such folder")));
        } else if flag != "--output" && path == "-" {
            return Err(Error::input(format!("{flag} needs the name of a file")));
        } else if path != "-" && path.is_dir() {
            return Err(Error::input(format!("{flag} needs a file, and {name} is a folder")));
        } else if taken.iter().any(|other| are_one_file([path, other])) {
            return Err(Error::input(format!("{flag} would write to {name}, which this run already uses")));
        }
        taken.push(path);
    }
    Ok(())
}
