//! Importing leave, rotas and holidays from files in the formats that users save.

use super::*;

async fn office() -> Node {
    let node = gates_in("UTC").start_unready().await;
    commands(&node, "people add 007 --name Ann\nshifts set default --hours mon-fri~09:00-18:00\nshifts set Night --hours 22:00-06:00").await;
    node
}

async fn import(node: &Node, line: &str, file: impl AsRef<[u8]>) -> Output {
    node.write("file", file);
    try_command(node, &format!("{line} file --json")).await
}

fn outcomes(output: &Output) -> Vec<String> {
    columns(
        &serde_json::from_str::<Value>(&output.stdout).unwrap()["rows"],
        &["outcome"],
    )
}

fn workbook(rows: &[&[&str]]) -> Vec<u8> {
    let mut book = rust_xlsxwriter::Workbook::new();
    let as_date = rust_xlsxwriter::Format::new().set_num_format("yyyy-mm-dd");
    let sheet = book.add_worksheet();
    for (cells, row) in rows.iter().zip(0..) {
        for (text, column) in cells.iter().zip(0..) {
            match text.parse::<jiff::civil::Date>() {
                Ok(date) => sheet.write_with_format(row, column, &date, &as_date),
                Err(_) => sheet.write(row, column, *text),
            }
            .unwrap();
        }
    }
    book.save_to_buffer().unwrap()
}

#[tokio::test]
async fn each_way_of_saving_leave_gives_the_same_and_a_preview_changes_nothing() {
    let node = office().await;
    let listed = async || {
        columns_of(
            &node,
            "leave list",
            &["id", "type", "from", "to", "starts_midday"],
        )
        .await
    };
    for file in [
        Vec::from("id,type,from,to\n007,annual,2099-01-19 pm,2099-01-21\n"),
        "\u{feff}Leave, January\r\n\r\nEmployee No.;Name;Leave Type;Start Date;End Date;Status\r\n007;Ann;ANNUAL;19.01.2099 PM;21.01.2099;Approved\r\n".into(),
        "工号\t请假类型\t开始日期\t结束日期\n００７\tannual\t2099年1月19日下午\t2099年1月21日\n".into(),
        workbook(&[&["ID", "Type", "From", "To", "Half"], &["007", "Annual", "2099-01-19", "", "pm"], &["007", "annual", "2099-01-20", "2099-01-21"]]),
    ] {
        assert!(outcomes(&import(&node, "leave import --dry-run", &file).await).iter().all(|it| it == "changed"));
        assert_eq!(listed().await, [""; 0]);

        assert!(import(&node, "leave import", &file).await.success);
        assert_eq!(listed().await, ["007 annual 2099-01-19 2099-01-21 true"]);
        assert!(outcomes(&import(&node, "leave import", &file).await).iter().all(|it| it == "unchanged"));
        command(&node, "leave cancel 007 2099-01-01 2099-01-31").await;
    }
}

#[tokio::test]
async fn a_row_that_is_unclear_is_refused_with_its_cause_and_the_rest_are_taken() {
    let node = office().await;
    let rows = [
        ("007,annual,2099-01-19,,1,Approved", "changed", "annual"),
        (
            "007,sick,2099-01-19,,1,Approved",
            "rejected",
            "cancel that first",
        ),
        ("7,sick,2099-01-20,,1,Approved", "rejected", "zeros"),
        ("007,sick,03/04/2099,,1,Approved", "rejected", "month first"),
        (
            "007,sick,2099-01-22,2099-01-21,1,Approved",
            "rejected",
            "before it begins",
        ),
        ("007,sick,2099-01-23,,0.5,Approved", "rejected", "which"),
        ("007,sick,2099-01-26,,1,Declined", "skipped", "Declined"),
        (
            "007,sick,2099-01-27,,1,",
            "rejected",
            "whether it is approved",
        ),
    ];
    let file = String::from_iter(rows.iter().map(|(row, ..)| format!("{row}\n")));

    let output = import(
        &node,
        "leave import",
        format!("id,type,from,to,days,status\n{file}"),
    )
    .await;

    assert!(!output.success);
    let said = columns(
        &serde_json::from_str::<Value>(&output.stdout).unwrap()["rows"],
        &["outcome", "detail"],
    );
    for ((_, outcome, why), said) in rows.iter().zip(said) {
        assert!(said.starts_with(outcome) && said.contains(why), "{said}");
    }
    let output = import(&node, "leave import", "id,name\n007,Ann\n").await;
    output.assert_fails_with("id, type and from");
}

#[tokio::test]
async fn a_rota_is_a_list_or_a_grid() {
    let node = office().await;
    for (flags, file) in [
        (
            "",
            Vec::from(
                "id,date,shift\n007,2099-01-19,night\n007,2099-01-20,OFF\n007,2099-01-21,7:00-15:00\n",
            ),
        ),
        (
            " --month 2099-01",
            "工号,姓名,19,20,21,22\n,,一,二,三,四\n007,Ann,Night,休,07:00~15:00,\n".into(),
        ),
        (
            "",
            workbook(&[
                &["Rota"],
                &["ID", "2099-01-19", "2099-01-20", "2099-01-21"],
                &["007", "Night", "-", "7am-3pm"],
            ]),
        ),
    ] {
        let output = import(&node, &format!("rota import{flags}"), &file).await;
        assert!(output.success, "{output:?}");

        let days = json_of(&node, "rota list --from 2099-01-19 --to 2099-01-22").await;
        assert_eq!(
            columns(&days, &["hours"]),
            ["22:00-06:00", "", "07:00-15:00", "09:00-18:00"]
        );
        command(&node, "rota set 007 2099-01-19 usual --to 2099-01-21").await;
    }
    let wrapped = import(
        &node,
        "rota import --month 2099-01",
        "id,31,1\n007,night,night\n",
    )
    .await;
    wrapped.assert_fails_with("after a later day");
    let output = import(&node, "rota import", "id,19\n007,night\n").await;
    output.assert_fails_with("--month");
}

#[tokio::test]
async fn holidays_come_from_a_table_or_icalendar_and_add_to_those_that_are_there() {
    let node = office().await;
    let event = |lines: &str| format!("BEGIN:VEVENT\n{lines}\nEND:VEVENT\n");
    let calendar = |events: &[&str]| {
        format!(
            "BEGIN:VCALENDAR\nVERSION:2.0\n{}END:VCALENDAR\n",
            String::from_iter(events.iter().map(|it| event(it)))
        )
    };
    let ics = calendar(&[
        "DTSTART;VALUE=DATE:20990205\nDTEND;VALUE=DATE:20990208\nSUMMARY:Spring\n  Festival",
        "DTSTART:20990214T090000\nDTEND:20990214T180000\nSUMMARY:春节 补班",
        "DTSTART;VALUE=DATE:20990401\nSUMMARY:April Fools\nDESCRIPTION:Observance\\nTo hide observances",
    ]);
    for file in [
        ics.clone().into_bytes(),
        "Holidays\nName;From;To;Type\nSpring;05.02.2099;07.02.2099;\n;14.02.2099;;Workday\n".into(),
        "2099-02-05..2099-02-07,Spring\n2099-02-14,补班\n".into(),
        workbook(&[
            &["日期", "名称"],
            &["2099-02-05"],
            &["2099-02-06"],
            &["2099-02-07"],
            &["2099-02-14", "调休上班"],
        ]),
    ] {
        command(
            &node,
            "calendars set default --holidays 2099-01-01 --workdays ,",
        )
        .await;
        let output = import(&node, "calendars import default", &file).await;
        assert!(output.success, "{output:?}");
        let expected = json!([{ "id": "default", "holidays": ["2099-01-01", "2099-02-05..2099-02-07"], "workdays": ["2099-02-14=mon"] }]);
        assert_eq!(json_of(&node, "calendars list").await, expected);
    }

    let unusual = "2099-05-04,Bridge day (not a workday)\n2099-12-24,Christmas Eve (half day)\n";
    let output = import(&node, "calendars import default", unusual).await;
    assert_eq!(outcomes(&output), ["changed", "rejected"]);
    assert!(output.stdout.contains("holiday 2099-05-04"));

    let yearly = calendar(&[
        "DTSTART;VALUE=DATE:20001123\nRRULE:FREQ=YEARLY;BYMONTH=11;BYDAY=4TH",
        "DTSTART;VALUE=DATE:20001123\nRRULE:FREQ=WEEKLY",
    ]);
    assert_eq!(
        outcomes(&import(&node, "calendars import us", yearly).await),
        ["changed", "rejected"]
    );
    let thanksgiving = jiff::civil::date(day(0).year() + 1, 11, 1)
        .nth_weekday_of_month(4, jiff::civil::Weekday::Thursday)
        .unwrap();
    assert_eq!(
        json_of(&node, "calendars list").await[1]["holidays"][1],
        thanksgiving.to_string()
    );
    let output = import(&node, "calendars import us", &ics[..90]).await;
    output.assert_fails_with("cut short");
    let output = import(
        &node,
        "calendars import us",
        "BEGIN:VCALENDAR\n".repeat(99_999),
    )
    .await;
    output.assert_fails_with("nested");
}

#[tokio::test]
async fn a_column_that_changes_a_rows_meaning_is_read_or_refused() {
    let node = office().await;
    for (line, file, expected) in [
        (
            "leave import",
            "id,type,from,approved\n007,annual,2099-01-19,no",
            "skipped",
        ),
        (
            "leave import",
            "id,type,from,genehmigt\n007,annual,2099-01-19,no",
            "head it approved",
        ),
        (
            "leave import",
            "id,type,from,days\n007,annual,2099-01-19,5",
            "several days, and no last one",
        ),
        (
            "leave import",
            "id,type,from,Ende\n007,annual,2099-01-19,23.01.2099",
            "D1 is not understood",
        ),
        (
            "rota import",
            "id,date,shift\n007,2099-01-19,Night\n007,2099-01-19,off",
            "row 2 gives them another",
        ),
        (
            "calendars import default",
            "date,name,isOffDay\n2099-01-17,春节,false",
            "workday 2099-01-17",
        ),
        (
            "calendars import default",
            "日期,节日,是否上班\n2099-01-19,春节,否",
            "holiday 2099-01-19",
        ),
        (
            "calendars import default",
            "date,name,frei\n2099-01-17,Fest,no",
            "head it workday",
        ),
    ] {
        let output = import(&node, &format!("{line} --dry-run"), file).await;
        assert_contains(&(output.stdout + &output.stderr), expected);
    }
}

#[tokio::test]
async fn long_leave_of_several_people_is_imported_whole_and_a_backward_range_buys_no_room() {
    let node = office().await;
    commands(&node, "people add 008 --name Bo\npeople add 009 --name Cy").await;
    let rows = |id, count| format!("{id},annual,2097-01-01,2099-01-31\n").repeat(count);
    let file = |rows: &[String]| format!("id,type,from,to\n{}", rows.concat());

    let output = import(
        &node,
        "leave import",
        file(&[
            rows("009", 1),
            rows("007", 1),
            rows("008", 1),
            rows("009", 1),
        ]),
    )
    .await;

    assert_eq!(
        outcomes(&output),
        ["changed", "changed", "changed", "unchanged"]
    );
    assert_eq!(
        columns_of(&node, "leave list --month 2099-01", &["id", "to"]).await,
        ["007 2099-01-31", "008 2099-01-31", "009 2099-01-31"]
    );
    let backward = "007,annual,2999-01-01,2000-01-01\n".repeat(3);
    let output = import(&node, "leave import", file(&[rows("007", 700), backward])).await;
    output.assert_fails_with("at most 500000 days");
}

#[tokio::test]
async fn a_row_that_would_shorten_or_move_leave_says_that_the_rest_stays() {
    let node = office().await;
    command(&node, "leave add 007 2099-01-10 2099-01-20 --type annual").await;
    for (rows, expected) in [
        (&["10,2099-01-12"][..], &["007 skipped"][..]),
        (&["15,2099-01-25"], &["007 rejected"]),
        (&["12,2099-01-10"], &["007 rejected"]),
        (&["10,2099-01-12", "13,2099-01-20"], &["007 unchanged"; 2]),
        (&["21,2099-01-22"], &["007 changed"]),
        (&["10,2099-01-23"], &["007 changed"]),
    ] {
        let rows = String::from_iter(rows.iter().map(|it| format!("007,Annual,2099-01-{it}\n")));

        let output = import(&node, "leave import", format!("id,type,from,to\n{rows}")).await;

        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(
            columns(&report["rows"], &["id", "outcome"]),
            expected,
            "{rows}"
        );
    }
    assert_eq!(
        columns_of(&node, "leave list --from 2099-01-01", &["from", "to"]).await,
        ["2099-01-10 2099-01-23"]
    );
}

#[tokio::test]
async fn a_rota_does_not_guess_at_a_shifts_days_off_and_ignores_spare_columns() {
    let node = office().await;
    let output = try_command(&node, "rota set 007 2099-02-02 default --to 2099-02-15").await;
    output.assert_fails_with("default is off on 2099-02-07");
    command(&node, "rota set 007 2099-02-07 default --to 2099-02-08").await;
    command(&node, "rota set 007 2099-02-09 night --to 2099-02-22").await;

    let line = "rota import --month 2099-02";
    let output = import(&node, line, "id,27,28,29,30,31\n007,off,night,night,,\n").await;
    output.assert_fails_with("has no day 29");
    assert!(
        import(&node, line, "id,27,28,29,30,31\n007,off,night,,,\n")
            .await
            .success
    );

    let planned = json_of(&node, "rota list --from 2099-02-27").await;
    assert_eq!(columns(&planned, &["kind"]), ["rest", "working"]);
}
