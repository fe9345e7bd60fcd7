//! Vendor libraries, loaded at run time.

use crate::{Error, Result};

/// A shared library. It is never unloaded, since GPU libraries leave threads and exit handlers behind.
#[derive(Clone, Copy)]
pub struct Library(&'static libloading::Library);

impl Library {
    /// Loads the first of `names` that the system finds. `remedy` tells the user what to do if there is none.
    pub fn open(names: impl IntoIterator<Item = String>, remedy: &str) -> Result<Self> {
        let (names, mut reason) = (Vec::from_iter(names), None);
        for name in &names {
            // SAFETY: these are the vendors' own libraries, whose initialisers have no preconditions.
            let said = match unsafe { libloading::Library::new(name) } {
                Ok(library) => return Ok(Self(Box::leak(Box::new(library)))),
                Err(error) => std::error::Error::source(&error).map(ToString::to_string),
            };
            // A library that is there, but lacks another, needs a different remedy.
            reason = reason.or(said.filter(|said| !said.starts_with(&format!("{name}: cannot open"))));
        }
        Err(Error::runtime(format!("cannot load {}: {}", names.join(" or "), reason.as_deref().unwrap_or(remedy))))
    }

    /// # Safety
    /// `F` must be the function's pointer type.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let symbol = unsafe { self.0.get::<F>(name) };
        Ok(*symbol.map_err(|_| Error::runtime(format!("the installed library has no {name}")))?)
    }
}

/// Calls a function by name, with arguments written as `value => C type`, and turns its status into a `Result`.
/// It must be used in an `unsafe` block.
macro_rules! call_by_name {
    ($library:expr, $name:expr $(, $argument:expr => $Type:ty)* $(,)?) => {{
        let name: &str = &$name;
        $library.function::<unsafe extern "C" fn($($Type),*) -> std::ffi::c_int>(name).and_then(|function| {
            match function($($argument),*) {
                0 => Ok(()),
                status => Err($crate::Error::runtime(format!("{name} failed with status {status}"))),
            }
        })
    }};
}
pub(crate) use call_by_name;
