//! Choosing hosts now.
