//! Why a request went where it did, or nowhere. It names hosts, so it is for operators only.

use serde::{Deserialize, Serialize};

use super::Victim;
use crate::model::{ErrorClass, Name, Resources};

/// A request's outcome, and the working for one of its instances.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// How many instances were asked for.
    pub count: usize,
    pub size: Resources,
    /// The host of each instance that would be placed.
    pub hosts: Vec<String>,
    /// The spot instances that would be evicted. The search then shows the hosts without them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Victim>,
    /// Present for a refusal.
    pub error: Option<ErrorClass>,
    /// What the caller would be told, if any instance is left out.
    pub reason: Option<String>,
    /// Absent if the request was refused outright, or all its instances have hosts already.
    pub search: Option<Search>,
    /// A sentence for each of the request's rules that has no effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
    /// The name that was asked about, if no host has it.
    pub unknown_host: Option<UnknownHost>,
}

/// The search for one instance's host: the instance that failed, or else the first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The instance's place in the request, from 1.
    pub instance: usize,
    /// How many hosts there were to begin with.
    pub considered: usize,
    /// The rules that removed any, in the order in which they ran.
    pub funnel: Vec<Step>,
    /// The chosen host, and then the best of the others.
    pub best: Vec<Ranked>,
    /// If no host is left, those that came nearest.
    pub nearest: Vec<Miss>,
    /// The host that was asked about: an answer for each of its nodes.
    pub why_not: Vec<WhyNot>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub rule: Name,
    pub removed: usize,
    pub left: usize,
    pub cause: String,
}

/// A host that passed every rule.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    pub host: String,
    /// From 1. Hosts that tie have the same.
    pub rank: usize,
    pub chosen: bool,
    pub weight: f64,
    /// One for each weigher in force. They add up to the weight.
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub weigher: Name,
    pub raw: f64,
    pub share: f64,
}

/// A host that did not pass, with every rule that it fails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Miss {
    pub host: String,
    pub fails: Vec<Objection>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    pub rule: Name,
    pub problem: String,
    /// For a shortage, what would end it: "2048 MB more RAM".
    pub needs: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhyNot {
    Refused(Miss),
    Fits {
        #[serde(flatten)]
        ranked: Ranked,
        /// The weighers on which it loses to the chosen host, the largest loss first.
        loses_on: Vec<Loss>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub weigher: Name,
    /// How much less its share is.
    pub by: f64,
    pub raw: f64,
    pub winners_raw: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnknownHost {
    pub name: String,
    /// Absent if the topic has no hosts.
    pub nearest: Option<Name>,
}
