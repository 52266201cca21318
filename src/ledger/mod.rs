//! The ledger.
mod rules;
pub use rules::Rules;
