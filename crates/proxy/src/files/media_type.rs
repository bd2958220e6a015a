//! A file's `Content-Type`, by its extension.

use std::path::Path;

pub fn of(path: &Path) -> String {
    let extension = path
        .extension()
        .and_then(|it| it.to_str())
        .unwrap_or_default()
        .to_ascii_lowercase();
    let essence = match &*extension {
        // The crate has older names for these, or none.
        "js" | "mjs" | "cjs" => "text/javascript",
        "map" => "application/json",
        "woff" => "font/woff",
        "otf" => "font/otf",
        "m3u8" => "application/vnd.apple.mpegurl",
        "ts" => "video/mp2t",
        "m4s" => "video/iso.segment",
        "m4a" => "audio/mp4",
        "mpd" => "application/dash+xml",
        other => mime_guess::from_ext(other)
            .first_raw()
            .unwrap_or("application/octet-stream"),
    };
    // A page or an XML document may name another encoding inside.
    match essence.starts_with("text/") && !matches!(essence, "text/html" | "text/xml") {
        true => format!("{essence}; charset=utf-8"),
        false => essence.to_owned(),
    }
}
