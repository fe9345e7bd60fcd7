//! Suites: a run file's cases, each launched by itself so that none can take the others down.

mod cases;
mod runner;
mod sizes;
mod step;
mod trouble;
mod variant;
mod watch;

use std::path::{Path, PathBuf};

use cases::Suite;
use clap::Args;
use runner::Runner;
use shakedown_backend::{Error, Result};
use shakedown_report::{ResultsFile, Status, counted};
use step::Setting;
use variant::Variant;
pub(super) use watch::end_with_this_process;

use super::flags::Request;
use super::program::Program;
use super::{Job, plain, queue};
use crate::report::{Digest, check_outputs};
use crate::results::{RESULTS_FILE, Results};
use crate::{printable, tell};

pub const PAGE_FILE: &str = "report.html";

#[derive(Args)]
#[command(next_help_heading = "Suites")]
pub struct Outputs {
    /// Append the results to FILE; with -, print them and nothing else [default: in a new folder in runs/, with a page]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write the report
    #[arg(long, value_name = "PAGE")]
    pub html: Option<PathBuf>,
}

impl Job {
    fn read_suite(&self) -> Result<Suite> {
        Suite::read(&self.config, self.layout.ranks(), |name| {
            Program::find(&[name.into()], self.flags.bin.as_deref())?.shapes(&self.environment)
        })
    }

    /// Refuses a suite with any mistake in it, and otherwise lists its launches.
    pub(super) fn check_suite(&self, request: &Request) -> Result<String> {
        if request.unchecked || self.suite.is_none() {
            return Ok(String::new());
        }
        let (Suite { rounds, variants }, setting) = (self.read_suite()?, Setting::assumed(self));
        let line = |variant: &Variant| {
            let condition = match self.resized(variant.ranks) {
                Ok(job) => {
                    job.running(self, variant, setting, true).map_err(|error| error.within(&variant.place))?;
                    variant.is_for_gpus.map(|gpus| format!("only on {}", if gpus { "GPUs" } else { "the CPU" }))
                }
                Err(why) => Some(format!("skipped: {why}")),
            };
            Ok(printable(&variant.label()) + &condition.map_or(String::new(), |it| format!("  ({it})")))
        };
        let lines = variants.iter().map(line).collect::<Result<Vec<_>>>()?;
        Ok(format!(
            "The suite {} would run {} on {}:\n{}\n",
            self.name,
            counted(rounds, "round"),
            self.layout,
            lines.join("\n")
        ))
    }

    /// Where the results and the page go.
    fn suite_files(&self, Outputs { output, html }: Outputs) -> Result<(PathBuf, Option<PathBuf>)> {
        let (results, page) =
            match output.or(self.config.get("run", "output").map(|entry| entry.values.concat().into())) {
                Some(results) => (results, html),
                None => {
                    let folder = queue::new_folder(
                        Path::new("runs"),
                        &format!("{}-{}", plain(&self.config.name), self.file_stem()),
                    )?;
                    (folder.join(RESULTS_FILE), html.or(Some(folder.join(PAGE_FILE))))
                }
            };
        let outputs = [("--output", Some(&results)), ("--html", page.as_ref())];
        check_outputs(self.config.paths.iter().map(PathBuf::as_path), &outputs)?;
        Ok((results, page))
    }

    /// The login node of a job may have no GPU, so one rank is launched to look.
    fn gpu_bytes(&self, runner: &mut Runner, variants: &[Variant]) -> Result<Option<u64>> {
        let assumed = Setting::assumed(self);
        let Some(needy) =
            variants.iter().find(|variant| variant.depends_on_hardware()).filter(|_| self.may_have_gpus())
        else {
            return Ok(assumed.gpu_bytes);
        };
        let scout = needy.scout();
        let job = self.resized(1).unwrap_or(self.clone()).running(self, &scout, assumed, false)?;
        let Some(run) = runner.introduction(&job, &scout)? else {
            tell("warning: a rank that was launched to find the GPU's memory did not answer, so sizes are guessed");
            return Ok(assumed.gpu_bytes);
        };
        Ok(run["ranks"][0]["device"]["memory_bytes"].as_u64())
    }

    /// Returns the exit status.
    pub(super) fn run_suite(&self, request: &Request, outputs: Outputs) -> Result<u8> {
        let (Suite { rounds, variants }, (path, page)) = (self.read_suite()?, self.suite_files(outputs)?);
        let is_talking = path.as_os_str() != "-";
        let file = if is_talking {
            ResultsFile::append_to(&path).map_err(Error::input)?
        } else {
            ResultsFile::standard_output()
        };
        tell(format!("starting the suite {} on {}; results go to {}", self.name, self.layout, path.display()));
        let mut runner = Runner::start(&self.name, file, is_talking)?;
        // Ranks on other nodes see the results' folder, but not this node's temporary one.
        let beside = path.parent().filter(|folder| path.is_file() && folder.is_dir()).unwrap_or(Path::new("."));
        let scratch = tempfile::tempdir_in(beside).or_else(|_| tempfile::tempdir())?;
        let setting = Setting { gpu_bytes: self.gpu_bytes(&mut runner, &variants)?, scratch: scratch.path() };

        let mut launches = Vec::new();
        for variant in variants.iter().filter(|it| it.is_for_gpus.is_none_or(|gpus| gpus == setting.is_on_gpus(it))) {
            let prepare = |job: Job| {
                job.running(self, variant, setting, !request.unchecked).and_then(|job| job.check_build().map(|()| job))
            };
            match self.resized(variant.ranks).map(prepare) {
                _ if runner.is_interrupted() => break,
                Ok(Ok(job)) => launches.push((job, variant)),
                Ok(Err(error)) => runner.refuse(variant, &error.within(&variant.place))?,
                Err(why) => runner.account_for(variant, Status::Skipped, &why)?,
            }
        }
        for round in 1..=rounds {
            if rounds > 1 && !runner.is_interrupted() {
                runner.say(&format!("\nRound {round} of {rounds}\n"))?;
            }
            for (job, variant) in std::mem::take(&mut launches) {
                if !runner.is_interrupted() && runner.launch(&job, variant)? {
                    launches.push((job, variant));
                }
            }
        }
        runner.finish()?;

        let mut results = Results::default();
        results.add(std::mem::take(&mut runner.records));
        let digest = Digest::new(&results, None)?;
        runner.say(&format!("\n{}", digest.summary()))?;
        if let Some(page) = page {
            digest.write_page(&page)?;
            tell(format!("the report is {}", page.display()));
        }
        let has_run = results.repeats().any(|repeat| repeat.status() != Status::Skipped);
        match runner.status {
            0 if !has_run => Err(Error::input(format!("no case of the suite {} can run here", self.name))),
            status => Ok(status),
        }
    }
}
