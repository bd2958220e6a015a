//! The columns of a roster, and the headings recognised for each.

use std::str::FromStr;

use menshen_spreadsheet::Cell;
use menshen_text::normalize_name;

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RosterField)]
pub enum Column {
    Id,
    Name,
    FirstName,
    LastName,
    Group,
    Card,
    Consent,
    ValidFrom,
    ValidUntil,
    Campus,
    Shift,
    Status,
    /// A status as yes or no.
    #[serde(rename = "active")]
    IsActive,
    Photo,
}

pub const ID_HEADINGS: &str = "employeeid employeeno employeenumber empid empno staffid staffno staffnumber personid \
    工号 员工号 员工工号 员工编号 人员编号 工號 員工編號 id";

/// In lower case, with only letters and digits.
const HEADINGS: [(Column, &str); 14] = [
    (Column::Id, ID_HEADINGS),
    (
        Column::Name,
        "name fullname employeename 姓名 名字 员工姓名 員工姓名",
    ),
    (Column::FirstName, "firstname givenname forename 名"),
    (Column::LastName, "lastname surname familyname 姓 姓氏"),
    (
        Column::Group,
        "group groups department dept 部门 所属部门 分组 部門",
    ),
    (
        Column::Card,
        "card cards cardno cardnumber cardid 卡号 门禁卡号 卡號",
    ),
    (Column::Consent, "consent 同意 是否同意"),
    (
        Column::ValidFrom,
        "validfrom hiredate dateofhire datehired hired startdate joindate joiningdate dateofjoining \
         datejoined joined firstday employmentstartdate 有效期自 有效期从 生效日期 入职日期 入职时间 \
         入职日 到岗日期 入職日期 到職日 到職日期",
    ),
    (
        Column::ValidUntil,
        "validuntil validto expires expiry expirydate terminationdate dateoftermination termdate \
         enddate leavingdate dateofleaving dateleft exitdate separationdate lastday lastworkingday \
         lastworkingdate lastdayworked employmentenddate 有效期至 有效期 到期日 到期日期 离职日期 \
         离职时间 离职日 最后工作日 離職日期 離職日",
    ),
    (Column::Campus, "campus campuses 园区"),
    (Column::Shift, "shift 班次"),
    (
        Column::Status,
        "accessstatus status employmentstatus employeestatus 通行状态 状态 在职状态 员工状态 人员状态 \
         狀態 在職狀態",
    ),
    (Column::IsActive, "active isactive 是否在职 是否在職"),
    (Column::Photo, "photo photos picture 照片 相片"),
];
const FIELDS: &str = "id, name, first_name, last_name, group, card, consent, valid_from, \
    valid_until, campus, shift, status, active, photo or ignore";

fn normalize_heading(heading: &str) -> String {
    normalize_name(heading)
        .to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

impl Column {
    fn from_heading(heading: &str) -> Option<Self> {
        // As in "工号（必填）", "Valid until (yyyy-mm-dd)" and "姓名/Name".
        let normalize_heading = normalize_heading(heading.split(['(', '（', '/', '\n']).next()?);
        let known = HEADINGS
            .iter()
            .find(|(_, words)| words.split(' ').any(|it| it == normalize_heading));
        known.map(|(column, _)| *column)
    }

    /// Repeated columns are combined, or the strictest value wins.
    pub fn may_repeat(self) -> bool {
        matches!(
            self,
            Self::Group | Self::Card | Self::ValidFrom | Self::ValidUntil | Self::Status
        )
    }
}

/// An operator's mapping of headings to columns, such as `Badge=card;Notes=ignore`.
#[derive(Debug, Clone, Default)]
pub struct ColumnMapping(Vec<(String, Option<Column>)>);

impl FromStr for ColumnMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pair = |pair: &str| {
            let wrong = || format!("{pair:.100?} is not HEADING=FIELD, where a field is {FIELDS}");
            let (heading, field) = pair.rsplit_once(['=', '＝']).ok_or_else(wrong)?;
            let column = (normalize_heading(field) != "ignore")
                .then(|| Column::from_heading(field).ok_or_else(wrong));
            Ok((heading.trim().to_owned(), column.transpose()?))
        };
        let pairs = text
            .split([';', '\n'])
            .filter(|pair| !pair.trim().is_empty());
        pairs.map(pair).collect::<Result<_, _>>().map(Self)
    }
}

impl ColumnMapping {
    /// `Some(None)` means that the column is to be ignored.
    pub fn explicit_column(&self, heading: &Cell) -> Option<Option<Column>> {
        let Cell::Text(heading) = heading else {
            return None;
        };
        let mapped = self
            .0
            .iter()
            .find(|(it, _)| normalize_heading(it) == normalize_heading(heading));
        mapped.map(|(_, column)| *column)
    }

    /// An explicit mapping overrides a recognised heading for the same column.
    pub fn column(&self, heading: &Cell) -> Option<Column> {
        let is_free =
            |it: &Column| it.may_repeat() || self.0.iter().all(|(_, mapped)| *mapped != Some(*it));
        self.explicit_column(heading)
            .unwrap_or_else(|| match heading {
                Cell::Text(heading) => Column::from_heading(heading).filter(is_free),
                _ => None,
            })
    }

    pub fn is_header(&self, cells: &[Cell]) -> bool {
        let has = |column| cells.iter().any(|cell| self.column(cell) == Some(column));
        has(Column::Id) && (has(Column::Name) || has(Column::FirstName) && has(Column::LastName))
    }

    /// The first mapped heading that the header lacks.
    pub fn first_unmatched(&self, header: &[Cell]) -> Option<&str> {
        let has = |heading: &str| {
            header
                .iter()
                .any(|it| matches!(it, Cell::Text(it) if normalize_heading(it) == normalize_heading(heading)))
        };
        self.0
            .iter()
            .map(|(heading, _)| &**heading)
            .find(|it| !has(it))
    }
}
