//! Timing statistics, result records, tables and progress bars.

mod progress;
mod record;
mod results_file;
mod table;
mod timing;
mod trace;

pub use progress::Progress;
pub use record::{FORMAT, Record, Status, check_format, new_run_id};
pub use results_file::ResultsFile;
pub use table::{Table, aligned, aligned_rows, amount, counted, duration, figure, printable, scientific};
pub use timing::{Timing, lower_median, median};
pub use trace::{Span, trace_json};
