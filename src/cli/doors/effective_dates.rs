//! The flags that set the dates on which a change applies.

use jiff::civil::Date;
use serde_json::json;

use crate::cli::admin_client::query;

#[derive(clap::Args, Default)]
pub struct EffectiveDates {
    /// The first day on which the change applies [default: today]
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    from: Option<Date>,
    /// The last day on which the change applies; the previous settings then return
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    until: Option<Date>,
    /// Apply the change even if it alters past days; otherwise those are only previewed
    #[arg(long)]
    confirm: bool,
}

impl EffectiveDates {
    pub fn route(&self, path: &str) -> String {
        let fields = json!({ "from": self.from, "until": self.until, "confirm": self.confirm.then_some(true) });
        query(path, fields).trim_end_matches('?').to_owned()
    }

    /// Such as ` from 2027-01-04`. Empty if no date is set.
    pub fn describe(&self) -> String {
        let named = [("from", self.from), ("until", self.until)];
        String::from_iter(
            named
                .iter()
                .filter_map(|(word, date)| Some(format!(" {word} {}", (*date)?))),
        )
    }
}
