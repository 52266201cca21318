//! Tests that need neither libvirt nor QEMU. Those in the other files start both.

#[path = "../../../../../tests/cloud/harness/libvirt.rs"]
mod daemon;
mod evacuees;
mod hardware;
mod live;
mod migration;

use std::fs;

use tempfile::TempDir;

use super::image::Image;
use super::*;
use crate::node::drivers::{Migration, Power};

fn qcow2_header(backing_name_at: u8, features: u8) -> Vec<u8> {
    let mut header = [b"QFI\xfb\0\0\0\x03".as_slice(), &[0; 96]].concat();
    (header[15], header[28], header[79]) = (backing_name_at, 0x80, features);
    header
}

#[tokio::test]
async fn an_image_must_lie_in_its_folder_and_name_no_other_file() {
    let root = TempDir::new().unwrap();
    let images = root.path().join("images");
    fs::create_dir_all(images.join("folder")).unwrap();
    fs::write(root.path().join("outside"), "x").unwrap();
    fs::write(images.join("default.raw"), [0; 512]).unwrap();
    fs::write(images.join("plain.img"), qcow2_header(0, 0)).unwrap();
    fs::write(images.join("backed"), qcow2_header(104, 0)).unwrap();
    fs::write(images.join("split"), qcow2_header(0, 4)).unwrap();

    assert_eq!(Image::find(&images, None).await.unwrap().size_within(0), Ok(512));
    let plain = Image::find(&images, Some("plain")).await.unwrap();
    assert_eq!(plain.size_within(2), Ok(2 << 30));
    assert!(plain.size_within(1).unwrap_err().to_string().contains("needs a disk of 2 GB"));

    let absolute = root.path().join("outside");
    let refused = [
        ("../outside", "must be the name of a file"),
        (absolute.to_str().unwrap(), "must be the name of a file"),
        ("..", "must be the name of a file"),
        ("a\0", "must be the name of a file"),
        ("folder", "there is no image"),
        ("backed", "has a backing file"),
        ("split", "or a data file"),
    ];
    for (id, expected) in refused {
        let error = Image::find(&images, Some(id)).await.err().expect(id).to_string();
        assert!(error.contains(expected), "{id}: {error}");
    }
}

#[test]
fn libvirts_states_become_novas() {
    let cases = [
        // state, saved, transient, expected
        ("running (booted)", false, false, Some(Power::Active)),
        ("paused (user)", false, true, Some(Power::Paused)),
        ("paused (I/O error)", false, false, Some(Power::Paused)),
        ("paused (migrating)", false, false, Some(Power::Paused)),
        ("paused (migrating)", false, true, Some(Power::Arriving)),
        ("shut off (unknown)", true, false, Some(Power::Suspended)),
        ("shut off (saved)", false, false, Some(Power::Stopped)),
        ("shut off (crashed)", false, false, Some(Power::Error)),
        ("", false, false, None),
    ];
    for (state, is_saved, is_transient, expected) in cases {
        assert_eq!(domain::power(state, is_saved, is_transient), expected, "{state}");
    }
}

#[test]
fn qemus_user_is_read_from_the_label_for_files() {
    let system = "<host><secmodel><baselabel>system_u:system_r:svirt_t:s0</baselabel></secmodel>\
                  <secmodel><model>dac</model><baselabel type='kvm'>+64055:+108</baselabel></secmodel></host>";
    for (capabilities, expected) in [(system, Some(64055)), ("<host><secmodel/></host>", None)] {
        assert_eq!(tunnel::qemu_user(&roxmltree::Document::parse(capabilities).unwrap()), expected);
    }
}

#[test]
fn the_folder_for_sockets_must_be_safe_in_a_remote_command() {
    for folder in ["run", "/run/a b", "/run/a:b", "/run/$HOME"] {
        let settings = Settings { migration_socket_dir: folder.into(), ..Settings::default() };
        assert!(
            Libvirt::new(&settings).is_err_and(|error| error.to_string().contains("migration_socket_dir"))
        );
    }
}

#[test]
fn a_bridge_or_a_network_is_named_as_text() {
    let files = Files::of("/i".as_ref(), Uuid::nil());
    for (network, expected) in
        [("None", None), ("a'b", Some(("network", "a'b"))), ("bridge:br0", Some(("bridge", "br0")))]
    {
        let (uuid, guest) = (Uuid::nil(), &Guest::default());
        let xml =
            definition::Definition { uuid, guest, files: &files, has_seed: false, uses_kvm: true, network }
                .xml();
        let document = roxmltree::Document::parse(&xml).unwrap();
        let source =
            document.descendants().find(|it| it.has_tag_name("interface")).and_then(|it| it.first_child());
        assert_eq!(source.and_then(|it| it.attributes().next()).map(|it| (it.name(), it.value())), expected);
    }
}

#[tokio::test]
async fn a_destination_must_be_a_host_name() {
    let settings = Settings {
        connection_uri: "test:///default".into(),
        live_migration_uri: "test:///%s".into(),
        ..Settings::default()
    };
    let driver = Libvirt::new(&settings).unwrap();
    for destination in ["", "-x", "h/system?x=", "root@h"] {
        let migration = Migration {
            destination: destination.into(),
            live: true,
            copy_disks: false,
            recall: None,
            assignment: None,
        };
        let error = driver.perform(&Guest::default(), &Action::Migrate(migration)).await.unwrap_err();
        assert!(error.to_string().contains("no host name"), "{destination}: {error}");
    }
}
