//! What the environment says about how this process was started.

/// A launcher's view of this process.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub rank: usize,
    /// `None` where the launcher does not say.
    pub tasks: Option<usize>,
    /// The variable that gave the launcher away.
    pub evidence: &'static str,
}

/// Pairs of variables for the rank and the number of tasks. Slurm's are last, since `mpirun` within a job inherits
/// them, and are those of a step, since the job's are also set in a batch script that has launched nothing.
const VARIABLES: [(&str, &str); 7] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("PALS_RANKID", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

impl Launch {
    /// `None` if the process was started on its own.
    pub fn detect() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok()?.trim().parse().ok())
    }

    fn from_variables(number: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let launch = VARIABLES.into_iter().find_map(|(rank, tasks)| {
            let evidence = if number(tasks).is_some() { tasks } else { rank };
            Some((rank, Self { rank: number(rank)?, tasks: number(tasks), evidence }))
        });
        // A batch script, or the shell of `srun --pty`, is a Slurm task too.
        launch.filter(|(rank, launch)| *rank != "SLURM_PROCID" || launch.tasks > Some(1)).map(|(_, launch)| launch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &[(&str, usize)]) -> Option<(usize, Option<usize>)> {
        let launch = Launch::from_variables(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, n)| *n))?;
        Some((launch.rank, launch.tasks))
    }

    #[test]
    fn a_batch_script_or_an_interactive_shell_is_not_a_launch() {
        assert_eq!(detect(&[]), None);
        assert_eq!(detect(&[("SLURM_PROCID", 0), ("SLURM_NTASKS", 8)]), None);
        assert_eq!(detect(&[("SLURM_PROCID", 0), ("SLURM_STEP_NUM_TASKS", 1)]), None);
    }

    #[test]
    fn the_innermost_launcher_counts() {
        assert_eq!(detect(&[("SLURM_PROCID", 3), ("SLURM_STEP_NUM_TASKS", 8)]), Some((3, Some(8))));
        let mpirun_in_slurm = [
            ("SLURM_PROCID", 0),
            ("SLURM_STEP_NUM_TASKS", 2),
            ("OMPI_COMM_WORLD_RANK", 5),
            ("OMPI_COMM_WORLD_SIZE", 8),
        ];
        assert_eq!(detect(&mpirun_in_slurm), Some((5, Some(8))));
    }
}
