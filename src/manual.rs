//! Keeps the generated pages of the manual current. Only tests use it.

use std::path::Path;
use std::{env, fs};

const UPDATE_VARIABLE: &str = "UPDATE_DOCS";

/// Fails unless `docs/{name}` has this title and body. With `UPDATE_DOCS` set, it writes them there.
pub fn assert_current(name: &str, title: &str, body: &str) {
    let command = format!("`{UPDATE_VARIABLE}=1 cargo test --lib reference_is_current`");
    let page =
        format!("# {title}\n\nThis page is generated from the source by {command}. Do not edit it.\n{body}");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name);
    if env::var_os(UPDATE_VARIABLE).is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == page, "docs/{name} is stale; run {command}");
}

/// A Markdown table, after a blank line. Without rows it is empty.
pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line =
        |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    let rows: String = rows.into_iter().map(line).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n{}|{}\n{rows}", line(head.map(String::from)), "---|".repeat(N))
}
