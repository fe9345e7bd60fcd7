//! Running a launch to its end, however that comes.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use shakedown_backend::{Error, Result};

/// How long a launcher gets to end its ranks, and how long what it leaves behind may hold its output open.
const GRACE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);

pub enum Line {
    Output(String),
    Error(String),
}

pub enum Ending {
    Exited(ExitStatus),
    OutOfTime,
    Interrupted,
}

/// A launcher and its process group, which do not outlive this.
struct Group(Child);

impl Group {
    fn stop(&mut self) {
        let (group, asked) = (Pid::from_child(&self.0), Instant::now());
        // Only a launcher that is asked nicely can end the ranks on other nodes.
        let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process_group(group, signal));
        while asked.elapsed() < GRACE && matches!(self.0.try_wait(), Ok(None)) {
            std::thread::sleep(TICK);
        }
        let _ = kill_process_group(group, Signal::KILL);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            self.stop();
        }
    }
}

fn relay(pipe: Option<impl Read + Send + 'static>, kind: fn(String) -> Line, lines: Sender<Line>) {
    let pieces = pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n')).map_while(Result::ok);
    std::thread::spawn(move || {
        pieces.map(|bytes| kind(String::from_utf8_lossy(&bytes).into())).try_for_each(|line| lines.send(line))
    });
}

/// The command gets one SIGTERM when this process ends, and no signal from the terminal.
pub fn end_with_this_process(command: &mut Command) -> &mut Command {
    // SAFETY: this makes one system call, which is safe between fork and exec.
    unsafe { command.process_group(0).pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) }
}

/// Hands each line to `take` as it comes.
pub fn watch(
    command: &mut Command,
    limit: Duration,
    is_interrupted: &AtomicBool,
    mut take: impl FnMut(Line) -> Result<()>,
) -> Result<Ending> {
    end_with_this_process(command).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group(command.spawn().map_err(|error| Error::runtime(format!("cannot run bash: {error}")))?);
    let ((sender, lines), start) = (channel(), Instant::now());
    relay(group.0.stdout.take(), Line::Output, sender.clone());
    relay(group.0.stderr.take(), Line::Error, sender);
    let ending = loop {
        match lines.recv_timeout(TICK) {
            Ok(line) => take(line)?,
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(TICK),
            Err(RecvTimeoutError::Timeout) => {}
        }
        match group.0.try_wait()? {
            _ if is_interrupted.load(SeqCst) => break Ending::Interrupted,
            Some(status) => break Ending::Exited(status),
            None if start.elapsed() > limit => break Ending::OutOfTime,
            None => {}
        }
    };
    drop(group);
    let deadline = Instant::now() + GRACE;
    while let Some(line) =
        deadline.checked_duration_since(Instant::now()).and_then(|left| lines.recv_timeout(left).ok())
    {
        take(line)?;
    }
    Ok(ending)
}
