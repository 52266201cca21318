//! A zone's dealings with its children, apart from the journal: who is up, what each offers, and
//! which offers to take.

mod config;

pub use config::{Child, Config, Key};
