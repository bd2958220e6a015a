//! Conversions to and from SQL values. Only the crate that defines a type may write these, so they
//! are here, behind the feature `sql`, which the store turns on.

/// Stores a newtype as the value inside it.
#[cfg(feature = "sql")]
#[macro_export]
macro_rules! sql_newtype {
    ($name:ident) => {
        impl rusqlite::ToSql for $name {
            fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
                self.0.to_sql(to)
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(
                value: rusqlite::types::ValueRef<'_>,
            ) -> rusqlite::types::FromSqlResult<Self> {
                rusqlite::types::FromSql::column_result(value).map(Self)
            }
        }
    };
}

#[cfg(not(feature = "sql"))]
#[macro_export]
macro_rules! sql_newtype {
    ($name:ident) => {};
}

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! sql_text {
    ($name:ident) => {
        #[cfg(feature = "sql")]
        impl rusqlite::ToSql for $name {
            fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
                self.to_string().to_sql(to)
            }
        }

        #[cfg(feature = "sql")]
        impl rusqlite::types::FromSql for $name {
            fn column_result(
                value: rusqlite::types::ValueRef<'_>,
            ) -> rusqlite::types::FromSqlResult<Self> {
                let parsed = value.as_str()?.parse::<Self>();
                parsed.map_err(|error| rusqlite::types::FromSqlError::Other(error.into()))
            }
        }
    };
}
pub(crate) use sql_text;
