//! Each form of trace, and what is done to a trace as it is loaded.

use super::{load, request, text_trace, try_load, xml_trace};
use crate::model::lease::{Kind, MEMORY, Start};
use crate::replay::read::Job;

const EXAMPLE: &str = include_str!("../../../examples/leases.lwf");
const SWF: &str = "\
; MaxProcs: 64
1 100 5  50  8 0.5 -1 16  600 2048 1 7 3 -1 1 -1 -1 -1
2 110 5   0  8  -1 -1 -1  600 1025 1 7 3 -1 2 -1 -1 -1
3 120 5 900  8  -1 -1  4  600 2048 1 7 3 -1 1 -1 -1 -1
4 130 5  -1 -1  -1 -1  4  600 2048 5 7 3 -1 1 -1 -1 -1
5 140 5  70  1  -1 -1  1   -1 2048 1 7 3 -1 1 -1 -1 -1
6 150 5  70 -1  -1 -1 -1  600 2048 0 7 3 -1 1 -1 -1 -1
1 100 5  20  8 0.5 -1 16  600 2048 2 7 3 -1 1 -1 -1 -1
";

fn each<T>(jobs: &[Job], field: impl Fn(&Job) -> T) -> Vec<T> {
    jobs.iter().map(field).collect()
}

#[test]
fn an_swf_job_falls_back_on_what_is_known_or_is_skipped() {
    let workload = load(SWF, "");
    let row = |job: &Job| {
        (
            job.id,
            job.terms.vm_count(),
            job.terms.duration_s,
            job.real_duration_s,
            job.terms.vms[0].amount(MEMORY),
        )
    };
    let expected = [(1, 16, 600, 50, 2), (2, 8, 600, 1, 2), (3, 4, 600, 600, 2), (5, 1, 70, 70, 2)];
    assert_eq!((each(&workload.jobs, row), workload.skipped), (expected.into(), 2));
    let first = &workload.jobs[0].terms;
    assert_eq!((first.user.as_deref(), &*first.attributes["swf_cpu_time"]), (Some("7"), "0.5"));
}

#[test]
fn an_swf_log_can_be_cut_by_queue_and_time_and_scaled_down() {
    let jobs = load(SWF, "swf-queues = 1, swf-window = 105..141, swf-processors-per-vm = 3").jobs;
    assert_eq!(each(&jobs, |job| (job.id, job.arrival, job.terms.vm_count())), [(3, 15, 2), (5, 35, 1)]);
}

#[test]
fn the_example_has_a_lease_of_each_type_on_hosts_of_two_cores() {
    let workload = load(EXAMPLE, "resources = in-tracefile");
    assert_eq!((workload.site[0].count, &workload.site[0].demand["CPU"]), (4, &vec![100, 100]));
    let kinds = [0, 4, 6, 9].map(|index| workload.jobs[index].terms.kind());
    assert_eq!(kinds, [Kind::BestEffort, Kind::Reservation, Kind::Immediate, Kind::Deadline]);
}

#[test]
fn a_file_as_an_editor_saves_it_reads_like_a_clean_one() {
    for clean in [SWF, EXAMPLE, &text_trace(&[[0, -1, 60, 30, 1], [5, 100, 60, 60, 2]])] {
        let saved = format!("\u{feff}\r\n{}", clean.replace('\n', " \r\n\r\n").replace("  ", "\t"));
        assert_eq!(load(&saved, "").jobs, load(clean, "").jobs);
        assert_eq!(load(&clean.replace('\n', "\r"), "").jobs, load(clean, "").jobs);
    }
    let shouted = EXAMPLE.replace("true", "TRUE").replace("Memory", "memory").replace("numnodes", "numNodes");
    assert_eq!(load(&shouted, "").jobs, load(EXAMPLE, "").jobs);
}

#[test]
fn arrivals_are_sorted_and_equal_ones_keep_file_order_with_injected_leases_last() {
    let trace = text_trace(&[[9, -1, 1, 1, 1], [5, -1, 1, 1, 1], [5, -1, 1, 1, 1]]);
    let files = [("trace", &*trace), ("more", &text_trace(&[[5, 50, 1, 1, 1], [0, 50, 1, 1, 1]]))];
    let jobs = try_load(&files, "injectionfile = more").unwrap().1.jobs;
    assert_eq!(each(&jobs, |job| job.id), [1_000_002, 2, 3, 1_000_001, 1]);
}

#[test]
fn an_injected_lease_never_takes_an_id_of_the_trace() {
    let files =
        [("trace", &*xml_trace(&[request("id='1000001'", "")])), ("more", &xml_trace(&[request("", "")]))];
    let jobs = try_load(&files, "injectionfile = more").unwrap().1.jobs;
    assert_eq!(each(&jobs, |job| job.id), [1_000_001, 2_000_001]);
}

#[test]
fn overheads_lengthen_both_the_request_and_the_real_duration() {
    let trace = text_trace(&[[0, -1, 100, 55, 1], [0, 50, 100, 900, 1]]);
    let cases = [
        ("none", [(100, 55), (100, 100)]),
        ("besteffort", [(130, 81), (100, 100)]),
        ("all", [(130, 81), (130, 130)]),
    ];
    for (leases, expected) in cases {
        let options =
            format!("add-overhead = {leases}, runtime-slowdown-overhead = 10, bootshutdown-overhead = 20");
        let jobs = load(&trace, &options).jobs;
        assert_eq!(each(&jobs, |job| (job.terms.duration_s, job.real_duration_s)), expected, "{leases}");
    }
}

#[test]
fn override_memory_reaches_every_vm_of_every_lease() {
    let two_sizes = request("", "").replace("</nodes>", "<node-set numnodes='2'/></nodes>");
    let files = [("trace", &*xml_trace(&[two_sizes])), ("more", &text_trace(&[[0, 50, 1, 1, 1]]))];
    let jobs = try_load(&files, "injectionfile = more, override-memory = 64").unwrap().1.jobs;
    let sizes: Vec<_> = jobs.iter().flat_map(|job| job.terms.each_vm()).map(|vm| vm.amount(MEMORY)).collect();
    assert_eq!(sizes, [64; 4]);
}

#[test]
fn an_image_has_one_size() {
    let jobs = load("0 -1 1 1 1 1 1 0 a 100\n0 -1 1 1 1 1 1 0 a 200\n0 -1 1 1 1 1 1 0 a 100", "").jobs;
    let ids = each(&jobs, |job| job.terms.image.clone().unwrap().id);
    assert!(ids[0] == ids[2] && ids[0] != ids[1], "{ids:?}");
}

#[test]
fn a_site_has_plenty_of_disk_unless_it_says_otherwise() {
    let trace = xml_trace(&[request("", "").replace("Memory", "Disk")]);
    assert_eq!(load(&trace, "").site[0].amount("Disk"), 1_000_000);
    assert_eq!(load(&trace, "resources = 1 CPU:1,Memory:1,Disk:5").site[0].amount("Disk"), 5);
}

#[test]
fn annotations_match_by_id_or_position_and_come_before_overheads() {
    let trace = xml_trace(&[request("id='8'", ""), request("id='1'", "")]);
    let change = "<start><exact time='+00:00:30'/></start><deadline time='05:00:00'/>\
                  <software><disk-image id='b' size='5'/></software><extra><attr name='k' value='v'/></extra>";
    for (id, index) in [("id='1'", 1), ("", 0)] {
        let notes = format!(
            "<lease-annotations><lease-annotation {id}>{change}</lease-annotation></lease-annotations>"
        );
        let options = "annotationfile = notes, add-overhead = besteffort, bootshutdown-overhead = 1";
        let jobs = try_load(&[("trace", &trace), ("notes", &notes)], options).unwrap().1.jobs;
        let (changed, other) = (&jobs[index].terms, &jobs[1 - index].terms);
        assert_eq!(
            (changed.start, changed.deadline, changed.duration_s),
            (Start::At(90), Some(18_000), 3600)
        );
        assert_eq!((changed.image.as_ref().unwrap().size_mb, &*changed.attributes["k"]), (5, "v"));
        assert_eq!((other.start, other.duration_s), (Start::Whenever, 3601));
    }
}

#[test]
fn a_bad_line_is_named_with_its_file_and_cause() {
    let second = |attributes, elements| xml_trace(&[request("", ""), request(attributes, elements)]);
    let cases = [
        (SWF.replace("900", "9x0"), "trace:4: field 4 (run time): expected a number"),
        (SWF.replace("1025", "-1"), "trace:3: field 10 (requested memory): it is unknown; give"),
        (SWF.replace("3 120", "1 120"), "trace:4: the id 1 is used twice"),
        (SWF.replace("5 140", "140"), "trace:6: expected 18 fields with spaces between them, found 17"),
        ("# title\n0 -1 1 1 1.5 1 1 0 a 1".into(), "trace:2: field 5 (VMs): expected a whole number"),
        ("1e99 -1 1 1 1 1 1 0 a 1".into(), "trace:1: field 1 (arrival): expected a number from 0 to"),
        (second("id='1'", ""), "trace:3: <lease>: the id 1 is used twice"),
        (format!("\n\n{}", second("", "<dedline/>")), "trace:5: <dedline>: expected <nodes>"),
        (second("", "<deadline time='5 pm'/>"), "trace:3: <deadline>: time: expected [DD:]HH:MM:SS"),
        (second("", "<start time='01:00:00'/>"), "trace:3: <start>: it must be empty, or"),
        (second("", "<start>"), "trace:3: not valid XML"),
        (second("", &"<a b='/>'>".repeat(100_000)), "trace:3: elements may nest 64 deep"),
        ("<!DOCTYPE a [<!ENTITY b 'c'>]><a/>".into(), "trace:1: not valid XML"),
        ("; nothing\n".into(), "trace: there is no lease to replay"),
    ];
    for (trace, expected) in cases {
        let error = try_load(&[("trace", &trace)], "").err().unwrap_or_default();
        assert!(error.starts_with(expected), "{error}\nis not\n{expected}");
    }
}

#[test]
fn no_damage_to_a_trace_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    let scraps = ["", "-1", "0", "999999999", "<", "\"", "é", ":", "\n", ".", "<!--"];
    let mut refused = 0;
    for round in 0..300 {
        let mut trace = [SWF, EXAMPLE][round % 2].to_owned();
        let at = rng.usize(..trace.len() - 3);
        trace.replace_range(at..at + rng.usize(..3), scraps[rng.usize(..scraps.len())]);
        refused += usize::from(try_load(&[("trace", &trace)], "").is_err());
    }
    assert!((1..300).contains(&refused), "{refused}");
}
