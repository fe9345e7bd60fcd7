//! Random delays for streams and messages, which bring out a missing wait. `SHAKEDOWN_JITTER` seeds them and turns them on.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Random;

static RANDOM: LazyLock<Option<Random>> =
    LazyLock::new(|| Some(Random::new(std::env::var("SHAKEDOWN_JITTER").ok()?.parse().ok()?)));
static DRAWS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn is_on() -> bool {
    RANDOM.is_some()
}

/// One step in eight is held up, most of them briefly. `who` keeps ranks and streams from drawing alike.
pub(crate) fn draw(who: usize) -> Option<Duration> {
    let (random, draw) = (RANDOM.as_ref()?.fork(who as u64), DRAWS.fetch_add(2, Relaxed));
    (random.below(draw, 8) == 0).then(|| Duration::from_micros(1 << random.below(draw + 1, 11)))
}

/// Holds up the calling thread, now and then.
pub fn jitter(who: usize) {
    draw(who).into_iter().for_each(std::thread::sleep);
}
