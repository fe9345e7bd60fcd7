//! The generated matrices, and the formats that a GPU would give them.

use shakedown_backend::Random;
use shakedown_backend::cpu::Cpu;
use shakedown_comm::{CommOptions, threads};
use shakedown_sparse::formats::{Block, Role, Tuning};
use shakedown_sparse::{Csr, Generator, Split};

fn parts(name: &str, ranks: usize) -> Vec<Csr<f64, usize>> {
    let generator = Generator::parse(name, |text| Ok(text.parse::<f64>().unwrap() as usize)).unwrap().unwrap();
    threads::run(ranks, CommOptions::default(), |comm| generator.generate(&comm, Random::new(3)).unwrap().rows)
}

fn rows(name: &str, ranks: usize) -> Vec<(Vec<usize>, Vec<f64>)> {
    let rows_of =
        |part: Csr<f64, usize>| (0..part.rows()).map(move |row| (part.row(row).0.to_vec(), part.row(row).1.to_vec()));
    parts(name, ranks).into_iter().flat_map(rows_of).collect()
}

#[test]
fn each_has_its_shape_on_any_number_of_ranks() {
    let cases = [
        ("band:2e+4:3000", 198_000..202_000),
        ("stencil7:5", 725..726),
        ("stencil27:5", 2197..2198),
        ("stencil7:5+blocks+permuted", 9 * 725..9 * 725 + 1),
        ("stencil27:20+stray", 196_900..197_200),
        ("rmat:10", 11_000..13_000),
        ("rmat:10+stray+blocks+permuted", 100_000..118_000),
    ];
    for (name, nonzeros) in cases {
        let alone = rows(name, 1);
        let count = alone.iter().map(|(columns, _)| columns.len()).sum::<usize>();
        assert!(alone == rows(name, 7) && nonzeros.contains(&count), "{name} has {count}");
        assert!(alone.iter().all(|(columns, _)| columns.is_sorted_by(|a, b| a < b)), "{name}");
    }
}

#[test]
fn permuting_moves_whole_rows() {
    let columns = |name| rows(name, 1).into_iter().map(|(columns, _)| columns).collect::<Vec<_>>();
    let (mut plain, mut permuted) = (columns("stencil7:9"), columns("stencil7:9+permuted"));
    assert!(plain.iter().zip(&permuted).filter(|(a, b)| a == b).count() < 9);
    plain.sort();
    permuted.sort();
    assert_eq!(plain, permuted);
}

#[test]
fn the_format_follows_from_the_structure() {
    let small_gpu = Tuning { interleave: true, processors: 4, sum_bytes: 190 << 10 };
    let cases = [
        ("stencil27:30", "diagonals"),
        ("stencil27:40+stray", "diagonals/panels"),
        ("stencil7:30+blocks", "slices"),
        ("band:100000:20000", "panels"),
        ("stencil27:70+permuted", "sorted-slices"),
        ("rmat:16", "panels"),
        ("band:100000:30", "rows"),
        ("rmat:8", "rows"),
    ];
    for (name, expected) in cases {
        let whole = parts(name, 1).remove(0);
        let matrix = Split::new(&whole, 0..whole.width, None).unwrap().local;
        assert_eq!(
            Block::new(&Cpu::new(1), &matrix, small_gpu, Role::Sets, None).unwrap().to_string(),
            expected,
            "{name}"
        );
    }
}
