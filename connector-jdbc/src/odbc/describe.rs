//! Asks the driver which columns a query has.

use merge_core::Result;
use odbc_api::ResultSetMetadata;
use odbc_api::handles::{AsStatementRef, Statement};
use odbc_api::sys::{Desc, SQLColAttribute, SqlDataType, SqlReturn};

use super::calls::Odbc;

/// A column as a driver describes it.
pub(crate) struct DriverColumn {
    pub(crate) name: String,
    /// Its type in ODBC's terms, and in the database's own in lower case.
    pub(crate) sql_type: SqlDataType,
    pub(crate) type_name: String,
    /// Its length or its precision, and the digits of its fraction.
    pub(crate) size: Option<i32>,
    pub(crate) digits: i32,
    pub(crate) is_unsigned: bool,
}

impl Odbc {
    /// Runs a query that has no rows.
    pub(crate) fn describe_result(&self, sql: &str) -> Result<Vec<DriverColumn>> {
        self.call(|odbc| {
            let Some(mut cursor) = odbc.execute(sql, (), None)? else { return Ok(Vec::new()) };
            let count = cursor.num_result_cols()?.unsigned_abs();
            let describe = |number: u16| {
                let data_type = cursor.col_data_type(number)?;
                Ok(DriverColumn {
                    name: cursor.col_name(number)?,
                    sql_type: data_type.data_type(),
                    type_name: type_name(&mut cursor, number),
                    size: data_type.column_size().and_then(|size| size.get().try_into().ok()),
                    digits: data_type.decimal_digits().into(),
                    is_unsigned: cursor.column_is_unsigned(number)?,
                })
            };
            (1..=count).map(describe).collect()
        })
    }
}

/// It is empty if the driver does not tell.
#[expect(unsafe_code, reason = "odbc-api has no call for this attribute")]
fn type_name(cursor: &mut impl AsStatementRef, number: u16) -> String {
    let (mut name, mut length, mut unused) = ([0_u8; 128], 0, 0);
    let (statement, room) = (cursor.as_stmt_ref().as_sys(), name.len() as i16);
    // SAFETY: the statement is borrowed and so is open, and the driver writes no more than `room` bytes.
    let outcome = unsafe {
        SQLColAttribute(
            statement,
            number,
            Desc::TypeName,
            name.as_mut_ptr().cast(),
            room,
            &raw mut length,
            &raw mut unused,
        )
    };
    let name = name.split(|byte| *byte == 0).next().filter(|_| outcome == SqlReturn::SUCCESS);
    String::from_utf8_lossy(name.unwrap_or_default()).to_lowercase()
}
