//! Works out which runs the flags ask for.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::Args;
use crate::cli::ExitReason;
use crate::cli::render::remark;
use crate::replay::{Options, Setup};

const MAX_RUNS: usize = 64;

/// Each config, with each combination of the compared values.
pub fn setups(args: &Args) -> Result<Vec<Setup>, ExitReason> {
    let mut variants = Vec::new();
    for path in &args.config {
        let label = (args.config.len() > 1).then(|| path.display().to_string());
        variants.push((Vec::from_iter(label), Options::read(path)?));
    }
    if variants.is_empty() {
        variants.push(Default::default());
    }
    let warnings: BTreeSet<_> = variants.iter().flat_map(|(_, options)| &options.warnings).collect();
    warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));

    for (_, options) in &mut variants {
        args.trace.iter().try_for_each(|path| options.set("TRACE", "tracefile", path))?;
        args.hosts.iter().try_for_each(|site| options.set("--hosts", "resources", site))?;
        args.set.iter().try_for_each(|(option, value)| options.set("--set", option, value))?;
    }
    for (option, values) in compared(args) {
        if variants.len() * values.len() > MAX_RUNS {
            return Err(ExitReason::BadInput(anyhow!("--compare: at most {MAX_RUNS} runs can be compared")));
        }
        for (labels, options) in std::mem::take(&mut variants) {
            for value in &values {
                let (mut labels, mut options) = (labels.clone(), options.clone());
                labels.push(format!("{option}={value}"));
                options.set("--compare", option, value)?;
                variants.push((labels, options));
            }
        }
    }
    variants.iter().map(|(labels, options)| Ok(Setup::new(labels.join(", "), options)?)).collect()
}

/// Each option once, with the values of all the flags that name it.
fn compared(args: &Args) -> Vec<(&str, Vec<&str>)> {
    let mut compared: Vec<(&str, Vec<&str>)> = Vec::new();
    for (option, values) in &args.compare {
        let values = values.split(',').map(str::trim);
        match compared.iter_mut().find(|(known, _)| known == option) {
            Some((_, earlier)) => earlier.extend(values),
            None => compared.push((option, values.collect())),
        }
    }
    compared
}
