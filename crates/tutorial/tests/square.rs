use shakedown_testing::{Program, Ranks};

#[test]
fn it_passes_on_several_ranks() {
    for ranks in Ranks::every_way(3, cfg!(feature = "mpi")) {
        assert_eq!(Program(env!("CARGO_BIN_EXE_square")).passes(ranks, "--elements 1000")[0]["elements"], 1000);
    }
}
