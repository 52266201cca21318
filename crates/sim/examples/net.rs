//! Prints the traces of some seeds. It is removed with the net.
fn main() {
    let bound = |at| std::env::args().nth(at).unwrap().parse::<u64>().unwrap();
    for seed in bound(1)..bound(2) {
        println!(
            "seed {seed}
{}",
            zonecast_sim::cluster::run(seed).trace
        );
    }
}
