//! Bandwidth between each rank's pinned memory and its GPU, all ranks at once.

use bytesize::ByteSize;
use shakedown_backend::gpu::Gpu;
use shakedown_backend::{Backend, Priority, Result, Stream};
use shakedown_launcher::{Job, Memory};
use shakedown_report::{Record, Status, Table, duration};

pub fn measure(job: &Job<Gpu>, bytes: usize) -> Result<()> {
    job.require_memory("the host link test", Memory { device: bytes as f64, host: 3.0 * bytes as f64 })?;
    let (gpu, stream) = (&job.backend, job.backend.stream(Priority::Normal)?);
    let (sent, on_device, returned) = (gpu.alloc_pinned::<u8>(bytes)?, gpu.alloc(bytes)?, gpu.alloc_pinned(bytes)?);
    super::chain::payload(job.random().fork(job.comm().rank() as u64), bytes).copy_now(&sent)?;
    returned.write().fill(0xff);
    stream.poison(&on_device)?;
    let (upload, download) = (|| stream.copy(&sent, &on_device), || stream.copy(&on_device, &returned));
    let timings = job.comm().time_batches(&[&upload, &download], || stream.sync())?;
    let damaged = job.comm().all_reduce(usize::from(*sent.read() != *returned.read()), |a, b| a + b)?;

    let (table, status) = (
        Table::new([("direction", 14), ("size", 9), ("time", 9), ("GB/s", 8), ("status", 0)]),
        Status::of(damaged == 0),
    );
    job.say(format!("\nPinned copies, for each rank\n{}", table.header()))?;
    for (test, timing) in ["host-to-device", "device-to-host"].into_iter().zip(timings) {
        let (size, rate) = (ByteSize(bytes as u64).to_string(), timing.giga_rate(bytes as f64));
        job.say(table.row([test.into(), size, duration(timing.seconds), format!("{rate:.3}"), status.to_string()]))?;
        let record = Record::default().with("test", test).with("bytes", bytes).with("error", damaged);
        job.report_by("none", None, status, record.with_fields(timing).with("gbytes_per_s", rate))?;
    }
    Ok(())
}
