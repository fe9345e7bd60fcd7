//! Every route's protocol, between threads on the CPU backend, whose buffers panic on any unordered access.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use shakedown_backend::cpu::{Cpu, CpuStream};
use shakedown_backend::gpu::MemoryHandle;
use shakedown_backend::{Backend, Error, Patience, Priority, Random};

use super::direct::Direct;
use super::ipc::Ipc;
use super::peer_memory::{Fuse, Handoff, PeerMemory};
use super::staged::Staged;
use super::*;
use crate::{CommOptions, threads};

static EXPORTED: Mutex<Vec<Buffer<u8>>> = Mutex::new(Vec::new());
thread_local!(static IMPORTS_FAIL: Cell<bool> = const { Cell::new(false) });

/// Threads share memory anyway: a handle is a position in a list.
impl PeerMemory for Cpu {
    fn export(&self, allocation: &Buffer<u8>) -> Result<MemoryHandle> {
        let mut exported = EXPORTED.lock();
        exported.push(allocation.clone());
        Ok(bytemuck::cast([exported.len() - 1; 8]))
    }

    unsafe fn import(&self, handle: &MemoryHandle, _: usize) -> Result<Buffer<u8>> {
        if IMPORTS_FAIL.get() {
            return Err(Error::runtime("the device is hidden"));
        }
        Ok(EXPORTED.lock()[bytemuck::cast::<_, [usize; 8]>(*handle)[0]].clone())
    }

    fn hand_off(stream: &CpuStream, steps: Vec<Handoff>, fuse: &Fuse) -> Result<()> {
        fn atomic(counter: &Buffer<u64>) -> &AtomicU64 {
            // SAFETY: the counter is alive and aligned, and only ever accessed atomically.
            unsafe { AtomicU64::from_ptr(counter.as_ptr()) }
        }
        let patience = Patience { eager: Duration::ZERO, ..Patience::new(fuse.limit) };
        stream.launch(move || {
            for handoff in steps {
                if let Some((counter, value)) = handoff.wait {
                    patience.wait(|| Ok(atomic(&counter).load(SeqCst) >= value), String::new).unwrap();
                }
                handoff.copy.iter().for_each(|(from, to)| from.copy_now(to).unwrap());
                handoff.signal.iter().for_each(|(counter, value)| atomic(counter).store(*value, SeqCst));
            }
        })
    }
}

fn on_every_route(ranks: usize, test: impl Fn(&Router<CpuStream>, &Cpu) + Sync) {
    let options = CommOptions { patience: Patience::new(Duration::from_secs(30)), split_bytes: 1000 };
    threads::run(ranks, options, |comm| {
        let (cpu, all) = (Cpu::new(1), (0..ranks).collect_vec());
        let ipc = |use_counters| {
            Router::with_one_route(&comm, Route::Ipc, Ipc::connect(&comm, &cpu, &all, use_counters).unwrap().0)
        };
        let peers = all.iter().copied().filter(|&peer| peer != comm.rank()).collect_vec();
        let staged = |peers, chunk| {
            Router::with_one_route(&comm, Route::Staged, Staged::connect(&comm, &cpu, peers, chunk).unwrap())
        };
        for router in [
            Router::with_one_route(&comm, Route::Host, Direct),
            staged(&[], 1500),
            staged(&peers, 8200),
            ipc(false),
            ipc(true),
        ] {
            test(&router, &cpu);
            router.release().unwrap();
        }
    });
}

/// Queues a slow write, as of a packing kernel.
fn fill_late(stream: &CpuStream, buffer: &Buffer<u8>, byte: u8, microseconds: u64) {
    let buffer = buffer.clone();
    let kernel = move || {
        let mut bytes = buffer.write();
        std::thread::sleep(Duration::from_micros(microseconds));
        bytes.fill(byte);
    };
    stream.launch(kernel).unwrap();
}

#[test]
fn a_ring_is_ordered_with_the_kernels_before_and_after_it() {
    const ROUNDS: usize = 40;
    const LONGEST: usize = 60_000;
    on_every_route(3, |router, cpu| {
        let (rank, stream) = (router.comm().rank(), cpu.stream(Priority::Normal).unwrap());
        let (outgoing, incoming, log) =
            (cpu.alloc(LONGEST).unwrap(), cpu.alloc(LONGEST).unwrap(), cpu.alloc::<u8>(LONGEST * ROUNDS).unwrap());
        let (shared, own) = (Random::new(1), Random::new(2).fork(rank as u64));
        let length = |round: usize| shared.below(round as u64, LONGEST as u64) as usize;
        for round in 0..ROUNDS {
            let (outgoing, incoming) = (outgoing.slice(..length(round)), incoming.slice(..length(round)));
            fill_late(&stream, &outgoing, (3 * round + rank) as u8, own.below(2 * round as u64, 300));
            // Each end decides for itself whether the host or the stream orders it.
            let order = (own.below(2 * round as u64 + 1, 4) > 0).then_some(&stream);
            if order.is_none() {
                stream.sync().unwrap();
            }
            let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
            if own.bits(round as u64).is_multiple_of(2) {
                router.exchange(&[(next, outgoing)], &[(previous, incoming.clone())], order).unwrap();
            } else {
                let sent = router.send(&outgoing, next, order).unwrap();
                router.finish([router.receive(&incoming, previous, order).unwrap(), sent]).unwrap();
            }
            stream.copy(&incoming, &log.slice(LONGEST * round..).slice(..length(round))).unwrap();
        }
        for (round, bytes) in stream.download(&log).unwrap().chunks(LONGEST).enumerate() {
            assert!(
                bytes[..length(round)].iter().all(|&byte| usize::from(byte) == 3 * round + (rank + 2) % 3),
                "round {round}"
            );
        }
    });
}

#[test]
fn transfers_match_in_the_order_posted_even_if_a_later_one_is_ready_first() {
    on_every_route(2, |router, cpu| {
        let streams = [0, 1].map(|_| cpu.stream(Priority::Normal).unwrap());
        let buffers = [0, 1].map(|_| cpu.alloc::<u8>(10).unwrap());
        if router.comm().rank() == 0 {
            fill_late(&streams[0], &buffers[0], 1, 20_000);
            fill_late(&streams[1], &buffers[1], 2, 0);
            router.finish([0, 1].map(|i| router.send(&buffers[i], 1, Some(&streams[i])).unwrap())).unwrap();
        } else {
            router.finish([0, 1].map(|i| router.receive(&buffers[i], 0, None).unwrap())).unwrap();
            assert_eq!(buffers.map(|buffer| buffer.read()[9]), [1, 2]);
        }
    });
}

#[test]
fn sends_that_wait_for_their_receiver_hold_up_no_others() {
    const COUNT: usize = 40;
    on_every_route(3, |router, cpu| {
        let (comm, buffer) = (router.comm(), cpu.upload(vec![router.comm().rank() as u8 + 1; 40_000]).unwrap());
        let receive = |from| router.finish([router.receive(&buffer, from, None).unwrap()]).unwrap();
        match comm.rank() {
            0 => router
                .finish(
                    [1; COUNT].into_iter().chain([2]).map(|to| router.send(&buffer, to, None).unwrap()).collect_vec(),
                )
                .unwrap(),
            1 => [2].into_iter().chain([0; COUNT]).for_each(receive),
            _ => {
                receive(0);
                router.finish([router.send(&buffer, 1, None).unwrap()]).unwrap();
            }
        }
        assert_eq!(*buffer.read(), [1; 40_000]);
    });
}

#[test]
fn more_transfers_than_tags_can_be_in_flight() {
    let count = tags::TRANSFERS.len() / carrier::TAGS + 50;
    threads::run(2, CommOptions::default(), |comm| {
        let router = Router::<CpuStream>::with_one_route(&comm, Route::Host, Direct);
        let numbers = Buffer::from((0..count).map(|i| if comm.is_lead() { i } else { 0 }).collect_vec());
        let start = |i| {
            if comm.is_lead() {
                router.send(&numbers.slice(i..=i), 1, None)
            } else {
                router.receive(&numbers.slice(i..=i), 0, None)
            }
        };
        router.finish((0..count).map(|i| start(i).unwrap()).collect_vec()).unwrap();
        assert!(numbers.read().iter().copied().eq(0..count));
    });
}

#[test]
fn a_broadcast_reaches_its_group_from_any_root() {
    on_every_route(6, |router, cpu| {
        let (group, stream) = ([4, 0, 5, 2, 1], cpu.stream(Priority::Normal).unwrap());
        let buffer = cpu.alloc::<u8>(4000).unwrap();
        for root in (0..group.len()).filter(|_| group.contains(&router.comm().rank())) {
            fill_late(&stream, &buffer, router.comm().rank() as u8, 200);
            router.broadcast(&buffer, &group, root, &stream).unwrap();
            assert_eq!(stream.download(&buffer).unwrap(), [group[root] as u8; 4000]);
        }
    });
}

#[test]
fn where_one_side_cannot_open_a_handle_both_know_why() {
    let verdicts = threads::run(3, CommOptions::default(), |comm| {
        IMPORTS_FAIL.set(comm.rank() == 2);
        Ipc::connect(&comm, &Cpu::new(1), &[0, 1, 2], true).unwrap().1
    });
    let hidden = Err(Error::runtime("the device is hidden"));
    assert_eq!(verdicts[0], [(1, Ok(())), (2, hidden.clone())].into());
    assert_eq!(verdicts[2], [(0, hidden.clone()), (1, hidden)].into());
}

#[test]
fn a_stuck_transfer_says_what_it_waited_for() {
    let options = CommOptions { patience: Patience::new(Duration::from_millis(50)), ..CommOptions::default() };
    let both_gave_up = std::sync::Barrier::new(2);
    threads::run(2, options, |comm| {
        let (router, peer) = (Router::<CpuStream>::with_one_route(&comm, Route::Host, Direct), 1 - comm.rank());
        let error = router.finish([router.receive(&Buffer::from(vec![0u64]), peer, None).unwrap()]).unwrap_err();
        both_gave_up.wait();
        assert_eq!(
            error.message,
            format!("gave up after 0.05 s (--timeout) waiting for rank {peer} to send 8 bytes by the host route")
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_on_one_gpu_gives_up_on_a_signal_that_never_comes() {
    let gpu = shakedown_testing::gpu!(Patience::default());
    let (stream, counter) = (gpu.stream(Priority::Normal).unwrap(), gpu.upload(vec![1]).unwrap());
    let fuse = Fuse { limit: Duration::from_millis(20), blown: gpu.alloc_pinned(1).unwrap() };
    fuse.blown.write()[0] = 0;
    let blows_at = |value| {
        shakedown_backend::gpu::Gpu::hand_off(&stream, vec![Handoff::wait((counter.clone(), value))], &fuse).unwrap();
        stream.sync().unwrap();
        fuse.blown.read()[0] != 0
    };
    assert_eq!([blows_at(1), blows_at(2)], [false, true]);
}
