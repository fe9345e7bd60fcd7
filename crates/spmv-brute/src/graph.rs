//! The product as an operation graph. With every choice at its first option, it is Tenzing's, with its names.

use std::cell::Cell;
use std::collections::BTreeSet;

use itertools::Itertools;
use shakedown_backend::{Result, Scalar};
use shakedown_comm::{Exchange, Router, Transfer};
use shakedown_schedule::{Access, Graph, Ops};
use shakedown_sparse::formats::{Format, SparseKernels};
use shakedown_sparse::{Products, VendorProducts};

use crate::links::{Fused, Links};
use crate::problem::Problem;

/// Pack and the local product at once, and the exchange hidden behind that product.
pub fn textbook(streams: usize) -> String {
    format!("PostRecv Pack@0 yl@{} PostSend WaitRecv yr@0 WaitSend y@0", streams.min(2) - 1)
}

/// With their name, and whether they are new for the local block and for the remote one.
type Kernels<S> = (String, Products<S>, [bool; 2]);

/// What the options of the choices are made of.
pub struct Parts<'a, B: VendorProducts, T> {
    problem: &'a Problem<'a, B, T>,
    other_routers: Vec<Router<B::Stream>>,
    /// The name of the job's own router, and then those of the others.
    routes: Vec<String>,
    fused: Option<Box<dyn Fused<B::Stream>>>,
    kernels: Vec<Kernels<B::Stream>>,
    /// The transfers between their post and their wait.
    sends: Cell<Vec<Transfer>>,
    receives: Cell<Vec<Transfer>>,
}

/// Which parts to make.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// What the first options need, and with `vendor` what the reference does.
    First { vendor: bool },
    /// All that differ.
    All,
    /// Those that a schedule names.
    NamedIn(&'a str),
}

impl<'a, B: VendorProducts<Stream: SparseKernels>, T: Scalar> Parts<'a, B, T> {
    /// Called by every rank.
    pub fn new(problem: &'a Problem<'a, B, T>, links: &impl Links<B>, wanted: Wanted) -> Result<Self> {
        let (job, product) = (problem.job, &problem.product);
        let is_plain = matches!(wanted, Wanted::First { vendor: false });
        let (mut routes, mut other_routers) = (vec![Self::route_name(problem, &job.router)?], Vec::new());
        for router in if is_plain { Vec::new() } else { links.other_routers()? } {
            let name = Self::route_name(problem, &router)?;
            if !routes.contains(&name) {
                routes.push(name);
                other_routers.push(router);
            }
        }
        let fused = if matches!(wanted, Wanted::First { .. }) { None } else { links.fused(product)? };
        let kernels = Self::kernels(problem, wanted)?;
        Ok(Self { problem, other_routers, routes, fused, kernels, sends: Cell::default(), receives: Cell::default() })
    }

    fn route_name(problem: &Problem<B, T>, router: &Router<B::Stream>) -> Result<String> {
        let own: BTreeSet<_> = problem.product.receives.iter().map(|(peer, _)| router.route_to(*peer)).collect();
        let all = problem.job.comm().all_reduce(own, |a, b| &a | &b)?;
        Ok(if all.is_empty() { "none".into() } else { all.iter().join("+") })
    }

    fn kernels(problem: &Problem<B, T>, wanted: Wanted) -> Result<Vec<Kernels<B::Stream>>> {
        /// The choice of format is least sure for small blocks, and there the others are cheap to make too.
        const SMALL_ENTRIES: usize = 1 << 23;
        let (comm, mut kernels) = (problem.job.comm(), Vec::<(_, Products<_>, _)>::new());
        let is_small = problem.nonzeros <= SMALL_ENTRIES * comm.size();
        let is_named = |name: &str| matches!(wanted, Wanted::NamedIn(text) if text.split([' ', '=']).contains(&name));
        let is_searched = matches!(wanted, Wanted::All);
        for format in Format::ALL
            .into_iter()
            .filter(|&it| is_named(it.name()) || (is_searched && (is_small || it == Format::Rows)))
        {
            let products = comm.agree(problem.product.products(&problem.split, Some(format)))?;
            let mut is_new = [true; 2];
            for earlier in [&problem.ours]
                .into_iter()
                .chain(kernels.iter().map(|(_, products, _)| products))
                .filter(|_| is_searched)
            {
                let differs =
                    [0, 1].map(|block| earlier.name.split('+').nth(block) != products.name.split('+').nth(block));
                let differs = comm.all_reduce(differs, |a, b| [a[0] || b[0], a[1] || b[1]])?;
                is_new = [is_new[0] && differs[0], is_new[1] && differs[1]];
            }
            kernels.extend(is_new.contains(&true).then(|| (format.name().to_owned(), products, is_new)));
        }
        let label = |name: &str| name.to_lowercase().replace(' ', "-");
        let takes_vendor = is_searched || matches!(wanted, Wanted::First { vendor: true });
        let is_repeatable = |name: &str| !problem.setup.deterministic || B::repeats_bit_for_bit(name);
        if matches!(wanted, Wanted::First { vendor: false }) {
            return Ok(kernels);
        }
        let vendors =
            problem.vendor_products(|name| is_repeatable(name) && (takes_vendor || is_named(&label(name))))?;
        kernels.extend(vendors.into_iter().map(|(products, _)| (label(&products.name), products, [true; 2])));
        Ok(kernels)
    }

    /// The picks of each schedule that Tenzing could have run: the vendor's kernels, and plain MPI.
    pub fn reference_picks(&self) -> Vec<String> {
        let route = ["gpu-aware", "staged"]
            .into_iter()
            .find(|route| self.routes.iter().any(|known| known == route))
            .unwrap_or(&self.routes[0]);
        let vendors =
            self.kernels.iter().filter(|(_, products, _)| products.remote_in_place.is_none()).map(|(name, ..)| name);
        vendors
            .clone()
            .cartesian_product(vendors)
            .map(|(local, remote)| format!("route={route} yl={local} yr={remote}"))
            .collect()
    }

    pub fn graph(&self) -> Result<Graph<'_, B::Stream>> {
        let (problem, product, mut graph) = (self.problem, &self.problem.product, Graph::default());
        let routers = [&problem.job.router].into_iter().chain(&self.other_routers);
        let with_exchange = |router| Ok((router, Exchange::new(router, &product.sends, &product.receives)?));
        let routers = routers.map(with_exchange).collect::<Result<Vec<_>>>()?;
        let halo = graph.choice("route", &[], self.routes.iter().zip(routers), |graph, (router, exchange)| {
            self.exchanges(graph, router, exchange)
        });

        let kernels = |block: usize| {
            let others = self.kernels.iter().filter(move |(_, _, is_new)| is_new[block]);
            [("auto", &problem.ours)].into_iter().chain(others.map(|(name, products, _)| (name.as_str(), products)))
        };
        let local = graph.choice("yl", &[], kernels(0), |graph, products| {
            graph.device("yl", &[], Access::new(&["x"], &["y"]).replayable(), &products.local)
        });
        graph.choice("sum", &[halo], [("separate", false), ("in-place", true)], |graph, is_in_place| {
            if is_in_place {
                let adding = kernels(1).filter_map(|(name, products)| Some((name, products.remote_in_place.as_ref()?)));
                return graph.choice("yr", &[local], adding, |graph, add| {
                    graph.device("yr", &[], Access::new(&["halo", "y"], &["y"]).replayable(), add)
                });
            }
            let remote = graph.choice("yr", &[], kernels(1), |graph, products| {
                graph.device("yr", &[], Access::new(&["halo"], &["remote sums"]).replayable(), &products.remote)
            });
            graph.device("y", &[local, remote], Access::new(&["remote sums", "y"], &["y"]).replayable(), |stream| {
                product.sum(stream)
            })
        });
        Ok(graph)
    }

    /// The ways to fill the halo by one route.
    fn exchanges<'g>(
        &'g self,
        graph: &mut Graph<'g, B::Stream>,
        router: &'g Router<B::Stream>,
        exchange: Exchange<'g, B::Stream>,
    ) -> Ops {
        enum Way<'g, S> {
            Posted,
            Ordered(Exchange<'g, S>),
            Fused(&'g dyn Fused<S>),
        }
        let product = &self.problem.product;
        let fused = self.fused.as_deref().filter(|_| std::ptr::eq(router, &self.problem.job.router));
        let ways = [("posted", Way::Posted), ("ordered", Way::Ordered(exchange))]
            .into_iter()
            .chain(fused.map(|fused| ("fused", Way::Fused(fused))));
        graph.choice("exchange", &[], ways, |graph, way| {
            let pack = |graph: &mut Graph<'g, _>| {
                graph.device("Pack", &[], Access::new(&["x"], &["packed"]), |stream| product.pack(stream))
            };
            match way {
                Way::Fused(fused) => {
                    graph.device("Push", &[], Access::new(&["x"], &["halo"]).replayable(), |stream| fused.queue(stream))
                }
                Way::Ordered(exchange) => {
                    let pack = pack(graph);
                    graph.device("Exchange", &[pack], Access::new(&["packed"], &["halo"]), move |stream| {
                        exchange.run(stream)
                    })
                }
                Way::Posted => {
                    let pack = pack(graph);
                    let send = graph.host("PostSend", &[pack], Access::new(&["packed"], &[]), || {
                        let posted = product.sends.iter().map(|(peer, part)| router.send(part, *peer, None));
                        posted.collect::<Result<_>>().map(|posted| self.sends.set(posted))
                    });
                    let receive = graph.host("PostRecv", &[], Access::new(&[], &["halo"]), || {
                        let posted = product.receives.iter().map(|(peer, part)| router.receive(part, *peer, None));
                        posted.collect::<Result<_>>().map(|posted| self.receives.set(posted))
                    });
                    graph.host("WaitSend", &[send, receive], Access::finishing(send, receive), || {
                        router.finish(self.sends.take())
                    });
                    graph.host("WaitRecv", &[send, receive], Access::finishing(receive, send), || {
                        router.finish(self.receives.take())
                    })
                }
            }
        })
    }

    /// Called by every rank, once its schedules have run.
    pub fn close(self) -> Result<()> {
        self.fused.map_or(Ok(()), Fused::close)?;
        self.other_routers.iter().try_for_each(Router::release)
    }
}
