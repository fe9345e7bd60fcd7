//! Capturing what is queued on some streams as a graph, to launch it again as a whole.

use super::driver::Raw;
use super::{Gpu, GpuStream};
use crate::{Replay, Result, Stream};

struct Executable {
    gpu: Gpu,
    raw: Raw,
}

impl Drop for Executable {
    fn drop(&mut self) {
        // The driver keeps a destroyed graph until its launches are done.
        let _ = self.gpu.driver().and_then(|driver| driver.graphs()?.destroy(self.raw));
    }
}

pub(super) fn capture(streams: &[GpuStream], queue: impl FnOnce() -> Result<()>) -> Result<Replay> {
    let (first, others) = (streams[0].clone(), &streams[1..]);
    let (gpu, graphs) = (first.gpu().clone(), first.gpu().driver()?.graphs()?);
    graphs.begin(first.as_raw()? as Raw)?;
    // Other streams join a capture by waiting for it, and must all be waited for by its end.
    let queued = (others.iter().try_for_each(|other| other.wait_for(&first)))
        .and_then(|()| queue())
        .and_then(|()| others.iter().try_for_each(|other| first.wait_for(other)));
    let executable = graphs.end(first.as_raw()? as Raw).map(|raw| Executable { gpu, raw });
    let (executable, in_use) = (queued.and(executable)?, streams.iter().flat_map(GpuStream::held).collect::<Vec<_>>());
    Ok(Box::new(move || {
        let executable = &executable;
        first.hold_all(&in_use);
        graphs.launch(executable.raw, first.as_raw()? as Raw)
    }))
}
