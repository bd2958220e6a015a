//! The columns of a roster, and the ways in which people head them.

use crate::sheet::Cell;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Column {
    Id,
    Name,
    Group,
    Card,
    Consent,
    ValidFrom,
    ValidUntil,
    Campus,
    Shift,
    Status,
    Photo,
}

/// In lower case, and with only their letters and digits.
const HEADINGS: [(Column, &str); 11] = [
    (
        Column::Id,
        "id employeeid employeeno employeenumber staffid staffno personid 工号 员工号 员工工号 员工编号 人员编号 工號",
    ),
    (
        Column::Name,
        "name fullname employeename 姓名 名字 员工姓名",
    ),
    (
        Column::Group,
        "group groups department dept 部门 所属部门 分组 部門",
    ),
    (
        Column::Card,
        "card cards cardno cardnumber cardid 卡号 门禁卡号 卡號",
    ),
    (Column::Consent, "consent 同意 是否同意"),
    (Column::ValidFrom, "validfrom 有效期自 有效期从 生效日期"),
    (
        Column::ValidUntil,
        "validuntil validto expires expiry expirydate 有效期至 有效期 到期日 到期日期",
    ),
    (Column::Campus, "campus campuses 园区"),
    (Column::Shift, "shift 班次"),
    (Column::Status, "accessstatus 通行状态"),
    (Column::Photo, "photo photos picture 照片 相片"),
];

impl Column {
    pub fn of(heading: &Cell) -> Option<Self> {
        let Cell::Text(heading) = heading else {
            return None;
        };
        // As in "工号（必填）", "Valid until (yyyy-mm-dd)" and "姓名/Name".
        heading
            .split(['(', '（', '/', '\n'])
            .next()
            .and_then(|part| {
                let word = part.chars().filter(|c| c.is_alphanumeric());
                let word = word.collect::<String>().to_lowercase();
                let is_it = |words: &str| words.split(' ').any(|known| known == word);
                let known = HEADINGS.iter().find(|(_, words)| is_it(words));
                known.map(|(column, _)| *column)
            })
    }
}

pub fn is_header(cells: &[Cell]) -> bool {
    let has = |column| cells.iter().any(|cell| Column::of(cell) == Some(column));
    has(Column::Id) && has(Column::Name)
}
