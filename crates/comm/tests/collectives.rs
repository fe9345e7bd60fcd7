use std::collections::BTreeMap;

use shakedown_backend::{Error, Random};
use shakedown_comm::{Comm, CommOptions, even_share, threads};

fn on_many_sizes(test: impl Fn(Comm) + Sync) {
    for ranks in [1, 2, 3, 4, 7, 8, 13] {
        threads::run(ranks, CommOptions { split_bytes: 50, ..CommOptions::default() }, &test);
    }
}

#[test]
fn values_are_combined_and_dealt_in_rank_order() {
    on_many_sizes(|comm| {
        let ranks: Vec<_> = (0..comm.size()).collect();
        comm.barrier().unwrap();
        assert_eq!(comm.all_gather(comm.rank()).unwrap(), ranks);
        assert_eq!(comm.scatter(comm.is_lead().then_some(ranks)).unwrap(), comm.rank());
        let mut numbers = [1.0, if comm.rank() == comm.size() - 1 { f64::NAN } else { 0.0 }];
        comm.sum(&mut numbers).unwrap();
        assert!(numbers[0] == comm.size() as f64 && numbers[1].is_nan());
    });
}

#[test]
fn parcels_reach_their_ranks() {
    let parcel = |from: usize, to: usize| {
        let random = Random::new(from as u64).fork(to as u64);
        (random.below(0, 3) > 0).then(|| (0..random.below(1, 40)).map(|i| random.bits(i)).collect::<Vec<_>>())
    };
    on_many_sizes(|comm| {
        let outgoing = (0..comm.size()).filter_map(|to| Some((to, parcel(comm.rank(), to)?))).collect();
        let expected: BTreeMap<_, _> =
            (0..comm.size()).filter_map(|from| Some((from, parcel(from, comm.rank())?))).collect();
        let arrived = comm.deliver(outgoing).unwrap().into_iter().map(|(from, parcel)| (from, parcel.read().to_vec()));
        assert_eq!(arrived.collect::<BTreeMap<_, _>>(), expected);
    });
}

#[test]
fn all_ranks_agree_on_the_first_error() {
    threads::run(5, CommOptions::default(), |comm| {
        assert_eq!(comm.agree(Ok(comm.rank())), Ok(comm.rank()));
        let mine = if comm.rank() >= 3 { Err(Error::input(format!("fault {}", comm.rank()))) } else { Ok(()) };
        let error = comm.agree(mine).unwrap_err();
        assert!(error == Error::input("rank 3: fault 3") && comm.is_common_error(&error));
        assert_eq!(comm.agree::<()>(Err(Error::runtime("everywhere"))), Err(Error::runtime("everywhere")));
    });
}

#[test]
fn one_of_several_failing_ranks_reports() {
    let claims = threads::run(6, CommOptions::default(), |comm| comm.rank() > 1 && comm.claim_failure_report());
    assert_eq!(claims.into_iter().filter(|claimed| *claimed).count(), 1);
}

#[test]
fn a_rank_that_leaves_is_not_waited_for() {
    let outcomes = threads::run(2, CommOptions::default(), |comm| if comm.is_lead() { comm.barrier() } else { Ok(()) });
    assert_eq!(outcomes[0], Err(Error::runtime("rank 1 has stopped")));
}

#[test]
fn shares_leave_no_remainder() {
    for (total, ranks) in [(0, 3), (2, 5), (10, 3), (usize::MAX, 7)] {
        let shares: Vec<_> = (0..ranks).map(|rank| even_share(total, rank, ranks)).collect();
        assert!(shares[0].start == 0 && shares[ranks - 1].end == total);
        assert!(shares.windows(2).all(|pair| pair[0].end == pair[1].start && pair[0].len() - pair[1].len() <= 1));
    }
}
