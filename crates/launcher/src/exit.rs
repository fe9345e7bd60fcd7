//! Exit statuses, from the mildest. 0 means that every check passed.

use shakedown_backend::{Cause, Error};

pub const CHECK_FAILED: u8 = 1;
pub const BAD_INPUT: u8 = 2;
pub const RUN_FAILED: u8 = 3;

pub fn status_of(error: &Error) -> u8 {
    if error.cause == Cause::Input { BAD_INPUT } else { RUN_FAILED }
}
