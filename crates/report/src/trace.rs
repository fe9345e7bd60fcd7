//! Timelines in Chrome's trace format, which Perfetto opens.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::json;

/// Something that a rank did, on a stream or on the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub name: String,
    pub stream: Option<usize>,
    pub seconds: Range<f64>,
}

/// Each rank is a process, and its host and each of its streams a thread.
pub fn trace_json(ranks: &[Vec<Span>]) -> String {
    let (thread, mut events) = (|stream: Option<usize>| stream.map_or(1, |stream| stream + 2), Vec::new());
    for (rank, spans) in ranks.iter().enumerate() {
        // Viewers take process 0 for the system's own.
        let process = rank + 1;
        events
            .push(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": format!("rank {rank}")}}));
        for stream in spans.iter().map(|span| span.stream).collect::<BTreeSet<_>>() {
            let name = stream.map_or("host".into(), |stream| format!("stream {stream}"));
            events.push(json!({"ph": "M", "name": "thread_name", "pid": process, "tid": thread(stream), "args": {"name": name}}));
        }
        events.extend(spans.iter().map(|Span { name, stream, seconds }| {
            let (start, length) = (seconds.start * 1e6, (seconds.end - seconds.start) * 1e6);
            json!({"ph": "X", "name": name, "pid": process, "tid": thread(*stream), "ts": start, "dur": length})
        }));
    }
    json!({"traceEvents": events}).to_string()
}
