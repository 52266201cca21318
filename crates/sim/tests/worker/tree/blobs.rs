use super::*;

const TREE: [Plot; 3] = [("root", "", &[4096]), ("mid", "root", &[]), ("leaf", "mid", &[8192, 2048])];

fn select(tree: &mut Tree, count: usize) -> Vec<Value> {
    let spec = json!({"instance_type": {"memory_mb": 2048}, "num_instances": count});
    let plan = tree.call("root", &call("select", json!({"request_spec": spec})));
    serde_json::from_value(plan.unwrap()).unwrap()
}

fn build(instance: &str, blob: &Value) -> Value {
    in_spec(run_instance(&[instance], 2048), "blob", blob.clone())
}

fn assert_invalid(tree: &mut Tree, zone: &str, request: &Value, cause: &str) {
    let exception = tree.call(zone, request).unwrap_err();
    assert_eq!(exception["class"], "InvalidBlob");
    assert_says(&exception["message"], cause);
    assert_eq!((tree.rejections(zone).len(), tree.builds().len()), (1, 0));
}

#[test]
fn select_merges_the_plan_best_first_and_consumes_nothing() {
    let mut tree = Tree::new(&TREE).weighing_memory_alone();
    let plan = select(&mut tree, 3);
    let sources: Vec<_> =
        plan.iter().map(|item| item.get("hostname").unwrap_or(&item["child_zone"]).clone()).collect();
    assert_eq!(sources, ["mid", "mid", "root1", "mid", "root1"]);
    assert!(plan.iter().map(|item| item["weight"].as_f64().unwrap()).is_sorted_by(|a, b| a >= b));
    assert!(!json!(plan).to_string().contains("leaf"), "a child's offers are opaque");
    assert_eq!((select(&mut tree, 3).len(), tree.claims()), (5, 0));
}

#[test]
fn a_blob_builds_on_its_host_through_three_levels_and_only_once() {
    let mut tree = Tree::new(&TREE);
    let worst = select(&mut tree, 5).into_iter().rfind(|item| item["child_zone"] == "mid").unwrap();
    let best = select(&mut tree, 1).remove(0);
    tree.add_host("leaf", 65536);
    assert_eq!(hosts(&tree.ask(&build("a", &best["blob"]))), ["leaf1"]);
    assert_eq!(tree.casts()["leaf1"][0]["args"]["request_spec"]["blob"], json!(null));
    assert_invalid(&mut tree, "root", &build("b", &best["blob"]), "built already");
    assert_invalid(&mut tree, "mid", &build("b", &best["child_blob"]), "built already");

    // Nor can the inner blob be built first, and then the outer.
    tree.call("mid", &build("c", &worst["child_blob"])).unwrap();
    assert_eq!(
        (&tree.ask(&build("d", &worst["blob"]))["error"], tree.builds().len()),
        (&json!("InvalidBlob"), 1)
    );
}

#[test]
fn a_blob_whose_room_is_gone_is_planned_again() {
    let mut tree = Tree::new(&TREE);
    let best = select(&mut tree, 1).remove(0);
    tree.serve("leaf", &run_instance(&["1", "2", "3", "4", "5"], 2048));
    assert_eq!(hosts(&tree.ask(&build("a", &best["blob"]))), ["root1"]);
}

#[test]
fn a_blob_that_is_forged_foreign_misapplied_or_expired_says_so() {
    let mut tree = Tree::new(&TREE);
    tree.configure("root", |config| config.blob_lifetime = 5);
    let item = select(&mut tree, 1).remove(0);
    let text = item["blob"].as_str().unwrap();
    let flipped = format!("{}{}{}", &text[..40], if &text[40..41] == "A" { "B" } else { "A" }, &text[41..]);
    for blob in
        [json!(flipped), json!("AAAA"), json!(""), json!({"host": "root1"}), item["child_blob"].clone()]
    {
        assert_invalid(&mut tree, "root", &build("a", &blob), "no key of this zone opens it");
    }
    let shared = tree.zone("root").config.keys.clone();
    tree.configure("mid", |config| config.keys = shared);
    assert_invalid(&mut tree, "mid", &build("a", &item["blob"]), "sealed by another zone");
    let larger = in_spec(run_instance(&["a"], 4096), "blob", item["blob"].clone());
    for other in [larger, with(build("a", &item["blob"]), "_context_project_id", json!("other"))] {
        assert_invalid(&mut tree, "root", &other, "another request");
    }
    tree.wait(7);
    assert_invalid(&mut tree, "root", &build("a", &item["blob"]), "expired");
}

#[test]
fn a_blob_opens_while_its_key_is_anywhere_in_the_list() {
    let mut tree = Tree::new(&TREE);
    let (old, older) = (select(&mut tree, 1).remove(0), select(&mut tree, 1).remove(0));
    tree.configure("root", |config| config.keys.insert(0, Key([99; 32])));
    let new = select(&mut tree, 1).remove(0);
    assert_eq!(hosts(&tree.ask(&build("a", &old["blob"]))).len(), 1);
    tree.configure("root", |config| config.keys.truncate(1));
    assert_eq!((hosts(&tree.ask(&build("b", &new["blob"]))).len(), tree.builds().len()), (1, 2));
    assert_invalid(&mut tree, "root", &build("c", &older["blob"]), "no key");
}
