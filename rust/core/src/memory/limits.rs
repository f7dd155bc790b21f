//! How much memory the process can use.
//!
//! Linux grants an allocation beyond the limit of a control group (cgroup), and kills the process when it touches the
//! pages. So in a container or under a scheduler, a successful allocation proves nothing.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The machine's memory in bytes, or what the process's cgroups have left if that is less.
pub fn available() -> u64 {
    let left = cgroup_headroom(Path::new("/"));
    [installed(), left].into_iter().flatten().min().unwrap_or(u64::MAX)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn installed() -> Option<u64> {
    // SAFETY: sysconf takes no pointer, and returns -1 for a name that it does not know.
    let (pages, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    u64::try_from(pages).ok()?.checked_mul(u64::try_from(page_size).ok()?)
}

/// Windows does not overcommit, so there the allocation itself fails.
#[cfg(not(unix))]
fn installed() -> Option<u64> {
    None
}

/// The names that differ between the two versions of cgroups.
struct Version {
    file_system: &'static str,
    /// In the list of a line of /proc/self/cgroup. Version 2 has an empty list.
    controller: &'static str,
    limit_file: &'static str,
    /// The entry of memory.stat for anonymous memory. The page cache counts as free, since the kernel reclaims it.
    used_entry: &'static str,
}

const VERSIONS: [Version; 2] = [
    Version {
        file_system: "cgroup",
        controller: "memory",
        limit_file: "memory.limit_in_bytes",
        used_entry: "total_rss",
    },
    Version { file_system: "cgroup2", controller: "", limit_file: "memory.max", used_entry: "anon" },
];

/// The least that is left in the process's cgroup or any above it. `root` is the folder that holds proc and sys.
fn cgroup_headroom(root: &Path) -> Option<u64> {
    let memberships = read_to_string(root.join("proc/self/cgroup")).ok()?;
    // The names of other mounts need not be UTF-8.
    let mounts = std::fs::read(root.join("proc/self/mountinfo")).ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mut headrooms = Vec::new();
    for version in &VERSIONS {
        let Some(group) = memberships.lines().find_map(|line| version.group(line)) else { continue };
        for (mount_point, below) in mounts.lines().filter_map(|line| version.locate(group, line)) {
            let folders = below.ancestors().map(|ancestor| root.join(&mount_point).join(ancestor));
            headrooms.extend(folders.filter_map(|folder| version.headroom(&folder)));
        }
    }
    headrooms.into_iter().min()
}

impl Version {
    /// The process's group, if this line of /proc/self/cgroup, `id:controllers:path`, is the one for memory.
    fn group<'a>(&self, line: &'a str) -> Option<&'a Path> {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == self.controller).then_some(Path::new(path))
    }

    /// The mount point and the group's path below it, if this line of /proc/self/mountinfo shows the group.
    fn locate<'a>(&self, group: &'a Path, line: &str) -> Option<(PathBuf, &'a Path)> {
        let (mount, source) = line.split_once(" - ")?;
        if source.split(' ').next()? != self.file_system {
            return None;
        }
        // A container may mount only its own part of the hierarchy. The kernel escapes spaces and backslashes.
        let mut paths = mount.split(' ').skip(3).map(|path| path.replace(r"\040", " ").replace(r"\134", r"\"));
        let (mounted_part, mount_point) = (paths.next()?, paths.next()?);
        Some((mount_point.trim_start_matches('/').into(), group.strip_prefix(mounted_part).ok()?))
    }

    /// None where the group sets no limit: the file is then absent, or says "max".
    fn headroom(&self, folder: &Path) -> Option<u64> {
        let limit: u64 = read_to_string(folder.join(self.limit_file)).ok()?.trim().parse().ok()?;
        let statistics = read_to_string(folder.join("memory.stat")).unwrap_or_default();
        let mut entries = statistics.lines().filter_map(|line| line.split_once(' '));
        let used = entries.find(|(name, _)| *name == self.used_entry).and_then(|(_, bytes)| bytes.parse().ok());
        Some(limit.saturating_sub(used.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

    fn headroom_among(name: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = std::env::temp_dir().join(format!("fastrisk-{name}-{}", std::process::id()));
        for (path, text) in files {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), text).unwrap();
        }
        let found = cgroup_headroom(&root);
        std::fs::remove_dir_all(root).unwrap();
        found
    }

    #[test]
    fn a_version_2_container_has_its_limit_less_what_cannot_be_reclaimed() {
        let files = [
            ("proc/self/cgroup", "0::/\n"),
            ("proc/self/mountinfo", V2_MOUNT),
            ("sys/fs/cgroup/memory.max", "1000\n"),
            ("sys/fs/cgroup/memory.stat", "anon_thp 7\nanon 300\nfile 650\n"),
        ];
        assert_eq!(headroom_among("container", &files), Some(700));
    }

    #[test]
    fn the_tightest_ancestor_decides() {
        let files = [
            ("proc/self/cgroup", "0::/slurm/job/step/task\n"),
            ("proc/self/mountinfo", V2_MOUNT),
            ("sys/fs/cgroup/slurm/memory.max", "5000\n"),
            ("sys/fs/cgroup/slurm/memory.stat", "anon 4600\n"),
            ("sys/fs/cgroup/slurm/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/slurm/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/slurm/other/memory.max", "1\n"),
        ];
        assert_eq!(headroom_among("nested", &files), Some(400));
    }

    #[test]
    fn a_version_1_container_mounts_its_own_group() {
        let mounts = "39 36 0:35 /my\\040pods/a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n\
                      40 36 0:36 /my\\040pods/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n";
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/elsewhere\n4:memory:/my pods/a\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_cache 500\ntotal_rss 250\n"),
        ];
        assert_eq!(headroom_among("version-1", &files), Some(750));
    }

    #[test]
    fn there_may_be_no_limit_or_no_cgroups() {
        let files = [
            ("proc/self/cgroup", "0::/user\n"),
            ("proc/self/mountinfo", V2_MOUNT),
            ("sys/fs/cgroup/user/memory.max", "max\n"),
        ];
        assert_eq!(headroom_among("unlimited", &files), None);
        assert_eq!(headroom_among("absent", &[("other", "")]), None);
    }
}
