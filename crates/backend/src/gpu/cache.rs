//! Compiled kernels on disk.
//!
//! There are no locks, which cluster file systems often lack. Ranks that start together each compile, and each
//! renames a finished file into place. A checksum catches a damaged file. A cache that cannot be used only costs time.

use std::io::Write;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_128;

use crate::Result;

pub(super) fn folder() -> Option<PathBuf> {
    std::env::var_os("SHAKEDOWN_CACHE").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("shakedown")))
}

/// The image for `key`, from the cache or else from `compile`.
pub(super) fn fetch(folder: Option<&Path>, key: &str, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(folder) = folder else { return compile() };
    let path = folder.join(format!("{:032x}.kernel", XxHash3_128::oneshot(key.as_bytes())));
    if let Ok(stored) = std::fs::read(&path)
        && let Some((sum, image)) = stored.split_first_chunk()
        && *sum == checksum(image)
    {
        return Ok(image.to_vec());
    }
    let image = compile()?;
    let _ = store(folder, &path, &image);
    Ok(image)
}

fn checksum(image: &[u8]) -> [u8; 16] {
    XxHash3_128::oneshot(image).to_le_bytes()
}

fn store(folder: &Path, path: &Path, image: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&checksum(image))?;
    file.write_all(image)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(folder: &Path) -> Vec<PathBuf> {
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn ranks_that_start_together_all_get_the_whole_image() {
        let (folder, image) = (tempfile::tempdir().unwrap(), vec![7; 1 << 20]);
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| assert_eq!(fetch(Some(folder.path()), "key", || Ok(image.clone())).unwrap(), image));
            }
        });
        assert_eq!(files(folder.path()).len(), 1);
        assert_eq!(fetch(Some(folder.path()), "key", || panic!("compiled again")).unwrap(), image);
        assert_eq!(fetch(Some(folder.path()), "other key", || Ok(vec![1])).unwrap(), [1]);
    }

    #[test]
    fn a_damaged_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        fetch(Some(folder.path()), "key", || Ok(vec![1; 100])).unwrap();
        std::fs::File::options().write(true).open(&files(folder.path())[0]).unwrap().set_len(50).unwrap();
        assert_eq!(fetch(Some(folder.path()), "key", || Ok(vec![2; 100])).unwrap(), [2; 100]);
        assert_eq!(fetch(Some(folder.path()), "key", || panic!("compiled again")).unwrap(), [2; 100]);
    }

    #[test]
    fn an_unusable_folder_is_no_error() {
        assert_eq!(fetch(Some(Path::new("/dev/null/cache")), "key", || Ok(vec![3])).unwrap(), [3]);
    }
}
