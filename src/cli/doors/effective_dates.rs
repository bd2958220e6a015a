//! The flags that give a change its dates.

use jiff::civil::Date;
use serde_json::json;

use crate::cli::admin_client::query;

#[derive(clap::Args, Default)]
pub struct Dating {
    /// The first day on which the change holds [default: today]
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    from: Option<Date>,
    /// The last, after which things are as they were
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    until: Option<Date>,
    /// Make it even though it alters past days, which are otherwise only shown
    #[arg(long)]
    confirm: bool,
}

impl Dating {
    pub fn route(&self, path: &str) -> String {
        let fields = json!({ "from": self.from, "until": self.until, "confirm": self.confirm.then_some(true) });
        query(path, fields).trim_end_matches('?').to_owned()
    }

    /// As in ` from 2027-01-04`. Empty if it names no day.
    pub fn days(&self) -> String {
        let named = [("from", self.from), ("until", self.until)];
        String::from_iter(
            named
                .iter()
                .filter_map(|(word, date)| Some(format!(" {word} {}", (*date)?))),
        )
    }
}
