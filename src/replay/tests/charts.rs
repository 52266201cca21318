//! What the charts hold.

use roxmltree::Document;

use super::{request, run, text_trace, xml_trace};
use crate::replay::chart;

/// The x, y, width and height of each lease's bars.
fn bars(svg: &str) -> Vec<[f64; 4]> {
    let document = Document::parse(svg).unwrap();
    let groups = document.descendants().filter(|node| node.has_tag_name("g"));
    let rects = groups.flat_map(|group| group.children()).filter(|node| node.has_tag_name("rect"));
    rects
        .map(|rect| ["x", "y", "width", "height"].map(|name| rect.attribute(name).unwrap().parse().unwrap()))
        .collect()
}

#[test]
fn vms_that_share_a_host_get_a_lane_each_and_zooming_cuts_bars() {
    let runs =
        [run(&text_trace(&[[0, -1, 100, 100, 1], [50, -1, 50, 50, 1]]), "resources = 1 CPU:200,Memory:2048")];
    let [[x, y, width, height], second] = bars(&chart::svg(&runs, &(0..i64::MAX)).unwrap())[..] else {
        panic!()
    };
    assert_eq!(second, [x + width / 2.0, y + height, width / 2.0, height]);
    let zoomed = bars(&chart::svg(&runs, &(10..40)).unwrap());
    assert_eq!((zoomed.len(), zoomed[0][0], zoomed[0][2]), (1, x, width));
    assert!(bars(&chart::svg(&runs, &(500..600)).unwrap()).is_empty());
}

#[test]
fn a_long_run_has_no_more_bars_than_pixels() {
    let leases: Vec<_> = (0..2500).map(|time| [time, -1, 1, 1, 1]).collect();
    let runs = [run(&text_trace(&leases), "resources = 1")];
    assert_eq!(bars(&chart::svg(&runs, &(0..i64::MAX)).unwrap()).len(), 1080);
}

#[test]
fn users_text_stays_text() {
    let text = "&lt;script>&amp;";
    let lease = request(
        &format!("user='{text}'"),
        &format!("<software><disk-image id='{text}' size='1'/></software>"),
    );
    let mut runs = [run(&xml_trace(&[lease]), "")];
    (runs[0].name, runs[0].trace) = ("<script>\u{1}".into(), "</title><script>".into());
    assert!(!chart::html(&runs, &(0..i64::MAX)).unwrap().contains("<script"));
    let svg = chart::svg(&runs, &(0..i64::MAX)).unwrap();
    let document = Document::parse(&svg).unwrap();
    let title = document.descendants().find(|node| node.has_tag_name("title")).unwrap().text().unwrap();
    assert_eq!(title.matches("<script>&").count(), 2, "{title}");
}
