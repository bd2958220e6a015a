//! The `meta` box of a HEIF file: its items, where their bytes lie, and their properties.

use std::collections::HashMap;

use super::boxes::{IsoBox, Reader, truncated};
use super::{ImageError, corrupt, unsupported};

/// With these limits, reading the box takes little time and memory whatever it declares.
const MAX_META: usize = 1 << 20;
const MAX_EXTENTS: u32 = 16;

pub type Id = u32;

#[derive(Default)]
pub struct Items<'a> {
    pub primary: Id,
    /// The items that the primary one is made of.
    pub inputs: Vec<Id>,
    kinds: HashMap<Id, [u8; 4]>,
    /// `None` where the bytes are not all in this file.
    extents: HashMap<Id, Option<Vec<&'a [u8]>>>,
    properties: HashMap<Id, Vec<IsoBox<'a>>>,
}

/// Later versions of a box have wider ids and counts.
fn id_bytes(is_wide: bool) -> usize {
    if is_wide { 4 } else { 2 }
}

impl<'a> Items<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self, ImageError> {
        let meta = Reader(file).find(b"meta")?;
        let mut meta = meta.ok_or_else(|| unsupported("no still picture"))?;
        if meta.0.len() > MAX_META {
            return Err(unsupported("over 1 MiB of metadata"));
        }
        meta.version()?;
        let mut primary = meta.require(b"pitm")?;
        let (version, _) = primary.version()?;
        let mut items = Self {
            primary: primary.number(id_bytes(version > 0))?,
            ..Self::default()
        };
        items.read_kinds(meta.require(b"iinf")?)?;
        let inline = meta.find(b"idat")?.map_or(&[][..], |data| data.0);
        items.read_extents(meta.require(b"iloc")?, [file, inline])?;
        items.read_properties(meta.require(b"iprp")?)?;
        if let Some(references) = meta.find(b"iref")? {
            items.read_inputs(references)?;
        }
        Ok(items)
    }

    fn read_kinds(&mut self, mut list: Reader) -> Result<(), ImageError> {
        let (version, _) = list.version()?;
        list.take(id_bytes(version > 0))?;
        while let Some((_, entry)) = list.next_box()? {
            let mut entry = Reader(entry);
            if let (version @ 2.., _) = entry.version()? {
                let id = entry.number(id_bytes(version > 2))?;
                let _protection = entry.take(2)?;
                self.kinds.insert(id, entry.kind()?);
            }
        }
        Ok(())
    }

    /// `sources` are what the two construction methods count from.
    fn read_extents(&mut self, mut list: Reader, sources: [&'a [u8]; 2]) -> Result<(), ImageError> {
        let (version, _) = list.version()?;
        let widths = list.number(2)? as usize;
        let [offset, length, base, index] = [12, 8, 4, 0].map(|shift| widths >> shift & 15);
        let (method, index) = if version > 0 { (2, index) } else { (0, 0) };
        for _ in 0..list.number(id_bytes(version > 1))? {
            let id = list.number(id_bytes(version > 1))?;
            let source = sources.get(list.number(method)? as usize & 15);
            let is_in_this_file = list.number(2)? == 0;
            let (base, count) = (list.number(base)? as usize, list.number(2)?);
            if count > MAX_EXTENTS {
                return Err(unsupported(&format!(
                    "an item in over {MAX_EXTENTS} pieces"
                )));
            }
            let mut extents = Vec::new();
            for _ in 0..count {
                list.take(index)?;
                let start = base.saturating_add(list.number(offset)? as usize);
                let rest = source.and_then(|source| source.get(start..));
                extents.push(match list.number(length)? {
                    _ if !is_in_this_file => None,
                    0 => rest,
                    length => rest.and_then(|rest| rest.get(..length as usize)),
                });
            }
            let length: usize = extents.iter().flatten().map(|piece| piece.len()).sum();
            if length > sources[0].len() {
                return Err(corrupt("an item is longer than the file"));
            }
            self.extents.insert(id, extents.into_iter().collect());
        }
        Ok(())
    }

    fn read_properties(&mut self, mut boxes: Reader<'a>) -> Result<(), ImageError> {
        let (mut container, mut all) = (boxes.require(b"ipco")?, Vec::new());
        while let Some(property) = container.next_box()? {
            all.push(property);
        }
        while let Some((kind, list)) = boxes.next_box()? {
            if kind != *b"ipma" {
                continue;
            }
            let mut list = Reader(list);
            let (version, flags) = list.version()?;
            // The top bit says whether the property is essential.
            let (bytes, mask) = [(1, 0x7f), (2, 0x7fff)][flags as usize & 1];
            for _ in 0..list.number(4)? {
                let (id, mut own) = (list.number(id_bytes(version > 0))?, Vec::new());
                for _ in 0..list.number(1)? {
                    let index = (list.number(bytes)? & mask).checked_sub(1);
                    own.extend(index.and_then(|index| all.get(index as usize)));
                }
                self.properties.insert(id, own);
            }
        }
        Ok(())
    }

    fn read_inputs(&mut self, mut references: Reader) -> Result<(), ImageError> {
        let id = id_bytes(references.version()?.0 > 0);
        while let Some((kind, list)) = references.next_box()? {
            let mut list = Reader(list);
            if kind == *b"dimg" && list.number(id)? == self.primary {
                let count = list.number(2)?;
                self.inputs = (0..count)
                    .map(|_| list.number(id))
                    .collect::<Result<_, _>>()?;
            }
        }
        Ok(())
    }

    pub fn kind(&self, id: Id) -> Result<[u8; 4], ImageError> {
        let missing = || corrupt("it refers to an item that it does not have");
        self.kinds.get(&id).copied().ok_or_else(missing)
    }

    fn pieces(&self, id: Id) -> Option<&[&'a [u8]]> {
        self.extents.get(&id)?.as_deref()
    }

    /// The bytes of its data and its decoder configuration.
    pub fn length(&self, id: Id) -> usize {
        let pieces = self.pieces(id).unwrap_or_default().iter().copied();
        pieces
            .chain(self.property(id, b"hvcC"))
            .map(<[u8]>::len)
            .sum()
    }

    pub fn data(&self, id: Id) -> Result<Vec<u8>, ImageError> {
        Ok(self.pieces(id).ok_or_else(truncated)?.concat())
    }

    /// In the order in which they apply.
    pub fn properties(&self, id: Id) -> impl Iterator<Item = IsoBox<'a>> {
        self.properties.get(&id).into_iter().flatten().copied()
    }

    pub fn property(&self, id: Id, wanted: &[u8; 4]) -> Option<&'a [u8]> {
        let found = self.properties(id).find(|(kind, _)| kind == wanted);
        found.map(|(_, body)| body)
    }
}
