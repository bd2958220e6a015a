//! Parses a list of leave, with one row per absence.

use jiff::civil::Date;
use menshen_attendance::{Edit, Half, LeaveOrder};
use menshen_spreadsheet::Cell;

use super::{
    FROM, Outcome, PersonRow, ReadOptions, RowError, RowReader, TO, check_unread, column, day,
    id_column, is_date, is_one_of, is_yes_or_no,
};

const TYPE: &str =
    "leavetype absencetype typeofleave type kind leave category 请假类型 假期类型 假别 类型 假別";
const HALF: &str = "half halfday ampm period session 半天 时段 上下午";
const LENGTH: &str = "days numberofdays leavedays duration 天数 请假天数 时长";
const STATUS: &str = "status approval approvalstatus approved 是否批准 审批结果 审批状态 状态";
const NOTE: &str = "note notes comment comments reason remark remarks 备注 事由 请假事由";
const FIRST: &str = "first firsthalf 1sthalf am morning 上午";
const SECOND: &str = "second secondhalf 2ndhalf pm afternoon 下午";
const WHOLE: &str = "full fullday whole allday no n false 全天 否";
const APPROVED: &str = "approved accepted granted taken confirmed yes y true 是 同意 已同意 通过 已通过 已批准 批准 完成";
const NOT_APPROVED: &str = "rejected declined no n false denied refused cancelled canceled withdrawn pending requested submitted draft \
    否 拒绝 已拒绝 驳回 已驳回 撤销 已撤销 审批中 待审批";

pub fn read_leave(bytes: &[u8], read_options: &ReadOptions) -> Result<Vec<PersonRow>, String> {
    let is_header = |cells: &[Cell]| {
        id_column(cells)
            .and(column(cells, TYPE))
            .and(column(cells, FROM))
            .is_some()
    };
    let table = read_options.read_table(bytes, "the columns id, type and from", is_header)?;
    let id = id_column(&table.header.cells);
    let [kind, from, to, half, length, status, note] =
        [TYPE, FROM, TO, HALF, LENGTH, STATUS, NOTE].map(|it| column(&table.header.cells, it));
    let read = [id, kind, from, to, half, length, status, note];
    check_unread(&table, &read, "to", |it| to.is_none() && is_date(it))?;
    check_unread(&table, &read, "approved", |it| {
        status.is_none() && is_yes_or_no(it)
    })?;
    Ok(read_options.parse_rows(&table.rows, id, |cells| {
        let (person, said) = (cells.person(id)?, cells.text(status)?);
        if is_one_of(&said, NOT_APPROVED) {
            return Err(RowError(Outcome::Skipped, format!("its status is {said:?}; leave that is recorded already stays until `leave cancel`")));
        } else if status.is_some() && !is_one_of(&said, APPROVED) {
            return Err(cells.row_error(
                status,
                format!("{said:?} does not say whether it is approved"),
            ));
        }
        let (first, starts) =
            day_and_half(cells, from)?.ok_or_else(|| cells.row_error(from, "it has no first day"))?;
        let end = day_and_half(cells, to)?;
        let days = cells.text(length).ok().and_then(|it| it.parse::<f32>().ok());
        if end.is_none() && days.is_some_and(|it| it > 1.0) {
            return Err(cells.row_error(length, "it has several days, and no last one"));
        }
        let (last, ends) = end.unwrap_or((first, starts));
        let said = cells.text(half)?;
        let order = LeaveOrder {
            kind: cells.text(kind)?,
            from: first,
            to: Some(last),
            half: match parse_half(&said) {
                None if !(said.is_empty() || is_one_of(&said, WHOLE)) => {
                    return Err(cells.row_error(
                        half,
                        format!("{said:?} does not say which half; write am or pm"),
                    ));
                }
                half => half,
            },
            starts_midday: starts == Some(Half::Second),
            ends_midday: ends == Some(Half::First),
            note: Some(cells.text(note)?).filter(|it| !it.is_empty()),
        };
        // In a workbook, a fraction is an unreadable cell whose message starts with the number.
        let has_fraction = length
            .and_then(|it| cells.line.cells.get(it))
            .is_some_and(|cell| match cell {
                Cell::Text(text) | Cell::Unreadable(text) => {
                    text.contains(".5") || text.contains(",5")
                }
                Cell::Date(_) => false,
            });
        if has_fraction && order.half.is_none() && !order.starts_midday && !order.ends_midday {
            return Err(cells.row_error(
                length,
                "it has half a day, and does not say which; write am or pm after a date",
            ));
        }
        let edit = Edit::Leave(order);
        edit.check().map_err(RowError::rejected)?;
        Ok((person, vec![edit]))
    }))
}

fn parse_half(text: &str) -> Option<Half> {
    [(FIRST, Half::First), (SECOND, Half::Second)]
        .into_iter()
        .find_map(|(words, half)| is_one_of(text, words).then_some(half))
}

/// As in `2026-12-07 pm`.
fn day_and_half(
    cells: &RowReader<'_>,
    column: Option<usize>,
) -> Result<Option<(Date, Option<Half>)>, RowError> {
    let text = cells.text(column)?;
    let date = text.trim_end_matches(|c: char| c.is_alphabetic() && c != '日');
    match parse_half(&text[date.len()..]).filter(|_| !date.contains(':')) {
        Some(half) => Ok(Some((
            day(date, cells.order).map_err(|why| cells.row_error(column, why))?,
            Some(half),
        ))),
        None => Ok(cells.date(column)?.map(|date| (date, None))),
    }
}
