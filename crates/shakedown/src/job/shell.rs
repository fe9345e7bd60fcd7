//! Writing text so that bash reads it back unchanged.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::{Captures, Regex};
use shell_quote::{Bash, Quote};

/// Whether it needs no quotes.
pub(super) fn is_plain(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte))
}

/// One word. It stays on one line, since LSF finds directives anywhere in a script.
pub(super) fn word(text: impl AsRef<OsStr>) -> String {
    let bytes = text.as_ref().as_bytes();
    let quoted: Vec<u8> = if is_plain(bytes) { bytes.into() } else { Bash::quote(bytes) };
    String::from_utf8_lossy(&quoted).into_owned()
}

pub fn words(texts: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    texts.into_iter().map(word).join(" ")
}

/// Text for the inside of double quotes, in which only `$NAME` and `${NAME}` and a leading `~/` are expanded.
/// `$$` is a dollar sign.
pub(super) fn with_variables(text: &str) -> String {
    static SPECIAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})|\$\$|[$`"\\]"#).expect("valid"));
    let escape = |found: &Captures| found.get(1).map_or(format!("\\{}", &found[0][..1]), |name| name.as_str().into());
    let text = text.strip_prefix("~/").map_or(text.into(), |rest| format!("$HOME/{rest}"));
    SPECIAL.replace_all(&text, escape).into_owned()
}
