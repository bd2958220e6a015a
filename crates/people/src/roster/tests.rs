//! Tests of roster parsing, with files as people really save them.

use menshen_access::{Moment, Person, PersonKey, Profile, Status};
use menshen_spreadsheet::{Encodings, cell_name};
use menshen_store::testing::profile;
use menshen_text::dates::DateOrder;
use proptest::prelude::*;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use super::rows::Entry;
use super::*;

/// Each row's id and entry, or its cell and problem.
fn read(bytes: &[u8]) -> Vec<Result<(String, Entry), String>> {
    read_as(bytes, &ReadOptions::default())
}

fn read_as(bytes: &[u8], read_options: &ReadOptions) -> Vec<Result<(String, Entry), String>> {
    let rows = Roster::read(bytes, read_options).unwrap().rows.into_iter();
    let gist = |row: rows::Row| match row.entry {
        Ok(entry) => Ok((row.id.unwrap().as_str().to_owned(), entry)),
        Err(it) => Err(format!(
            "{} {}",
            cell_name(row.number, it.column.unwrap()),
            it.problem
        )),
    };
    rows.map(gist).collect()
}

fn refusal(bytes: &[u8]) -> String {
    Roster::read(bytes, &ReadOptions::default())
        .err()
        .unwrap()
        .to_string()
}

const CLEAN: &str = "id,name,group,card,consent,valid_until\n007,\"Zoë, Müller\",R&D,0042,yes,2099-01-31\n8,Bo,,,no,\n";

#[test]
fn every_way_of_saving_gives_the_same_people() {
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let chinese = "员工名单\n\n工号（必填）\t姓名\t部门\t卡号\t同意\t有效期至\t备注\n007\tZoë, Müller\tR&D\t0042\t是\t2099年1月31日\n\t\n8\tBo\t无\t-\t否\t长期";
    for variant in [
        CLEAN.replace('\n', "\r").into_bytes(),
        format!("\u{feff}sep=,\r\n{}", CLEAN.replace('\n', ",,\r\n\r\n")).into_bytes(),
        CLEAN.replace("\n8", "\nID,Name\n8").replace("007", "\"=\"\"007\"\"\"").replace("0042", "'0042").into_bytes(),
        "```\n| Employee ID | NAME |Dept|Card No.|Consent|Valid_Until\n|---|:--|\n|007 |Zoë, Müller|R&D|００４２|TRUE|31 Jan 2099\n|8|Bo||N/A|0\n```".into(),
        chinese.into(),
        wide(&format!("\u{feff}{chinese}"), u16::to_be_bytes),
        wide(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
    ] {
        assert_eq!(read(&variant), read(CLEAN.as_bytes()), "{}", variant.escape_ascii());
    }
}

#[test]
fn a_doubtful_value_is_refused_by_its_cell() {
    for (row, fault) in [
        (",Ann", "A4 the id is missing"),
        ("1,Again", "A4 row 2 has this id"),
        ("2,Ann,042", "C4 row 2 has this card"),
        ("2,Ann,4.5E+11", "C4 a spreadsheet has turned it"),
        ("2.0,Ann", "A4 a spreadsheet has turned it"),
        ("2,Ann,,maybe", "D4 \"maybe\" is not yes or no"),
        (
            "2,Ann,,,03/04/2099",
            "E4 \"03/04/2099\" could have the day or the month first",
        ),
        ("2,Ann,,,,more", "F4 it has no heading"),
        ("2,???", "B4 \"???\" has lost characters"),
        ("2,\"Ann\n3,Bo", "B4 it runs over several lines"),
        ("合计,2", "A4 it is a total"),
    ] {
        let rows =
            read(format!("id,name,card,consent,valid_until\n1,First,42\n\n{row}\n").as_bytes());
        assert!(
            matches!(&rows[..], [Ok(_), Err(found)] if found.starts_with(fault)),
            "{rows:?}"
        );
    }
    assert!(refusal(b"id,name,\xe5\xa7\x93\xe5\x90\x8d").contains("B1 and C1 mean the same"));
    assert!(
        refusal(b"id,name,valid_from\n\nid,name,valid_until").contains("row 3 begins a second")
    );
    assert!(refusal(b"a,b\n1,2").contains("no row with the headings"));
    assert!(refusal(b"\xd0\xcf\x11\xe0").contains("old .xls"));
    assert!(
        refusal(format!("id,name{}", "\n1,a".repeat(100_001)).as_bytes())
            .contains("over 100000 rows")
    );
}

#[test]
fn another_encoding_is_refused_by_its_line_until_it_is_named() {
    for (label, name) in [
        ("windows-1252", "João"),
        ("shift_jis", "山田太郎"),
        ("big5", "陳大文"),
        ("euc-kr", "김철수"),
        ("windows-1250", "Łukasz Woźniak"),
        ("windows-1254", "Şükrü Işık"),
        ("gbk", "张伟"),
    ] {
        let text = format!("id,name\r\n1,Ann\r\n2,{name}\r\n");
        let bytes = encoding_rs::Encoding::for_label(label.as_bytes())
            .unwrap()
            .encode(&text)
            .0;
        let why = refusal(&bytes);
        assert!(why.contains("line 3 is not UTF-8"), "{why}");
        assert!(why.contains("--encoding"), "{why}");

        let (own, clean) = (label.parse().ok(), read(text.as_bytes()));
        let read_options = |named, usual| ReadOptions {
            encodings: Encodings {
                explicit: named,
                fallback: usual,
            },
            ..ReadOptions::default()
        };
        assert_eq!(read_as(&bytes, &read_options(own, None)), clean);
        assert_eq!(read_as(&bytes, &read_options(None, own)), clean);
        assert_eq!(read_as(text.as_bytes(), &read_options(None, own)), clean);
    }
}

#[test]
fn the_headings_of_hr_are_read_and_any_other_can_be_mapped() {
    let clean = read("id,name,valid_from,valid_until,access_status\n1,Ann Lee,2020-01-15,2026-03-31,suspended\n2,张伟,,,active".as_bytes());
    assert_eq!(
        clean[0].as_ref().unwrap().1.update.status,
        Some(Status::Suspended)
    );
    for text in [
        "Emp No,First Name,Last Name,Hire Date,Termination Date,Status\n1,Ann,Lee,15-Jan-20,31-Mar-26,Terminated\n2,伟,张,,,On leave",
        "工号,姓名,入职日期,离职日期,有效期至,在职状态\n1,Ann Lee,2020年1月15日,2026/3/31,2030/1/1,离职\n2,张伟,,,,在职",
    ] {
        assert_eq!(read(text.as_bytes()), clean, "{text}");
    }

    let odd =
        b"ID,Personnel,Who,In,Out,Standing,Status\n9,1,Ann Lee,2020-01-15,2026-03-31,left,married";
    let mapped = |text: &str| ReadOptions {
        mapping: text.parse().unwrap(),
        ..ReadOptions::default()
    };
    let read_options =
        mapped("personnel=id;Who=name;In=valid_from;Out=valid_until;Standing=status;Status=ignore");
    assert_eq!(read_as(odd, &read_options), clean[..1]);
    assert!(
        read_as(odd, &mapped("Who=name"))[0]
            .as_ref()
            .is_err_and(|it| it.starts_with("G2 \"married\""))
    );
    let unknown = Roster::read(odd, &mapped("Who=name;Badge=card"))
        .err()
        .unwrap();
    assert_eq!(unknown.to_string(), "the roster has no heading \"Badge\"");
}

#[test]
fn a_workbooks_cells_are_read_as_they_are_shown_or_refused() {
    let format = |code| Format::new().set_num_format(code);
    let mut book = Workbook::new();
    book.add_worksheet().write(0, 0, "Notes").unwrap();
    let sheet = book.add_worksheet();
    sheet
        .write_row(1, 1, ["id", "name", "group", "card", "valid until"])
        .unwrap();
    sheet.write_column(2, 2, ["a", "b", "c", "d", "e"]).unwrap();
    sheet
        .merge_range(2, 3, 3, 3, "Lab", &Format::new())
        .unwrap();
    sheet.write_with_format(2, 1, 7, &format("000")).unwrap();
    sheet.write_column(3, 1, [8, 9]).unwrap();
    sheet
        .write_with_format(5, 1, 10, &format("\"E\"000"))
        .unwrap();
    let day = ExcelDateTime::from_ymd(2099, 1, 31).unwrap();
    sheet.write_with_format(6, 1, &day, &format("m-d")).unwrap();
    sheet
        .write_with_format(2, 5, &day, &format("yyyy\"年\"m\"月\"d\"日\""))
        .unwrap();
    sheet
        .write_column(3, 4, [451_234_567_890.0, 1.234_567_890_123_456_7e17])
        .unwrap();

    let rows = read(&book.save_to_buffer().unwrap());

    let same = b"id,name,group,card,valid_until\n007,a,Lab,,2099-01-31\n8,b,Lab,451234567890,";
    assert_eq!(rows[..2], read(same));
    for (row, fault) in rows[2..].iter().zip([
        "E5 1234",
        "B6 10 is shown as",
        "B7 the spreadsheet has made",
    ]) {
        assert!(
            row.as_ref().is_err_and(|it| it.starts_with(fault)),
            "{row:?}"
        );
    }
    book.add_worksheet()
        .write_row(0, 0, ["id", "name"])
        .unwrap();
    let two = book.save_to_buffer().unwrap();
    assert!(refusal(&two).contains("\"Sheet2\" and \"Sheet3\""));
    assert_eq!(
        Roster::read(
            &two,
            &ReadOptions {
                sheet: Some("Sheet2".into()),
                ..ReadOptions::default()
            }
        )
        .unwrap()
        .rows
        .len(),
        5
    );
}

#[test]
fn dates_have_many_spellings_and_some_are_refused() {
    let parse = Moment::parse_lenient;
    let spellings = "2099-01-31|2099/1/31|2099.1.31|20990131|２０９９年１月３１日|31.01.2099|31/1/2099|1/31/2099|\
        31-Jan-2099|January 31st, 2099|31st Jan 2099|2099-01-31 00:00:00|2099-01-31T23:59:59|1/31/2099 12:00:00 AM";
    for text in spellings.split('|') {
        assert_eq!(parse(text, None), "2099-01-31".parse(), "{text}");
    }
    assert_eq!(parse("2099/1/31 8:30", None), "2099-01-31T08:30".parse());
    for text in [
        "15-Jan-20",
        "2020/1/15",
        "15.01.2020",
        "２０２０年１月１５日",
    ] {
        let day = Ok(Moment::Day(jiff::civil::date(2020, 1, 15)));
        assert_eq!(
            [parse(text, None), text.parse()],
            [day.clone(), day],
            "{text}"
        );
    }
    for text in
        "3/4/2099|3-4-2099|31/01/99|31/01/27|31-Jan-99|72716|2099-02-30|2099-01|13/13/2099|soon"
            .split('|')
    {
        assert!(
            parse(text, None).is_err_and(|why| why.contains(text)),
            "{text}"
        );
    }
    assert_eq!(
        parse("3/4/2099", Some(DateOrder::Dmy)),
        "2099-04-03".parse()
    );
    assert_eq!(
        parse("3/4/2099", Some(DateOrder::Mdy)),
        "2099-03-04".parse()
    );
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    #[test]
    fn an_export_imports_unchanged(
        id in "0{0,3}[1-9][0-9]{0,15}|[A-Z]-[0-9]{1,3}",
        name in "[=+@张a\"][ ,;\"=é伟1-]{0,6}[a-z]",
        until in "2099-01-31|2099-01-31T08:30|2099-01-31T08:30Z",
    ) {
        let profile = Profile {
            name,
            groups: ["=a", "研发, 一"].map(|it| it.parse().unwrap()).into(),
            cards: ["0012", "1E5"].map(|it| it.parse().unwrap()).into(),
            valid_until: until.parse().ok(),
            ..profile(&id)
        };
        let people = [Person { key: PersonKey([0; 16]), profile: profile.clone(), photos: 0 }];
        let workbook = menshen_spreadsheet::xlsx(vec![sheet(&people)], &std::env::temp_dir());
        for file in [menshen_spreadsheet::csv(sheet(&people)).unwrap(), workbook.unwrap()] {
            let (found, entry) = read(&file).remove(0).unwrap();
            let blank = Profile::new(found.parse().unwrap(), String::new());
            prop_assert_eq!(&entry.update.apply_to(blank, jiff::Timestamp::UNIX_EPOCH), &profile);
        }
    }

    #[test]
    fn no_text_is_a_panic_or_a_row_without_a_verdict(body in "[0-9a,;\"\n\t=':/.年Té -]{0,80}") {
        let text = format!("id,name,valid_until,card\n{body}");
        for row in Roster::read(text.as_bytes(), &ReadOptions::default()).unwrap().rows {
            prop_assert!(row.entry.is_err() || row.id.is_some());
            prop_assert!((2..=text.lines().count()).contains(&row.number));
        }
        let _ = Moment::parse_lenient(&body, None);
    }
}
