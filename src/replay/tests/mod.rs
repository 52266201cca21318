//! Traces and configs, from the files to the figures.

mod accounting;
mod charts;
mod compressed;
mod options;
mod reading;

use std::path::Path;

use super::workload::Workload;
use super::{Options, Run, Setup, replay};
use crate::settings::Error;

/// Two one-core hosts, and the trace in the file `trace`.
const CONFIG: &str = "[all]\ntracefile = trace\nresources = 2\n";

/// Writes the files and a config that ends with `options`, and loads them. Errors lose the folder's name.
fn try_load(files: &[(&str, &str)], options: &str) -> Result<(Setup, Workload), String> {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("{CONFIG}{}", options.replace(", ", "\n"));
    for (name, text) in [("config", &*config)].iter().chain(files) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    load_config(&folder.path().join("config")).map_err(|error| error.to_string().replace(&prefix, ""))
}

fn load_config(path: &Path) -> Result<(Setup, Workload), Error> {
    let setup = Setup::new(String::new(), &Options::read(path)?)?;
    let workload = setup.workload.load()?;
    Ok((setup, workload))
}

fn load(trace: &str, options: &str) -> Workload {
    try_load(&[("trace", trace)], options).unwrap().1
}

fn run(trace: &str, options: &str) -> Run {
    let (setup, workload) =
        try_load(&[("trace", trace)], &format!("sanity-check = true, {options}")).unwrap();
    replay(&setup, workload, true, |_| {}).unwrap()
}

/// LWF's text form, from each lease's arrival, start, duration, real duration and VMs.
fn text_trace(leases: &[[i64; 5]]) -> String {
    let line = |lease: &[i64; 5]| lease.map(|field| field.to_string()).join(" ") + " 1 1024 0 a.img 100\n";
    leases.iter().map(line).collect()
}

/// An hour's lease of one VM, on one line, with these attributes and further elements.
fn request(attributes: &str, elements: &str) -> String {
    format!(
        "<lease-request arrival='00:01:00'><lease {attributes}><duration time='01:00:00'/><nodes>\
         <node-set numnodes='1'><res type='CPU' amount='100'/><res type='Memory' amount='512'/></node-set>\
         </nodes>{elements}</lease></lease-request>"
    )
}

/// The requests are on lines 2 and up.
fn xml_trace(requests: &[String]) -> String {
    format!("<lease-workload><lease-requests>\n{}\n</lease-requests></lease-workload>", requests.join("\n"))
}
