//! Calls DataFusion's functions, with their arguments in the types that they take.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion_common::ScalarValue;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::type_coercion::functions::fields_with_udf;
use datafusion_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use datafusion_functions::{crypto, datetime, encoding, math, regex, string, unicode};
use merge_core::{Error, Result};

use crate::value::{Argument, Context, Value, describe, fault, wrong};

/// The functions by their names and their other names.
static FUNCTIONS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let families = [crypto::functions, datetime::functions, encoding::functions, math::functions];
    let all = families.into_iter().chain([regex::functions, string::functions, unicode::functions]);
    let mut by_name = HashMap::new();
    for function in all.flat_map(|family| family()) {
        let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        by_name.extend(names.map(|name| (name.to_owned(), Arc::clone(&function))));
    }
    by_name
});
static OF_NUMBERS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(math::functions);

pub(crate) fn function(name: &str) -> Option<Arc<ScalarUDF>> {
    FUNCTIONS.get(name).cloned()
}

pub(crate) fn function_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().map(String::as_str)
}

impl Context<'_> {
    pub(crate) fn call(&self, function: &ScalarUDF, mut values: Vec<Value>) -> Result<Value> {
        let of_numbers = OF_NUMBERS.iter().any(|own| own.name() == function.name());
        if of_numbers {
            values = values.into_iter().map(|value| self.number(value)).collect::<Result<_>>()?;
        }
        if function.name() == "round" && values.iter().any(|value| value.data_type().is_floating()) {
            self.differs_in_spark("the rounding of a double")?;
        }
        if values.iter().any(|value| matches!(value.data_type(), DataType::Timestamp(_, Some(_)))) {
            self.zone()?;
        }
        let is_loose = of_numbers && values.iter().any(Value::is_loose);
        let values = self.as_taken_by(function, values)?;
        let result = self.compute(&values, |arguments, rows| {
            let result = invoke(function, arguments, rows)
                .map_err(|error| fault(format!("{} fails: {}", function.name(), error.find_root().message())))?;
            check_finite(function, &result, arguments).map(|()| result)
        })?;
        Ok(self.normalised(result)?.loose_if(is_loose))
    }

    /// The arguments in the types of the function's signature. Where that refuses them, a column of text may stand for
    /// a count, and any other value for its text.
    fn as_taken_by(&self, function: &ScalarUDF, values: Vec<Value>) -> Result<Vec<Value>> {
        let given: Vec<DataType> = values.iter().map(|value| value.data_type().clone()).collect();
        let as_count = |position: usize| {
            let is_count = position > 0 && !values[position].is_constant || given[position].is_decimal();
            if is_count { DataType::Int64 } else { given[position].clone() }
        };
        let with_counts: Vec<DataType> = (0..given.len()).map(as_count).collect();
        let first_as_text =
            |types: &[DataType]| [DataType::Utf8].into_iter().chain(types.iter().skip(1).cloned()).collect();
        let candidates = [given.clone(), with_counts.clone(), first_as_text(&given), first_as_text(&with_counts)];
        let taken = candidates.iter().filter(|types| types.len() == given.len());
        let taken = taken.into_iter().find_map(|types| fields_with_udf(&fields(types), function).ok());
        let taken = taken.ok_or_else(|| {
            let given: Vec<&str> = given.iter().map(describe).collect();
            wrong(format!("{} does not take ({})", function.name(), given.join(", ")))
        })?;
        let convert = |(value, field): (Value, &FieldRef)| match field.data_type() {
            own if own == value.data_type() => Ok(value),
            DataType::Float32 | DataType::Float64 => self.double(&self.number(value)?),
            text if text.is_string() => self.exactly(&self.text(value)?, text),
            number if number.is_numeric() => self.exactly(&self.number(value)?, number),
            // DataFusion asks for nanoseconds, which reach only from 1677 to 2262, but takes any unit.
            DataType::Timestamp(_, zone) => {
                let usual = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, zone.clone());
                let value = self.moment(value)?;
                if matches!(value.data_type(), DataType::Timestamp(..)) {
                    Ok(value)
                } else {
                    self.exactly(&value, &usual)
                }
            }
            other => self.exactly(&value, other),
        };
        values.into_iter().zip(&taken).map(convert).collect()
    }
}

fn fields(types: &[DataType]) -> Vec<FieldRef> {
    types.iter().map(|data_type| Arc::new(Field::new("", data_type.clone(), true))).collect()
}

fn invoke(function: &ScalarUDF, arguments: &[Argument], rows: usize) -> datafusion_common::Result<ArrayRef> {
    static CONFIGURATION: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
    let constant = |own: &Argument| own.is_constant.then(|| ScalarValue::try_from_array(&own.values, 0)).transpose();
    let constants: Vec<Option<ScalarValue>> = arguments.iter().map(constant).collect::<Result<_, _>>()?;
    let arg_fields = fields(&arguments.iter().map(|own| own.values.data_type().clone()).collect::<Vec<_>>());
    let scalar_arguments: Vec<Option<&ScalarValue>> = constants.iter().map(Option::as_ref).collect();
    let return_field = function
        .return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &scalar_arguments })?;
    let args = arguments.iter().zip(&constants).map(|(own, constant)| match constant {
        Some(constant) => ColumnarValue::Scalar(constant.clone()),
        None => ColumnarValue::Array(Arc::clone(&own.values)),
    });
    let (args, config_options) = (args.collect(), Arc::clone(&CONFIGURATION));
    function
        .invoke_with_args(ScalarFunctionArgs { args, arg_fields, number_rows: rows, return_field, config_options })?
        .into_array(rows)
}

/// Refuses an infinity or a NaN that has come of finite numbers.
fn check_finite(function: &ScalarUDF, result: &ArrayRef, arguments: &[Argument]) -> Result<(), Error> {
    let is_odd = |values: &ArrayRef, row: usize| {
        values.as_primitive_opt::<Float64Type>().is_some_and(|own| own.is_valid(row) && !own.value(row).is_finite())
    };
    let was_odd = |row: usize| arguments.iter().any(|own| is_odd(&own.values, if own.is_constant { 0 } else { row }));
    if result.data_type().is_floating() && (0..result.len()).any(|row| is_odd(result, row) && !was_odd(row)) {
        return Err(fault(format!("{} has no finite result", function.name())));
    }
    Ok(())
}
