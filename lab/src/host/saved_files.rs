//! A folder of files that are saved together, with an index that holds their checksums.
//!
//! The index is written last. Its first line is the checksum of the rest, which is JSON. A checksum finds what a crash
//! or a full disk has damaged, so nothing waits for the disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::{CrcReader, CrcWriter};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};

const INDEX: &str = "index";

#[derive(Serialize, Deserialize)]
struct Index<T> {
    checksums: BTreeMap<String, u32>,
    value: T,
}

pub(crate) struct SavedWriter {
    folder: PathBuf,
    checksums: Mutex<BTreeMap<String, u32>>,
}

impl SavedWriter {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), checksums: Mutex::default() }
    }

    pub fn write(
        &self,
        name: &str,
        write: impl FnOnce(&mut CrcWriter<BufWriter<File>>) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.folder.join(name);
        let mut file = CrcWriter::new(BufWriter::new(File::create(&path).at("create", &path)?));
        write(&mut file).and_then(|()| file.flush()).at("write", &path)?;
        self.checksums.lock().insert(name.into(), file.crc().sum());
        Ok(())
    }

    pub fn copy(&self, name: &str, from: &Path) -> Result<()> {
        let mut from = File::open(from).at("read", from)?;
        self.write(name, |to| io::copy(&mut from, to).map(drop))
    }

    /// Writes the index, with `value` in it.
    pub fn finish(self, value: impl Serialize) -> Result<()> {
        let path = self.folder.join(INDEX);
        let json = serde_json::to_string(&Index { checksums: self.checksums.into_inner(), value });
        let json = json.map_err(Into::into).at("write", &path)?;
        fs::write(&path, format!("{}\n{json}", checksum(&json))).at("write", &path)
    }
}

/// It has all the files open, so the folder may be removed meanwhile.
pub(crate) struct SavedReader {
    folder: PathBuf,
    files: Mutex<BTreeMap<String, (File, u32)>>,
}

impl SavedReader {
    /// Also gives the value in the index.
    pub fn open<T: DeserializeOwned>(folder: &Path) -> Result<(Self, T)> {
        let path = folder.join(INDEX);
        let text = fs::read_to_string(&path).at("read", &path)?;
        let json = text.split_once('\n').filter(|(sum, json)| *sum == checksum(json)).map(|(_, json)| json);
        let index = json.ok_or_else(damaged).and_then(|json| Ok(serde_json::from_str(json)?));
        let Index { checksums, value } = index.at("read", &path)?;
        let open = |(name, sum): (String, u32)| {
            let path = folder.join(&name);
            Ok((name, (File::open(&path).at("read", &path)?, sum)))
        };
        let files = checksums.into_iter().map(open).collect::<Result<_>>()?;
        Ok((Self { folder: folder.into(), files: Mutex::new(files) }, value))
    }

    /// Gives `read` a file, which it must read to its end. That can be done once.
    pub fn read(&self, name: &str, read: impl FnOnce(&mut BufReader<CrcReader<File>>) -> io::Result<()>) -> Result<()> {
        let path = self.folder.join(name);
        let (file, sum) = self.files.lock().remove(name).ok_or_else(damaged).at("read", &path)?;
        let mut file = BufReader::new(CrcReader::new(file));
        read(&mut file).at("read", &path)?;
        if file.get_ref().crc().sum() == sum { Ok(()) } else { Err(damaged()).at("read", &path) }
    }

    /// Reads every file, only to check it.
    pub fn verify(self) -> Result<()> {
        let names = Vec::from_iter(self.files.lock().keys().cloned());
        names.iter().try_for_each(|name| self.read(name, |from| io::copy(from, &mut io::sink()).map(drop)))
    }

    pub fn copy(&self, name: &str, to: &Path) -> Result<()> {
        let mut to = File::create(to).at("create", to)?;
        self.read(name, |from| io::copy(from, &mut to).map(drop))
    }
}

fn checksum(text: &str) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    format!("{:08x}", crc.sum())
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_or_missing_byte_in_any_file_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let writer = SavedWriter::new(folder.path());
        writer.write("data", |to| to.write_all(b"contents")).unwrap();
        writer.finish(1234).unwrap();
        let read = || {
            let (mut bytes, (reader, value)) = (Vec::new(), SavedReader::open::<u32>(folder.path())?);
            reader.read("data", |from| io::copy(from, &mut bytes).map(drop)).map(|()| (value, bytes))
        };
        for path in ["data", INDEX].map(|name| folder.path().join(name)) {
            let whole = fs::read(&path).unwrap();
            for index in 0..whole.len() {
                let mut changed = whole.clone();
                changed[index] ^= 1;
                for damaged in [&changed, &whole[..index]] {
                    fs::write(&path, damaged).unwrap();
                    read().unwrap_err();
                }
            }
            fs::write(&path, whole).unwrap();
        }
        assert_eq!(read().unwrap(), (1234, b"contents".to_vec()));
    }
}
