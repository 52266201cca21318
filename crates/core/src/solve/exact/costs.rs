//! Makes the cost linear. It is a product, of how many guests a host has and of their steps, so
//! each host picks its number of guests, and pays the steps at the rate for that number.

use super::Unsolved;
use super::formulation::Formulation;
use super::program::{LinearSum, Program, sum};
use crate::solve::bounds::smallest_first;
use crate::solve::model::Model;

/// Keeps a known answer inside the program despite rounding, as a share of the largest coefficient.
const LEEWAY: f64 = 1e-6;

/// Asks for the least cost, which is `known` or less.
pub fn seek_cheapest(
    formulation: &mut Formulation,
    known: f64,
    most_variables: usize,
) -> Result<(), Unsolved> {
    let Formulation { model, program, seats, seats_on, .. } = formulation;
    for (&host, here) in seats_on.iter() {
        let mut steps = Vec::new();
        for &seat in here {
            let offer = model.offer(seats[seat].kind, host).expect("every seat stands for an offer");
            program.objective.push((seat, offer.cost));
            steps.push((seat, offer.step));
        }
        let guests = most_guests(model, host, here.iter().map(|&seat| seats[seat].class));
        let is_flat = guests < 2 || steps.iter().all(|step| step.1 == 0.0);
        let added = if is_flat { 0 } else { guests.saturating_mul(here.len() + 1) };
        if program.variables.len().saturating_add(added) > most_variables {
            return Err(Unsolved::TooLarge);
        }
        if !is_flat {
            charge_steps(program, steps, guests);
        }
    }
    // The back end's tolerances are made for numbers near one.
    let scale = program.objective.iter().map(|term| term.1.abs()).fold(f64::MIN_POSITIVE, f64::max);
    if !scale.is_finite() || !known.is_finite() {
        return Err(Unsolved::Inaccurate);
    }
    program.objective.iter_mut().for_each(|term| term.1 /= scale);
    program.at_most(program.objective.clone(), known / scale + LEEWAY);
    Ok(())
}

/// How many instances of the classes fit on the host, if the smallest in each dimension come first.
fn most_guests(model: &Model, host: usize, classes: impl Iterator<Item = usize>) -> usize {
    let cap = |kind| model.offer(kind, host).map_or(0, |offer| u64::from(offer.cap));
    let classes = classes.map(|class| &model.classes[class]);
    let guests: Vec<_> = classes.map(|class| (class.kind, class.most.min(cap(class.kind)))).collect();
    let by_dimension = model.rooms[host].iter().enumerate().map(|(dimension, &room)| {
        let sized = guests.iter().map(|&(kind, most)| (model.sizes[kind][dimension], most));
        smallest_first(sized.collect(), room.into())
    });
    by_dimension.fold(guests.iter().map(|guests| guests.1).sum(), u64::min) as usize
}

/// `steps` has the seats of one host, each with its step.
fn charge_steps(program: &mut Program, mut steps: LinearSum, most_guests: usize) {
    steps.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut groups: Vec<(f64, LinearSum)> = (steps.chunk_by(|a, b| a.1 == b.1))
        .map(|equal| (equal[0].1, sum(equal.iter().map(|step| step.0))))
        .collect();
    let mut choices = LinearSum::new();
    for guests in (1..=most_guests).map(|guests| guests as f64) {
        let chosen = program.integer(1.0);
        let mut total = vec![(chosen, -guests)];
        for (step, balance) in &mut groups {
            // The group's instances if the host has this many guests, and else zero.
            let share = program.real(guests.min(program.reach(balance)));
            program.objective.push((share, *step * (guests - 1.0) / 2.0));
            balance.push((share, -1.0));
            total.push((share, 1.0));
        }
        program.exactly(total, 0.0);
        choices.push((chosen, 1.0));
    }
    program.at_most(choices, 1.0);
    groups.into_iter().for_each(|(_, balance)| program.exactly(balance, 0.0));
}
