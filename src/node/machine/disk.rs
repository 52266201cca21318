//! Divides a file system among the hosts that keep their guests' disks in one folder of it.
//!
//! Each host has an entry in that folder, which says how much it holds. A host writes there before
//! it offers more, and only after it has offered less. So the offers never add up to more than the
//! file system, and no host waits for another or needs a lock.
//!
//! The first host to see another write there gives the folder an id, by which the zone knows who shares it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tracing::{error, info};

use crate::node::drivers::Survey;
use crate::node::store::make_folder;

const ENTRIES_FOLDER: &str = ".zonecast-hosts";
const ID_FILE: &str = "id";

/// The file with a shared folder's id. It stays when the other hosts have gone, since their disks do.
pub fn storage_id_path(folder: &Path) -> PathBuf {
    folder.join(ENTRIES_FOLDER).join(ID_FILE)
}

/// An entry is padded to this size and overwritten in place, so a reader never finds half of one.
const ENTRY_BYTES: usize = 80;

/// A host that has not written for this long keeps only the room that its guests use.
const ABSENCE: Duration = Duration::from_secs(15 * 60);

/// A network file system that has lost its server never answers.
const TIME_LIMIT: Duration = Duration::from_secs(15);

pub(super) fn size_bytes(path: &Path) -> io::Result<u64> {
    let file_system = rustix::fs::statvfs(path)?;
    Ok(file_system.f_blocks.saturating_mul(file_system.f_frsize))
}

pub(super) fn usable_gb(size_bytes: u64, reserved_mb: u32) -> i64 {
    ((size_bytes >> 20).saturating_sub(reserved_mb.into()) >> 10).cast_signed()
}

/// What an agent knows of its host's disk.
#[derive(Debug, Clone, Copy)]
pub struct DiskUse {
    /// The sum of its guests' disks.
    pub used_gb: i64,
    /// Its reports reach the zone, which therefore knows its last offer.
    pub is_reporting: bool,
}

/// One host's part of the file system. A host that is alone in its folder has all of it.
pub struct DiskShare {
    member: Arc<Mutex<Member>>,
    /// The outcome that was last logged.
    outcome: Mutex<Result<usize, String>>,
}

impl DiskShare {
    pub fn new(folder: &Path, host: &str, reserved_mb: u32, allocation_ratio: f64) -> Self {
        let member = Member::new(folder.join(ENTRIES_FOLDER), host, reserved_mb, allocation_ratio.max(1.0));
        Self { member: Arc::new(Mutex::new(member)), outcome: Mutex::new(Ok(1)) }
    }

    /// Completes a survey, unless its driver gives the host a size of its own.
    pub async fn add_to(&self, survey: &mut Survey, usage: DiskUse) {
        if survey.capacity.is_none() {
            // The agent has yet to adopt the guests that a survey is the first to find.
            let sizes = survey.guests.iter().map(|found| found.guest.size.disk_gb);
            let used_gb = sizes.fold(0, i64::saturating_add).max(usage.used_gb);
            survey.disk_gb = Some(self.offer_gb(DiskUse { used_gb, ..usage }).await);
        }
    }

    /// The disk that the host may report now. That is none while the other hosts' parts are unknown.
    async fn offer_gb(&self, usage: DiskUse) -> i64 {
        let renewal = async {
            let mut member = self.member.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || member.renew(usage)).await?
        };
        let offer = tokio::time::timeout(TIME_LIMIT, renewal).await;
        let offer = offer.unwrap_or_else(|_| Err(anyhow!("the file system does not answer")));
        let outcome = offer.as_ref().map(|offer| offer.hosts).map_err(|error| format!("{error:#}"));
        let mut logged = self.outcome.lock().await;
        if *logged != outcome {
            match &outcome {
                Ok(hosts) => info!(hosts, "the disk is divided among the hosts that use its folder"),
                Err(problem) => error!("the host offers no disk: {problem}; see disk_path in [node]"),
            }
            *logged = outcome;
        }
        offer.map_or(0, |offer| offer.disk_gb)
    }
}

struct Offer {
    disk_gb: i64,
    /// How many hosts have a part.
    hosts: usize,
}

/// What a host tells the others, in physical GiB.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Entry {
    used_gb: u32,
    /// The most that the zone may believe the host to have, and at least what it uses.
    held_gb: u32,
}

/// What the other hosts' entries come to.
#[derive(Default)]
struct Others {
    /// What each host that is present uses.
    used_gb: Vec<i64>,
    /// What the absent hosts use together.
    left_behind_gb: i64,
    /// What all the other hosts hold together.
    held_gb: i64,
    /// When any of them last wrote.
    written: Option<SystemTime>,
}

struct Member {
    folder: PathBuf,
    file_name: String,
    reserved_mb: u32,
    /// Disks that are overcommitted by this ratio need that much less of the file system.
    allocation_ratio: f64,
    last_offer_gb: Option<i64>,
    /// When this agent first wrote its entry.
    joined: Option<SystemTime>,
}

impl Member {
    fn new(folder: PathBuf, host: &str, reserved_mb: u32, allocation_ratio: f64) -> Self {
        let file_name = format!("{host}.json");
        Self { folder, file_name, reserved_mb, allocation_ratio, last_offer_gb: None, joined: None }
    }

    fn renew(&mut self, usage: DiskUse) -> anyhow::Result<Offer> {
        let cannot = || format!("cannot use {}", self.folder.display());
        make_folder(&self.folder).with_context(cannot)?;
        let total_gb = usable_gb(size_bytes(&self.folder).with_context(cannot)?, self.reserved_mb);
        self.renew_within(total_gb, usage)
    }

    fn renew_within(&mut self, total_gb: i64, usage: DiskUse) -> anyhow::Result<Offer> {
        let used_gb = (usage.used_gb as f64 / self.allocation_ratio).ceil() as i64;
        // Claims against an offer go on until the zone has heard of the next.
        let promised_gb = match self.last_offer_gb {
            Some(offer_gb) if usage.is_reporting => offer_gb,
            _ => read(&self.folder.join(&self.file_name))?.map_or(0, |(entry, _)| entry.held_gb.into()),
        };
        let now = self.write(used_gb, promised_gb)?;
        let mut others = self.others(now)?;
        // An older entry may have come with a copy of the machine, or be this host's under a former name.
        if others.written > Some(*self.joined.get_or_insert(now)) {
            self.name_folder()?;
        }
        let hosts = others.used_gb.len() + 1;
        let all_used_gb = [&others.used_gb[..], &[used_gb]].concat();
        let mut disk_gb = fair_share_gb(total_gb - others.left_behind_gb, all_used_gb);
        disk_gb = disk_gb.min(total_gb - others.held_gb);
        if disk_gb > promised_gb {
            // Of two hosts that reach for the same room, at least one sees the other here.
            self.write(used_gb, disk_gb)?;
            others = self.others(now)?;
            disk_gb = disk_gb.min(total_gb - others.held_gb);
        }
        disk_gb = disk_gb.max(used_gb).min(total_gb);
        self.last_offer_gb = Some(disk_gb);
        Ok(Offer { disk_gb, hosts })
    }

    /// If two hosts do this at once, both read the later id at their next survey.
    fn name_folder(&self) -> anyhow::Result<()> {
        let path = self.folder.join(ID_FILE);
        let name = || {
            if path.try_exists()? {
                return Ok(());
            }
            let draft = self.folder.join(&self.file_name).with_extension("draft");
            let mut file = File::create(&draft)?;
            writeln!(file, "{:016x}", fastrand::u64(..))?;
            file.sync_all()?;
            fs::rename(draft, &path)
        };
        name().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Returns the time by the file system's clock, which is the only one that all hosts share.
    fn write(&self, used_gb: i64, offered_gb: i64) -> anyhow::Result<SystemTime> {
        let stored = |gb: i64| u32::try_from(gb).unwrap_or(u32::MAX);
        let entry = Entry { used_gb: stored(used_gb), held_gb: stored(offered_gb.max(used_gb)) };
        let line = format!("{:<ENTRY_BYTES$}\n", serde_json::to_string(&entry)?);
        let path = self.folder.join(&self.file_name);
        let write = || {
            // Closing the file sends it to the server.
            File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)?
                .write_all(line.as_bytes())?;
            File::open(&path)?.metadata()?.modified()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    fn others(&self, now: SystemTime) -> anyhow::Result<Others> {
        let cannot = || format!("cannot list {}", self.folder.display());
        let mut others = Others::default();
        for file in fs::read_dir(&self.folder).with_context(cannot)? {
            let path = file.with_context(cannot)?.path();
            if path.ends_with(&self.file_name) || path.extension() != Some("json".as_ref()) {
                continue;
            }
            let Some((entry, written)) = read(&path)? else { continue };
            others.written = others.written.max(Some(written));
            if now.duration_since(written).is_ok_and(|age| age > ABSENCE) {
                others.left_behind_gb += i64::from(entry.used_gb);
                others.held_gb += i64::from(entry.used_gb);
            } else {
                others.used_gb.push(entry.used_gb.into());
                others.held_gb += i64::from(entry.held_gb);
            }
        }
        Ok(others)
    }
}

/// An entry and when it was written, unless there is none.
fn read(path: &Path) -> anyhow::Result<Option<(Entry, SystemTime)>> {
    let read = || -> io::Result<_> {
        let file = File::open(path)?;
        let text = io::read_to_string((&file).take(ENTRY_BYTES as u64))?;
        // A file is empty between its making and its first write.
        let entry = if text.is_empty() { Entry::default() } else { serde_json::from_str(&text)? };
        Ok((entry, file.metadata()?.modified()?))
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        entry => entry.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// An equal part for each host. Hosts that already use more keep that, and the rest divide what is left.
fn fair_share_gb(mut total_gb: i64, mut used_gb: Vec<i64>) -> i64 {
    used_gb.sort_unstable();
    while let Some(&most_gb) = used_gb.last() {
        let share_gb = total_gb / used_gb.len() as i64;
        if most_gb <= share_gb {
            return share_gb;
        }
        total_gb -= most_gb;
        used_gb.pop();
    }
    0
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const TOTAL_GB: i64 = 120;

    fn member(folder: &TempDir, host: &str) -> Member {
        Member::new(folder.path().into(), host, 0, 1.0)
    }

    fn offer(member: &mut Member, used_gb: i64) -> i64 {
        member.renew_within(TOTAL_GB, DiskUse { used_gb, is_reporting: true }).unwrap().disk_gb
    }

    /// The offers once they are steady. They must fit in the file system all along.
    fn settle(members: &mut [Member], used_gb: &[i64]) -> Vec<i64> {
        let mut offers: Vec<_> = members.iter().map(|member| member.last_offer_gb.unwrap_or(0)).collect();
        for at in (0..members.len()).rev().cycle().take(4 * members.len()) {
            offers[at] = offer(&mut members[at], used_gb[at]);
            assert!(offers.iter().sum::<i64>() <= TOTAL_GB, "{offers:?}");
        }
        offers
    }

    #[test]
    fn hosts_that_join_get_equal_parts_of_what_the_others_do_not_use() {
        for (used_gb, expected) in
            [([0, 0, 0], [40, 40, 40]), ([30, 0, 0], [40, 40, 40]), ([100, 0, 0], [100, 10, 10])]
        {
            let folder = TempDir::new().unwrap();
            let mut members = ["a", "b", "c"].map(|host| member(&folder, host));
            assert_eq!(settle(&mut members[..1], &used_gb), [TOTAL_GB]);
            assert_eq!(settle(&mut members, &used_gb), expected);
        }
    }

    #[test]
    fn hosts_that_start_at_once_never_offer_more_than_there_is() {
        let folder = TempDir::new().unwrap();
        let mut members = ["a", "b", "c", "d"].map(|host| member(&folder, host));
        std::thread::scope(|scope| {
            members.iter_mut().for_each(|member| _ = scope.spawn(|| offer(member, 0)))
        });
        assert_eq!(settle(&mut members, &[0; 4]), [30; 4]);
    }

    #[test]
    fn room_is_held_until_the_zone_has_heard_of_the_smaller_offer_even_across_a_restart() {
        let folder = TempDir::new().unwrap();
        let [mut first, mut second] = ["a", "b"].map(|host| member(&folder, host));
        assert_eq!((offer(&mut first, 0), offer(&mut second, 0)), (TOTAL_GB, 0));
        let mut restarted = member(&folder, "a");
        for _ in 0..3 {
            let unheard = restarted.renew_within(TOTAL_GB, DiskUse { used_gb: 0, is_reporting: false });
            assert_eq!((unheard.unwrap().disk_gb, offer(&mut second, 0)), (60, 0));
        }
        assert_eq!((offer(&mut restarted, 0), offer(&mut second, 0)), (60, 60));
    }

    #[test]
    fn an_absent_host_keeps_only_what_its_guests_use() {
        let folder = TempDir::new().unwrap();
        let mut members = ["a", "b"].map(|host| member(&folder, host));
        assert_eq!(settle(&mut members, &[0, 20]), [60, 60]);
        let entry = File::options().write(true).open(folder.path().join("b.json")).unwrap();
        entry.set_modified(SystemTime::now() - 2 * ABSENCE).unwrap();
        assert_eq!(offer(&mut members[0], 0), 100);
        assert_eq!(offer(&mut members[1], 20), 20);
        assert_eq!(settle(&mut members, &[0, 20]), [60, 60]);
    }

    #[test]
    fn a_folder_gets_its_id_once_another_host_is_seen_to_write_and_keeps_it() {
        let folder = TempDir::new().unwrap();
        let id = || fs::read_to_string(folder.path().join(ID_FILE)).ok();
        let date_entry = |time| {
            let entry = File::options().write(true).open(folder.path().join("b.json")).unwrap();
            entry.set_modified(time).unwrap();
        };
        let [mut first, mut second] = ["a", "b"].map(|host| member(&folder, host));
        offer(&mut second, 0);
        date_entry(SystemTime::now() - ABSENCE / 2);
        (0..2).for_each(|_| _ = offer(&mut first, 0));
        assert_eq!(id(), None, "the other entry may be a copy");

        date_entry(SystemTime::now() + ABSENCE / 2);
        offer(&mut first, 0);
        let named = id().unwrap();
        settle(&mut [first, second], &[0, 0]);
        assert_eq!(id(), Some(named));
    }

    #[test]
    fn an_overcommitted_host_stays_within_its_part() {
        let folder = TempDir::new().unwrap();
        let mut members = ["a", "b"].map(|host| Member { allocation_ratio: 2.0, ..member(&folder, host) });
        assert_eq!(settle(&mut members[..1], &[120]), [TOTAL_GB]);
        assert_eq!(settle(&mut members, &[120, 0]), [60, 60]);
    }

    #[tokio::test]
    async fn no_disk_is_offered_while_another_hosts_part_is_unknown() {
        let folder = TempDir::new().unwrap();
        let share = DiskShare::new(&folder.path().join("instances"), "a", 0, 1.0);
        let usage = DiskUse { used_gb: 0, is_reporting: true };
        assert_eq!(share.offer_gb(usage).await, usable_gb(size_bytes(folder.path()).unwrap(), 0));
        fs::write(folder.path().join("instances").join(ENTRIES_FOLDER).join("b.json"), "{").unwrap();
        assert_eq!(share.offer_gb(usage).await, 0);
        assert!(share.outcome.lock().await.as_ref().is_err_and(|problem| problem.contains("b.json")));
    }
}
