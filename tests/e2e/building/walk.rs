//! From a messy roster and a zip of photos to a month's report, by commands alone.

use calamine::{Data, Reader, Xlsx, open_workbook};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::*;
use crate::recognition::photos::*;

/// Mimics a zip from Chinese Windows: file names are in GBK, with no encoding flag.
fn in_gbk(mut zip: Vec<u8>, ascii: &str, name: &str) -> Vec<u8> {
    let name = encoding_rs::GBK.encode(name).0;
    while let Some(at) = memchr::memmem::find(&zip, ascii.as_bytes()) {
        zip[at..at + ascii.len()].copy_from_slice(&name);
    }
    zip
}

#[tokio::test]
async fn a_manager_gets_from_a_spreadsheet_to_a_report() {
    let roster = "2026年员工名单;;;\r\n\r\n工号;姓名;部门;卡号;同意;有效期至;照片;电话\r\n\
        007;张伟;研发;0004512345;是;2099年1月31日;张伟;1\r\n;;;\r\n\
        008;=1+1;保安;;是;长期\r\n\
        009;李娜;研发;99;否\r\n\
        010;王芳;研发;;是;03/04/2099\r\n";
    let photos = zip_of(&[
        ("all/team/@@@@.JPG", &drawing(ANN, 1)),
        ("__MACOSX/all/._008.jpg", b"not a photo"),
        ("all/008/a.jpg", &drawing(BOB, 1)),
        ("all/008_side.jpeg", &drawing(BOB, 2)),
        ("all/009.jpg", &drawing(STRANGER, 1)),
    ]);
    let node = (Node::with_models(Models::Synthetic).recognition("time_zone = 'Asia/Shanghai'"))
        .file("staff.csv", encoding_rs::GBK.encode(roster).0)
        .file("photos.zip", in_gbk(photos, "@@@@", "张伟"))
        .start()
        .await;

    let import = "people import staff.csv --photos photos.zip --encoding gbk";
    let dry = try_command(&node, &format!("{import} --dry-run")).await;
    assert_contains(&dry.stdout, "Row 8, cell F8: rejected");
    assert!(!dry.success, "{dry:?}");
    assert_contains(&dry.stdout, "3 added");
    assert_contains(&dry.stdout, "Photos: 3 found");
    assert_eq!(json_of(&node, "people list").await, serde_json::json!([]));
    command(&node, &format!("{import} --date-order dmy")).await;
    assert_eq!(
        columns_of(
            &node,
            "people list",
            &["id", "name", "photos", "valid_until"]
        )
        .await,
        [
            "007 张伟 1 2099-01-31",
            "008 =1+1 2 null",
            "009 李娜 0 null",
            "010 王芳 0 2099-04-03"
        ]
    );

    let today = TimeZone::get("Asia/Shanghai")
        .unwrap()
        .to_datetime(Timestamp::now())
        .date();
    let [first, second, holiday] = [6, 5, 4].map(|days| today - jiff::Span::new().days(days));
    for line in [
        "zones set default --liveness off".to_owned(),
        format!("calendars set default --holidays {holiday}"),
        "shifts set default --hours 09:00-18:00 --grace-minutes 5".to_owned(),
        "shifts set night --hours 22:00-06:00 --groups 保安".to_owned(),
        format!("people set 010 --valid-from {today}"),
    ] {
        command(&node, &line).await;
    }
    let entrance = gate(&node, "12 --direction in --counts-attendance").await;
    let exit = gate(&node, "13 --direction out --purpose attendance").await;
    let (ann, bob, nothing) = (drawing(ANN, 2), drawing(BOB, 3), bytes::Bytes::new());
    // Out of order, as gates that were offline would send them.
    for (gate, day, time, card, face, who) in [
        (&exit, first, "18:30", "", &ann, "007"),
        (&entrance, first, "08:41", "", &ann, "007"),
        (&entrance, first, "12:50", "&card=4512345", &nothing, "007"),
        (&entrance, second, "09:20", "", &ann, "007"),
        (&entrance, first, "21:55", "", &bob, "008"),
        (&exit, second, "05:30", "", &bob, "008"),
        (&entrance, first, "09:04", "&card=99", &nothing, "009"),
    ] {
        let query = format!("captured_at={day}T{time}:00%2B08:00{card}");
        assert_eq!(
            present(gate, &query, face.clone()).await,
            format!("matched {who}")
        );
    }
    command(
        &node,
        &format!("attendance correct 009 {first} --out 18:00 --note @forgot"),
    )
    .await;
    command(
        &node,
        &format!("attendance correct 009 {second} --excused --note ill"),
    )
    .await;

    let found = json_of(&node, &format!("events --gate 12 --at {first}T08:41")).await;
    assert_eq!(
        columns(&found, &["person"]),
        [r#"{"id":"007","name":"张伟"}"#]
    );
    let report = format!("attendance --from {first} --to {holiday}");
    command(&node, &format!("{report} --out report.csv")).await;
    let rows = [
        "\u{feff}id,name,group,shift,date,status,first_in,last_out,late_minutes,early_minutes,worked_minutes,correction".to_owned(),
        format!("007\t,张伟,研发,default,{first},present,{first} 08:41:00,{first} 18:30:00,0,0,589,"),
        format!("007\t,张伟,研发,default,{second},missing_out,{second} 09:20:00,,20,0,0,"),
        format!("008\t,'=1+1,保安,night,{first},present,{first} 21:55:00,{second} 05:30:00,0,30,455,"),
        format!("008\t,'=1+1,保安,night,{second},absent,,,0,0,0,"),
        format!("009\t,李娜,研发,default,{first},present,{first} 09:04:00,{first} 18:00:00,0,0,536,'@forgot"),
        format!("009\t,李娜,研发,default,{second},excused,,,0,0,0,ill"),
    ];
    let csv = node.read("report.csv");
    let first_columns = |line: &str| {
        Vec::from_iter(line.split(',').take(12))
            .join(",")
            .replace('"', "")
    };
    assert_eq!(
        Vec::from_iter(csv.split_terminator("\r\n").map(first_columns)),
        rows
    );
    let table = command(&node, &report).await.stdout;
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    for part in [
        "missing_out 09:20",
        "present (check: unpaired_punch) 08:41",
        "21:55 05:30 on ",
    ] {
        assert!(words.contains(part), "{table}");
    }

    command(&node, &format!("{report} --out report.xlsx")).await;
    let mut book: Xlsx<_> = open_workbook(node.path("report.xlsx")).unwrap();
    let days = book.worksheet_range("Days").unwrap();
    let totals = book.worksheet_range("Totals").unwrap();
    assert_eq!(
        days[3][..2],
        ["008", "=1+1"].map(|text| Data::String(text.into()))
    );
    assert!(matches!(days[3][7], Data::DateTime(time) if time.to_ymd_hms_milli().3 == 5));
    assert!(book.worksheet_formula("Days").unwrap().is_empty());
    assert_eq!(
        totals[1][4..14],
        [2, 2, 0, 0, 1, 1, 0, 20, 0, 589].map(|it| Data::Float(it.into()))
    );
}
