//! The real binary on a real RabbitMQ, seen only from outside. `tests/run` provides the broker.
//!
//! All subjects share one test binary, so that it is linked once.

mod harness;

mod bad_input;
mod claims;
mod commands;
mod connection;
mod crashes;
mod deletions;
mod demo;
mod doctor;
mod drivers;
mod events;
mod explain;
mod fleet;
mod generations;
mod hardware;
mod host_down;
mod instances;
mod journal;
mod kept_specs;
mod known_failures;
mod leases;
mod lifecycle;
mod limits;
mod links;
mod listing;
mod liveness;
mod moves;
mod nacks;
mod node;
mod oslo;
mod permissions;
mod placement;
mod poison;
mod races;
mod rebalance;
mod redelivery;
mod rejected;
mod reload;
mod retention;
mod rule_races;
mod samples;
mod scripts;
mod secrets;
mod shared_folder;
mod solver;
mod state;
mod tls;
mod topology;
mod unusual_frames;
mod waiting;
mod zone_commands;
mod zones;
