//! Searches the schedules of a 3D halo exchange: `cargo run -p shakedown-schedule --example halo`.
//!
//! Eight ranks each have a cube of a periodic 2x2x2 grid. Along each axis a rank sends one face on, and gets one from
//! its other side. Here a face is packed by a strided copy, and the work that can overlap is a copy of the interior.

use std::cell::Cell;
use std::time::Duration;

use shakedown_backend::cpu::{Cpu, CpuStream};
use shakedown_backend::{Backend, Buffer, MatrixView, Priority, Random, Result, Stream};
use shakedown_comm::{Comm, CommOptions, RouteOptions, Router, Transfer, threads};
use shakedown_schedule::analysis::Analysis;
use shakedown_schedule::{Access, Breadth, Executor, Graph, Limits, Policy, Search, Space, Strategy, Verdict, Witness};

const SIDE: usize = 32;
const PACK: [&str; 3] = ["PackX", "PackY", "PackZ"];
const FACES: [&str; 3] = ["x face", "y face", "z face"];

struct Halo {
    router: Router<CpuStream>,
    stream: CpuStream,
    cube: Buffer<f64>,
    next_cube: Buffer<f64>,
    /// One for each axis.
    faces: Vec<(usize, Buffer<f64>)>,
    ghosts: Vec<(usize, Buffer<f64>)>,
    in_flight: Cell<Vec<Transfer>>,
}

fn value(rank: usize, cell: usize) -> f64 {
    (rank * SIDE.pow(3) + cell) as f64
}

impl Halo {
    fn new(comm: &Comm, cpu: &Cpu) -> Result<Self> {
        let with_peers =
            || (0..3).map(|axis| Ok((comm.rank() ^ (1 << axis), cpu.alloc(SIDE * SIDE)?))).collect::<Result<_>>();
        Ok(Self {
            router: Router::between_threads(comm, RouteOptions::default())?,
            stream: cpu.stream(Priority::Normal)?,
            cube: cpu.upload((0..SIDE.pow(3)).map(|cell| value(comm.rank(), cell)).collect())?,
            next_cube: cpu.alloc(SIDE.pow(3))?,
            faces: with_peers()?,
            ghosts: with_peers()?,
            in_flight: Cell::default(),
        })
    }

    /// The first face along an axis is runs of `SIDE^axis` cells, which are `SIDE` times as far apart.
    fn pack(&self, axis: usize, stream: &CpuStream) -> Result<()> {
        let run = SIDE.pow(axis as u32);
        let runs = SIDE * SIDE / run;
        let face = MatrixView::packed(&self.cube, run * SIDE, runs).block(0..run, 0..runs);
        stream.copy_matrix(&face, &MatrixView::packed(&self.faces[axis].1, run, runs))
    }

    fn graph(&self) -> Graph<'_, CpuStream> {
        let (mut graph, router) = (Graph::default(), &self.router);
        graph.device("Interior", &[], Access::new(&["cube"], &["next cube"]), |stream: &CpuStream| {
            stream.copy(&self.cube, &self.next_cube)
        });
        let packs = [0, 1, 2].map(|axis| {
            graph.device(PACK[axis], &[], Access::new(&["cube"], &[FACES[axis]]), move |stream| self.pack(axis, stream))
        });
        let access = Access::new(&FACES, &["ghosts"]);
        graph.choice("exchange", &packs, [("posted", true), ("ordered", false)], |graph, is_posted| {
            if !is_posted {
                return graph.device("Exchange", &[], access.clone(), |stream| {
                    router.exchange(&self.faces, &self.ghosts, Some(stream))
                });
            }
            let post = graph.host("Post", &[], access.clone(), || {
                let receives = self.ghosts.iter().map(|(peer, ghost)| router.receive(ghost, *peer, None));
                let sends = self.faces.iter().map(|(peer, face)| router.send(face, *peer, None));
                receives.chain(sends).collect::<Result<_>>().map(|posted| self.in_flight.set(posted))
            });
            graph.host("Wait", &[post], Access::finishing(post, post), || router.finish(self.in_flight.take()))
        });
        graph
    }
}

impl Witness for Halo {
    fn check(&self, run: &dyn Fn() -> Result<()>) -> Result<Verdict> {
        let written = self.faces.iter().chain(&self.ghosts).map(|(_, buffer)| buffer).chain([&self.next_cube]);
        written.into_iter().try_for_each(|buffer| self.stream.poison(buffer))?;
        self.stream.sync().and_then(|()| run())?;
        let is_right = |(axis, (peer, ghost)): (usize, &(usize, Buffer<f64>))| {
            let face = (0..SIDE.pow(3)).filter(|cell| (cell / SIDE.pow(axis as u32)).is_multiple_of(SIDE));
            ghost.read().iter().copied().eq(face.map(|cell| value(*peer, cell)))
        };
        let is_right = self.ghosts.iter().enumerate().all(is_right) && *self.next_cube.read() == *self.cube.read();
        let is_right = self.router.comm().all_reduce(is_right, |a, b| a && b)?;
        Ok(Verdict { error: f64::from(!is_right), fault: (!is_right).then(|| "a cell is wrong".into()) })
    }
}

fn search(comm: Comm) -> Result<()> {
    let cpu = Cpu::new(1);
    let halo = Halo::new(&comm, &cpu)?;
    let graph = halo.graph();
    let (executor, space) = (Executor::new(&graph, &cpu, 2)?, Space::new(&graph, Breadth::Full, 2, false));
    let mut search = Search::new(&comm, &executor, &halo, Vec::new());
    let limits = Limits { schedules: 200, samples: 2, budget: Duration::from_secs(10) };
    let field = search.run(&space, Strategy::Mcts(Policy::MinTime), limits, Random::new(1))?;
    let winner = search.finals(search.leaders(&field).to_vec())?.remove(0);
    assert!(search.trials.values().all(|trial| trial.verdict.fault.is_none()));
    if comm.is_lead() {
        let timings = search.trials.iter().map(|(schedule, trial)| (schedule.clone(), trial.seconds())).collect();
        Analysis::new(timings, None, Random::new(1)).iter().for_each(|analysis| println!("{analysis}"));
        println!("The winner: {}", search.trials[winner.trial].schedule.describe(&graph));
    }
    Ok(())
}

fn main() -> Result<()> {
    threads::run(8, CommOptions::default(), search).into_iter().collect()
}

#[test]
fn every_schedule_that_it_tries_is_right() {
    main().unwrap();
}
