//! In a process of its own: another test's freeing of memory would wait for this one's work, and hold up its calls.

use std::time::Duration;

use shakedown_backend::{Backend, Patience, Priority, Stream};

#[test]
#[ignore = "needs a GPU"]
fn a_long_wait_on_one_gpu_is_given_up() {
    let gpu = shakedown_testing::gpu!(Patience::new(Duration::from_millis(1)));
    let (stream, buffer) = (gpu.stream(Priority::Normal).unwrap(), gpu.alloc::<u8>(4 << 30).unwrap());
    (0..400).for_each(|_| stream.poison(&buffer).unwrap());
    assert_eq!(
        stream.sync().unwrap_err().message,
        "gave up after 0.001 s (--timeout) waiting for work queued on GPU 0"
    );
}
