//! A progress bar on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Drawn only at a terminal, and gone when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub fn new(label: &str, steps: usize) -> Self {
        let style =
            ProgressStyle::with_template("{msg} [{wide_bar}] {pos}/{len} {elapsed}").expect("the template is valid");
        let bar = ProgressBar::new(steps as u64).with_style(style.progress_chars("=> ")).with_message(label.to_owned());
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn set_steps(&self, steps: usize) {
        self.0.set_length(steps as u64);
    }

    pub fn finish(&self) {
        self.0.finish_and_clear();
    }

    pub fn set_done(&self, steps: usize) {
        self.0.set_position(steps as u64);
    }

    pub fn advance(&self) {
        self.0.inc(1);
    }
}
