use super::*;

#[test]
fn a_late_release_frees_no_later_build_in_another_zone() {
    for first in ["root", "east"] {
        let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[]), ("west", "root", &[])]);
        let host = format!("{first}1");
        tree.add_host(first, 1024);
        tree.wait(1);
        assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), [&host]);
        for listed in ["a", "stranger"] {
            tree.report(
                first,
                &host,
                json!({"memory_mb": 1024, "memory_mb_used": 1024, "instances": [listed]}),
            );
        }
        tree.add_host("west", 1024);
        tree.wait(1);
        assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), ["west1"]);

        assert_eq!(tree.ask(&release("a"))["error"], "InstanceInvalidState");
        assert!(tree.ledger("west").guest_on("a", "west1").is_some());
    }
}
