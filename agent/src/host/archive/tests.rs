use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use ::tar::{Builder, EntryType, Header};
use proptest::prelude::*;

use super::*;
use crate::spec::json::tests::seeded;

/// A member's type, its name, and its content or where it leads.
type Item<'a> = (EntryType, &'a str, &'a str);

const FILE: EntryType = EntryType::Regular;
const FOLDER: EntryType = EntryType::Directory;
const LINK: EntryType = EntryType::Symlink;
const HARD_LINK: EntryType = EntryType::Link;

/// Names go in as pax records, which the builder does not check.
fn tar_of(items: &[Item]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (kind, name, text) in items {
        builder
            .append_pax_extensions([("path", name.as_bytes()), ("linkpath", text.as_bytes())])
            .unwrap();
        let content = if *kind == FILE { text.as_bytes() } else { &[] };
        let mut header = Header::new_ustar();
        header.set_entry_type(*kind);
        header.set_mode(0o750);
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, "x", content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// What a compressor that reads its standard input makes of the bytes.
fn packed_by(command: &str, bytes: &[u8]) -> Vec<u8> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(bytes).and_then(|()| input.rewind()).unwrap();
    let output = Command::new("sh").args(["-c", command]).stdin(input).output().unwrap();
    assert!(output.status.success(), "{command}");
    output.stdout
}

fn read(bytes: &[u8], target: &Path) -> Result<Unpacked> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Unpacked::from_file(&file, target)
}

fn unpack(bytes: &[u8], target: &Path) -> Result<Vec<PathBuf>> {
    let placed = read(bytes, target)?.publish(true, |_| Ok(()))?;
    assert_eq!(placed.survey().first_difference.unwrap(), None);
    Ok(placed.paths().collect())
}

/// Everything below a folder, as `name/`, `name=content` or `name>destination`.
fn listing(folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if let Ok(to) = fs::read_link(&path) {
            lines.push(format!("{name}>{}", to.display()));
        } else if path.is_dir() {
            lines.push(format!("{name}/"));
            lines.extend(listing(&path).iter().map(|line| format!("{name}/{line}")));
        } else {
            lines.push(format!("{name}={}", fs::read_to_string(&path).unwrap()));
        }
    }
    lines.sort();
    lines
}

#[test]
fn follows_links_that_stay_inside_or_were_there_before() {
    let top = tempfile::tempdir().unwrap();
    let target = top.path().join("app");
    fs::create_dir(&target).unwrap();
    fs::create_dir(top.path().join("disk")).unwrap();
    fs::write(top.path().join("secret"), "kept").unwrap();
    symlink("../disk", target.join("data")).unwrap();
    symlink("../secret", target.join("f")).unwrap();
    let tar = tar_of(&[
        (FOLDER, "data", ""),
        (FILE, "data/a", "1"),
        (LINK, "lib64", "lib"),
        (FILE, "lib64/b", "2"),
        (HARD_LINK, "../app/c", "lib/b"),
        (FILE, "f", "3"),
    ]);
    for _ in 0..2 {
        assert!(unpack(&tar, &target).unwrap().iter().any(|path| path.ends_with("disk/a")));
        let expected = "app/ app/c=2 app/data>../disk app/f=3 app/lib/ app/lib/b=2 app/lib64>lib disk/ disk/a=1 secret=kept";
        assert_eq!(listing(top.path()).join(" "), expected);
    }
}

#[test]
fn a_bad_member_changes_nothing() {
    let long = "n".repeat(256);
    for (items, said) in [
        (vec![(FILE, "../app-old/a", "")], "../app-old/a is not a sub-path of"),
        (vec![(LINK, "out", ".."), (FILE, "out/a", "")], "the link out leads out"),
        (vec![(HARD_LINK, "a", "../b")], "../b is not a sub-path of"),
        (vec![(HARD_LINK, "a", "b")], "which is no file"),
        (vec![(LINK, "a", "a"), (FILE, "a/b", "")], "loop of links"),
        (vec![(FILE, "first/a", "")], "needs a folder"),
        (vec![(FOLDER, "a", ""), (FILE, "a", "")], "is a folder"),
        (vec![(FILE, &long, "")], "too long"),
        (vec![(FILE, "new/a\0b", "")], "has a zero byte"),
    ] {
        let top = tempfile::tempdir().unwrap();
        let tar = tar_of(&[&[(FILE, "first", "1")], &items[..]].concat());
        let error = format!("{:#}", unpack(&tar, &top.path().join("app")).unwrap_err());
        assert!(error.contains(said), "{error}");
        assert!(listing(top.path()).is_empty());
    }
}

#[test]
fn reads_every_member_of_a_stream_and_checks_its_end() {
    let top = tempfile::tempdir().unwrap();
    let tar = tar_of(&[(FILE, "a", "1"), (FILE, "b", &"2".repeat(600))]);
    let mut wrong_sum = gzip(&tar);
    let sum = wrong_sum.len() - 5;
    wrong_sum[sum] ^= 1;
    for damaged in [&wrong_sum, &tar[..tar.len() - 1500], b"<html>", b""] {
        assert!(unpack(damaged, top.path()).is_err());
        assert!(listing(top.path()).is_empty());
    }
    let joined =
        [gzip(&tar[..700]), gzip(&tar[700..]), vec![0; 99], b"signature".to_vec()].concat();
    assert_eq!(unpack(&joined, top.path()).unwrap().len(), 2);
}

#[test]
fn every_compressor_is_read_in_all_its_forms_and_its_damage_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let text = String::from_iter(std::iter::repeat_with(|| random.lowercase()).take(300_000));
    let tar = tar_of(&[(FILE, "a", "1"), (FILE, "b", &text), (FILE, "c", "3")]);
    for command in [
        "xz",
        "xz -T2 --block-size=20000",
        "xz -T1 --block-size=20000",
        "xz --check=sha256 --x86 --lzma2",
        "xz --format=lzma",
        "zstd",
        "zstd --long=30",
        "pzstd -q",
        "bzip2 -1",
    ] {
        let top = tempfile::tempdir().unwrap();
        let packed = packed_by(command, &tar);
        let mut flipped = packed.clone();
        flipped[packed.len() / 2] ^= 1;
        for damaged in [&flipped, &packed[..packed.len() / 2], &packed[..packed.len() - 2]] {
            assert!(unpack(damaged, top.path()).is_err(), "{command}");
            assert!(listing(top.path()).is_empty(), "{command}");
        }
        let mut whole = vec![packed];
        if !command.contains("=lzma") {
            whole.push([&tar[..70_000], &tar[70_000..]].map(|it| packed_by(command, it)).concat());
        }
        for (number, bytes) in whole.iter().enumerate() {
            let target = top.path().join(number.to_string());
            unpack(bytes, &target).unwrap();
            assert!(listing(&target) == ["a=1", &format!("b={text}"), "c=3"], "{command}");
        }
    }
}

#[test]
fn a_zip_that_is_read_side_by_side_keeps_its_order_and_names_its_first_damage() {
    use ::zip::write::SimpleFileOptions;
    let stored = SimpleFileOptions::default().compression_method(::zip::CompressionMethod::Stored);
    let mut writer = ::zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    for number in 0..600 {
        // Each path comes twice, and the later member counts.
        let name = if number < 300 { format!("{number}") } else { format!("./{}", number - 300) };
        writer.start_file(name, stored).unwrap();
        write!(writer, "<{number}>").unwrap();
    }
    let mut zip = writer.finish().unwrap().into_inner();
    let top = tempfile::tempdir().unwrap();
    assert_eq!(unpack(&zip, top.path()).unwrap().len(), 300);
    let mut expected =
        Vec::from_iter((0..300).map(|number| format!("{number}=<{}>", number + 300)));
    expected.sort();
    assert_eq!(listing(top.path()), expected);

    for content in ["<201>", "<200>"] {
        let position = memchr::memmem::find(&zip, content.as_bytes()).unwrap();
        zip[position] = b'!';
    }
    let error = format!("{:#}", unpack(&zip, top.path()).unwrap_err());
    assert!(error.starts_with("could not unpack 200:"), "{error}");
    assert_eq!(listing(top.path()), expected);
}

#[test]
fn sparse_files_come_out_whole_in_every_format() {
    let top = tempfile::tempdir().unwrap();
    let file = File::create(top.path().join("holes")).unwrap();
    // More pieces than GNU's first header has room for.
    for piece in 1..40 {
        std::os::unix::fs::FileExt::write_all_at(&file, b"middle", piece << 16).unwrap();
    }
    file.set_len(4 << 20).unwrap();
    for format in
        ["--format=gnu", "--sparse-version=0.0", "--sparse-version=0.1", "--sparse-version=1.0"]
    {
        let mut tar = Command::new("tar");
        let tar = tar
            .args(["--format=pax", format, "-cSf-", "holes"])
            .current_dir(top.path())
            .output()
            .unwrap();
        let paths = unpack(&tar.stdout, &top.path().join("out")).unwrap();
        assert!(paths[0].ends_with("out/holes"), "{format}");
        assert!(
            fs::read(&paths[0]).unwrap() == fs::read(top.path().join("holes")).unwrap(),
            "{format}"
        );
        assert!(paths[0].metadata().unwrap().blocks() < 1024, "{format}");
    }
}

#[test]
fn drops_a_top_folder_only_if_it_holds_everything() {
    let inside = [
        (FOLDER, "./", ""),
        (FOLDER, "./top", ""),
        (FILE, "top/a", "1"),
        (HARD_LINK, "top/b", "top/a"),
    ];
    for (items, expected) in [
        (&inside[..], "a=1 b=1"),
        (&[(FILE, "top/a", "1"), (FOLDER, "other", "")], "other/ top/ top/a=1"),
        (&[(FILE, "top", "1")], "top=1"),
    ] {
        let top = tempfile::tempdir().unwrap();
        let mut unpacked = read(&tar_of(items), top.path()).unwrap();
        unpacked.drop_top_folder();
        unpacked.publish(true, |_| Ok(())).unwrap();
        assert_eq!(listing(top.path()).join(" "), expected);
    }
}

#[test]
fn removes_what_a_killed_run_left_but_not_what_another_is_using() {
    let top = tempfile::tempdir().unwrap();
    fs::create_dir_all(top.path().join(".cfn-unpacking-0/1")).unwrap();
    let waiting = read(&tar_of(&[(FILE, "a", "1")]), &top.path().join("one")).unwrap();
    unpack(&tar_of(&[(FILE, "b", "2")]), &top.path().join("two")).unwrap();
    waiting.publish(true, |_| Ok(())).unwrap();
    assert_eq!(listing(top.path()), ["one/", "one/a=1", "two/", "two/b=2"]);
}

#[test]
fn a_link_replaces_only_an_empty_folder_and_a_shortfall_fails_only_if_exact() {
    let top = tempfile::tempdir().unwrap();
    unpack(&tar_of(&[(FOLDER, "empty", ""), (FILE, "full/a", "1")]), top.path()).unwrap();
    let before = listing(top.path());
    for misfit in [(LINK, "full", "new"), (FOLDER, "full/a", "")] {
        assert!(unpack(&tar_of(&[(LINK, "empty", "full"), misfit]), top.path()).is_err());
        assert_eq!(listing(top.path()), before);
    }
    let tar = tar_of(&[(LINK, "empty", "full"), (LINK, "full", "new"), (FOLDER, "full/a", "")]);
    read(&tar, top.path()).unwrap().publish(false, |_| Ok(())).unwrap();
    assert_eq!(listing(top.path()), ["empty>full", "full/", "full/a=1"]);
}

#[test]
fn a_path_of_another_kind_size_or_destination_is_found_out() {
    let top = tempfile::tempdir().unwrap();
    let tar = tar_of(&[
        (FILE, "a", "1"),
        (HARD_LINK, "b", "a"),
        (FILE, "a", "123"),
        (FOLDER, "c", ""),
        (LINK, "d", "a"),
        (FILE, "e", ""),
    ]);
    let placed = read(&tar, top.path()).unwrap().publish(true, |_| Ok(())).unwrap();
    let at = |name| top.path().join(name);
    // The last is spoilt first, so that each is the first difference in its turn.
    let spoil: [&dyn Fn() -> io::Result<()>; 5] = [
        &|| fs::remove_file(at("e")),
        &|| fs::remove_file(at("d")).and_then(|()| symlink("b", at("d"))),
        &|| fs::remove_dir(at("c")).and_then(|()| fs::write(at("c"), "")),
        &|| fs::write(at("a"), ""),
        &|| fs::write(at("b"), ""),
    ];
    let expected = [
        "e is missing",
        "d is a link to b, not a link to a",
        "c is a file of 0 bytes, not a folder",
        "a is a file of 0 bytes, not a file of 3 bytes",
        "b is a file of 0 bytes, not a file of 1 bytes",
    ];
    assert_eq!(placed.survey().first_difference.unwrap(), None);
    for (spoil, said) in spoil.into_iter().zip(expected) {
        spoil().unwrap();
        let found = placed.survey().first_difference.unwrap();
        assert_eq!(found, Some(format!("{}/{said}", top.path().display())));
    }
}

#[test]
fn junk_at_the_end_of_a_tar_is_told_from_a_damaged_header() {
    let top = tempfile::tempdir().unwrap();
    let tar = tar_of(&[(FILE, "a", "1"), (FILE, "b", "2")]);
    let junk = [&tar[..tar.len() - 1024], &[b'j'; 700]].concat();
    assert!(unpack(&junk, top.path()).is_err());
    assert_eq!(
        read(&junk, top.path()).unwrap().publish(false, |_| Ok(())).unwrap().paths().count(),
        2
    );
    let mut damaged = tar;
    damaged[2048..2560].fill(b'j');
    assert!(read(&damaged, top.path()).is_err());
}

#[test]
fn zeros_end_a_tar_only_where_nothing_of_it_follows() {
    let long = "3".repeat(3000);
    let tar = tar_of(&[(FILE, "a", "1"), (FILE, "b", "2"), (FILE, "c", &long)]);
    let zeroed = |range: std::ops::Range<usize>| {
        let mut tar = tar.clone();
        tar[range].fill(0);
        tar
    };
    let padded = |length| [tar.clone(), vec![0; length - tar.len()]].concat();
    let sound = [
        (vec![0; 1024], 0),
        (vec![0; 10240], 0),
        (tar[..tar.len() - 512].to_vec(), 3),
        (padded(100_000), 3),
        ([&tar, &b"signature"[..]].concat(), 3),
        ([padded(20480), tar.clone()].concat(), 3),
    ];
    for (number, (bytes, count)) in sound.into_iter().enumerate() {
        let top = tempfile::tempdir().unwrap();
        assert_eq!(unpack(&bytes, top.path()).unwrap().len(), count, "{number}");
    }
    let partial = [
        (vec![0; 4096], 0),
        (zeroed(0..2048), 0),
        (tar[..2048].to_vec(), 1),
        (gzip(&tar[..4096]), 2),
        (zeroed(2048..2560), 1),
        (zeroed(2048..4096), 1),
        (zeroed(4096..8192), 2),
    ];
    for (number, (bytes, count)) in partial.into_iter().enumerate() {
        let top = tempfile::tempdir().unwrap();
        let error = unpack(&bytes, top.path()).unwrap_err().to_string();
        assert!(error.contains("may be missing") && listing(top.path()).is_empty(), "{number}");
        let placed = read(&bytes, top.path()).unwrap().publish(false, |_| Ok(())).unwrap();
        assert_eq!(placed.paths().count(), count, "{number}");
    }
}

#[test]
fn a_name_may_hold_line_breaks() {
    let top = tempfile::tempdir().unwrap();
    unpack(&tar_of(&[(FILE, "a\n\nb", "1")]), top.path()).unwrap();
    assert_eq!(listing(top.path()), ["a\n\nb=1"]);
}

#[test]
fn a_zip_is_whole_whatever_count_it_states() {
    let mut writer = ::zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    for name in ["/", "a", "b/../c"] {
        writer.start_file(name, ::zip::write::SimpleFileOptions::default()).unwrap();
    }
    let zip = writer.finish().unwrap().into_inner();
    for (prefix, count) in [("", 0), ("", 1), ("", 3), ("#!/bin/sh", 0), ("#!/bin/sh", 2)] {
        let mut zip = [prefix.as_bytes(), &zip].concat();
        let end = zip.len() - 22;
        (zip[end + 8], zip[end + 10]) = (count, count);
        let top = tempfile::tempdir().unwrap();
        unpack(&zip, top.path()).unwrap();
        assert_eq!(listing(top.path()), ["a=", "b/", "b/c="], "{prefix} {count}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn nothing_outside_the_target_changes(items in prop::collection::vec((
        prop::sample::select(vec![FILE, FOLDER, LINK, LINK, HARD_LINK]),
        r"((a|b|a|b|\.|\.\.|app)/){0,2}(a|b|secret)",
        r"(TOP/)?((a|b|\.\.|app)/){0,2}(a|b|\.|\.\.|secret)",
    ), 1..6), is_used: bool) {
        let top = tempfile::tempdir().unwrap();
        // Deep enough that even a faulty unpacker stays within the temporary folder.
        let inner = top.path().join("1/2/3/4/5/6/7/8/9");
        fs::create_dir_all(inner.join("a")).unwrap();
        fs::write(inner.join("secret"), "kept").unwrap();
        if is_used {
            fs::create_dir_all(inner.join("app/a")).unwrap();
            symlink("a", inner.join("app/b")).unwrap();
        }
        let mut before = listing(top.path());
        let texts: Vec<String> = items.iter().map(|item| item.2.replace("TOP", inner.to_str().unwrap())).collect();
        let items: Vec<Item> = items.iter().zip(&texts).map(|(item, text)| (item.0, &*item.1, &**text)).collect();

        let succeeded = unpack(&tar_of(&items), &inner.join("app")).is_ok();
        let mut after = listing(top.path());
        after.retain(|line| !(succeeded && line.starts_with("1/2/3/4/5/6/7/8/9/app/")));
        before.retain(|line| !(succeeded && line.starts_with("1/2/3/4/5/6/7/8/9/app/")));
        prop_assert_eq!(after, before);
        prop_assert_eq!(inner.join("secret").metadata().unwrap().nlink(), 1);
    }
}
