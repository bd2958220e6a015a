//! Matches photos to people. An ambiguous photo matches nobody, because enrolling the wrong face
//! would give it that person's access.

use std::collections::{BTreeSet, HashMap, HashSet};

use menshen_text::normalize_name;

use super::RowReport;

/// Includes formats that the node rejects, because an error is better than skipping them silently.
const EXTENSIONS: [&str; 12] = [
    "jpg", "jpeg", "jfif", "png", "webp", "heic", "heif", "bmp", "avif", "gif", "tif", "tiff",
];

pub fn is_photo(name: &str) -> bool {
    let is_hidden = |part: &str| part.starts_with('.') || matches!(part, "__MACOSX" | "@eaDir");
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    !name.split('/').any(is_hidden)
        && EXTENSIONS
            .iter()
            .any(|it| it.eq_ignore_ascii_case(extension))
}

/// For each row, the indices in `names` of its photos, or why one that it names is not there. A row
/// without consent gets none.
pub fn match_photos(rows: &[RowReport], names: &[String]) -> Vec<Vec<Result<usize, String>>> {
    let ids = Vec::from_iter(
        rows.iter()
            .map(|row| Some(normalize_name(row.id.as_ref()?.as_str()))),
    );
    let matcher = Matcher::new(names, &ids.iter().flatten().map(String::as_str).collect());
    let photos = |(row, id): (&RowReport, &Option<String>)| match id {
        Some(id) if row.consent => matcher.photos(
            id,
            &Vec::from_iter(row.photo_files.iter().map(|it| normalize_name(it))),
        ),
        _ => Vec::new(),
    };
    rows.iter().zip(&ids).map(photos).collect()
}

struct Matcher<'a> {
    names: &'a [String],
    /// Keyed by the lower-case file name, with and without its extension.
    by_file: HashMap<String, Vec<usize>>,
    by_id: HashMap<&'a str, Vec<Result<usize, String>>>,
}

fn stem(file: &str) -> &str {
    file.rsplit_once('.').map_or(file, |(stem, _)| stem)
}

fn folder_and_file(name: &str) -> (&str, &str) {
    let mut parts = name.rsplit('/');
    let file = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default(), file)
}

impl<'a> Matcher<'a> {
    /// `ids` must include rejected rows, or their photos could be matched to other people.
    fn new(names: &'a [String], ids: &HashSet<&str>) -> Self {
        let mut folders_with = HashMap::<&str, BTreeSet<&str>>::new();
        for (folder, file) in names.iter().map(|name| folder_and_file(name)) {
            if ids.contains(folder) {
                folders_with.entry(stem(file)).or_default().insert(folder);
            }
        }
        let (mut by_file, mut by_id) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, name) in names.iter().enumerate() {
            let (folder, file) = folder_and_file(name);
            for key in [file, stem(file)] {
                by_file.entry(key.to_lowercase()).or_default().push(index);
            }
            let stem = stem(file);
            let prefixes = stem.rmatch_indices('_').map(|(at, _)| &stem[..at]);
            let named = [stem]
                .into_iter()
                .chain(prefixes)
                .find(|id| ids.contains(id));
            // As in 7/1.jpg and 8/1.jpg, where 1 is a sequence number and not an id.
            let is_count = folders_with.get(stem).is_some_and(|all| all.len() > 1);
            match (ids.contains(folder).then_some(folder), named) {
                (Some(folder), Some(id)) if folder != id && !is_count => {
                    let why = format!("{name:?} could show {folder:?} or {id:?}; rename it");
                    by_id.entry(folder).or_default().push(Err(why));
                }
                (Some(id), _) | (None, Some(id)) => by_id.entry(id).or_default().push(Ok(index)),
                (None, None) => {}
            }
        }
        Self {
            names,
            by_file,
            by_id,
        }
    }

    /// The photos that a row's column names, or else those named for its id.
    fn photos(&self, id: &str, files: &[String]) -> Vec<Result<usize, String>> {
        match files {
            [] => self.by_id.get(id).cloned().unwrap_or_default(),
            _ => files.iter().map(|file| self.find_by_path(file)).collect(),
        }
    }

    /// Finds the photo whose path shares the longest suffix with `file`.
    fn find_by_path(&self, file: &str) -> Result<usize, String> {
        let wanted = file.replace('\\', "/").to_lowercase();
        let candidates = self
            .by_file
            .get(folder_and_file(&wanted).1)
            .into_iter()
            .flatten();
        let likeness = |index: &usize| {
            let name = self.names[*index].to_lowercase();
            let mut folders = name.rsplit('/').zip(wanted.rsplit('/')).skip(1);
            let shared = folders.clone().take_while(|(a, b)| a == b).count();
            // With no folder in common, `7/1.jpg` must not be taken for `8/1.jpg`.
            (shared > 0 || folders.next().is_none()).then_some((shared, *index))
        };
        let mut ranked: Vec<_> = candidates.filter_map(likeness).collect();
        ranked.sort();
        match ranked[..] {
            [] => Err(format!("there is no photo {file:?}")),
            [.., (second, a), (best, b)] if second == best => {
                let (a, b) = (&self.names[a], &self.names[b]);
                Err(format!(
                    "{file:?} could be {a:?} or {b:?}; give its folder too"
                ))
            }
            [.., (_, best)] => Ok(best),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(names: &str, ids: &str, id: &str, files: &[&str]) -> Vec<String> {
        let names: Vec<_> = names.split(' ').map(str::to_owned).collect();
        let files: Vec<_> = files.iter().map(ToString::to_string).collect();
        let photos = Matcher::new(&names, &ids.split(' ').collect()).photos(id, &files);
        let show = |photo: Result<usize, _>| photo.map_or("?".to_owned(), |it| names[it].clone());
        photos.into_iter().map(show).collect()
    }

    #[test]
    fn a_photo_goes_to_the_id_that_it_names_most_exactly() {
        let names = "a/7.jpg 7_side.PNG x/7/me.jpg 70.jpg 7_1.jpg 7_1_b.jpg 07.jpg";
        assert_eq!(
            found(names, "7 7_1", "7", &[]),
            ["a/7.jpg", "7_side.PNG", "x/7/me.jpg"]
        );
        assert_eq!(found(names, "7 7_1", "7_1", &[]), ["7_1.jpg", "7_1_b.jpg"]);
    }

    #[test]
    fn a_folder_and_a_file_that_name_different_people_settle_nothing() {
        assert_eq!(found("101/7.jpg", "101 7", "101", &[]), ["?"]);
        assert!(found("101/7.jpg", "101 7", "7", &[]).is_empty());
        assert_eq!(
            found("1/1.jpg 1/2.jpg 2/1.jpg 2/2.jpg", "1 2", "2", &[]),
            ["2/1.jpg", "2/2.jpg"]
        );
    }

    #[test]
    fn a_column_names_one_file_or_none() {
        let names = "研发/张伟.JPG a/1.jpg b/1.jpg a/2.jpg top.png";
        for (written, meant) in [
            ("张伟", "研发/张伟.JPG"),
            (r"D:\照片\研发\张伟.jpg", "研发/张伟.JPG"),
            (r"D:\照片\top.png", "top.png"),
            ("b/1.jpg", "b/1.jpg"),
            ("1.jpg", "?"),
            ("b/2.jpg", "?"),
            ("3.jpg", "?"),
        ] {
            assert_eq!(found(names, "1", "1", &[written]), [meant], "{written}");
        }
    }
}
