//! Writes HEIF files around the coded pictures beside this file.
//!
//! Each of those is 64 × 64, with red at four times x, green at four times y, and blue at 64, or
//! at 192 in `blue.heic`. `heif-enc -q 70` made them.

pub const RAMP: &[u8] = include_bytes!("ramp.heic");
pub const BLUE: &[u8] = include_bytes!("blue.heic");
pub const TEN_BIT: &[u8] = include_bytes!("ramp-10-bit.heic");
pub const FULL_CHROMA: &[u8] = include_bytes!("ramp-444.heic");
pub const HALF_CHROMA: &[u8] = include_bytes!("ramp-422.heic");

#[derive(Clone)]
pub struct File {
    /// Each picture's decoder configuration and data.
    pub tiles: Vec<(Vec<u8>, Vec<u8>)>,
    pub tile_size: [u32; 2],
    /// Columns, rows, width and height.
    pub grid: Option<[u32; 4]>,
    /// Of the primary item.
    pub properties: Vec<Vec<u8>>,
}

pub fn part(kind: &[u8; 4], body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&(8 + body.len() as u32).to_be_bytes()[..], kind, &body].concat()
}

pub fn words(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|n| n.to_be_bytes()).collect()
}

fn short(number: usize) -> [u8; 2] {
    (number as u16).to_be_bytes()
}

fn body_of(file: &[u8], kind: &[u8; 4]) -> Vec<u8> {
    let at = file.windows(4).position(|found| found == kind).unwrap();
    let size = u32::from_be_bytes(file[at - 4..at].try_into().unwrap());
    file[at + 4..][..size as usize - 8].to_vec()
}

impl File {
    pub fn of(pictures: &[&[u8]], grid: Option<[u32; 4]>) -> Self {
        let coded = |file: &&[u8]| (body_of(file, b"hvcC"), body_of(file, b"mdat"));
        Self {
            tiles: pictures.iter().map(coded).collect(),
            tile_size: [64, 64],
            grid,
            properties: Vec::new(),
        }
    }

    pub fn with(mut self, kind: &[u8; 4], body: &[u8]) -> Self {
        self.properties.push(part(kind, &[body]));
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let kind = part(b"ftyp", &[b"heic\0\0\0\0mif1heic"]);
        let start = kind.len() + self.meta(0).len() + 8;
        let data: Vec<&[u8]> = self.tiles.iter().map(|(_, data)| &data[..]).collect();
        [kind, self.meta(start), part(b"mdat", &data)].concat()
    }

    /// Tiles are the items from 1, each in two pieces, and a grid is the next.
    fn meta(&self, mut offset: usize) -> Vec<u8> {
        let size = |[width, height]: [u32; 2]| part(b"ispe", &[&words(&[0, width, height])]);
        let primary = self.tiles.len() + usize::from(self.grid.is_some());
        let entry = |id, kind: &[u8]| {
            let hidden = u8::from(id != primary);
            part(
                b"infe",
                &[&[2, 0, 0, hidden], &short(id), &[0; 2], kind, &[0]],
            )
        };
        let (mut kinds, mut places, mut owned) = (Vec::new(), Vec::new(), Vec::new());
        let (mut inline, mut references) = (Vec::new(), Vec::new());
        for (id, (config, data)) in (1..).zip(&self.tiles) {
            kinds.extend(entry(id, b"hvc1"));
            let pieces = [offset, 9, offset + 9, data.len() - 9].map(|n| n as u32);
            places.extend([&short(id)[..], &[0, 0, 0, 0, 0, 2], &words(&pieces)].concat());
            owned.push(vec![part(b"hvcC", &[config]), size(self.tile_size)]);
            offset += data.len();
        }
        if let Some([columns, rows, width, height]) = self.grid {
            kinds.extend(entry(primary, b"grid"));
            places.extend([&short(primary)[..], &[0, 1, 0, 0, 0, 1], &words(&[0, 12])].concat());
            owned.push(vec![size([width, height])]);
            let head = [0, 1, (rows - 1) as u8, (columns - 1) as u8];
            inline = part(b"idat", &[&head, &words(&[width, height])]);
            let tiles: Vec<u8> = (1..primary).flat_map(short).collect();
            let list = part(b"dimg", &[&short(primary), &short(primary - 1), &tiles]);
            references = part(b"iref", &[&[0; 4], &list]);
        }
        owned[primary - 1].extend(self.properties.clone());

        let (mut links, mut indices) = (words(&[1, primary as u32]), 1..);
        for (id, own) in (1..).zip(&owned) {
            links.extend(short(id).into_iter().chain([own.len() as u8]));
            links.extend(
                indices
                    .by_ref()
                    .take(own.len())
                    .flat_map(|i| short(i | 0x8000)),
            );
        }
        let properties = part(b"ipco", &[&owned.concat().concat()]);
        let boxes = [
            part(b"hdlr", &[&[0; 8], b"pict", &[0; 13]]),
            part(b"pitm", &[&[0; 4], &short(primary)]),
            part(b"iinf", &[&[0; 4], &short(primary), &kinds]),
            part(b"iloc", &[&[1, 0, 0, 0, 0x44, 0], &short(primary), &places]),
            part(b"iprp", &[&properties, &part(b"ipma", &[&links])]),
            references,
            inline,
        ];
        part(b"meta", &[&[0; 4], &boxes.concat()])
    }
}
