//! One config, as different editors save it.

use proxy_config::Config;

use crate::SITE;

#[test]
fn encodings_and_line_ends_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: &[u8]| {
        let file = folder.path().join("menshen.toml");
        std::fs::write(&file, bytes).unwrap();
        Config::load(&file)
    };
    let text = format!("# 门神\ndata_dir = \"数据\"\n{SITE}");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let clean = load(text.as_bytes()).unwrap();
    assert_eq!(clean.data_dir, folder.path().join("数据"));

    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &utf16] {
        assert_eq!(load(saved).unwrap(), clean);
    }
    for (other, line) in [
        (&b"\x7fELF\0\0"[..], 1),
        (&encoding_rs::GBK.encode(&text).0, 1),
        (b"# a\r\ndata_dir = \"Zug\xe4nge\"", 2),
    ] {
        let refusal = load(other).unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("line {line} is not UTF-8 text")),
            "{refusal}"
        );
    }
}
