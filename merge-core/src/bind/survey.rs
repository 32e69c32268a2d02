//! Decides how each text column is read, and the type of a new one, from all of its values.
//!
//! A first pass clears the columns that are spelt plainly. The others are read in both ways that they could be
//! meant, and the way that fails less wins. If neither does and the two disagree, the user has to say.

use std::collections::BTreeMap;

use arrow::array::{AsArray, StringArray};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field};
use rayon::prelude::*;

use super::order::check_one_kind;
use super::rivals::Score;
use crate::cast::{BytesSpelling, Guesses, Reading, TypeGuess, cast_exactly, is_year_first, plain_type, to_type};
use crate::contract::{Column, Error, Name, Result, positions, suggest};
use crate::input::{Hint, Spool, is_free_text, is_untyped};
use crate::spec::{ByteSpelling, DecimalMark, Event, Markers, Write};

/// What is known of one incoming column.
#[derive(Clone, Default)]
pub(crate) struct Surveyed {
    pub(crate) guess: TypeGuess,
    pub(crate) reading: Reading,
    /// What its values are for, if they are still to be looked at.
    target: Option<Target>,
    /// Whether the cells of deletes are not read, and so say nothing.
    skips_deletes: bool,
    /// Whether something speaks for a point that groups digits: the file's separator, or a column of whole numbers.
    doubts_points: bool,
    /// Whether it is surveyed only for what it shows of the others, so that its own doubts do not matter.
    is_bystander: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Number,
    Moment,
    /// A column whose type is to be guessed.
    Open,
}

/// Decides how each of the input's columns is read. The columns among the `known` ones have their types. Others get a
/// guess if the write `adds_columns`, or orders by them. `earlier` is what the table remembers of its columns.
pub(crate) fn survey(
    spool: &Spool,
    write: &Write,
    known: &[Column],
    adds_columns: bool,
    earlier: &BTreeMap<String, Guesses>,
) -> Result<Vec<Surveyed>> {
    survey_for(spool, write, known, adds_columns, earlier, None)
}

/// The guess and the reading of the column at one `position`, before the input has been shaped.
pub(crate) fn survey_one(
    spool: &Spool,
    write: &Write,
    known: &[Column],
    earlier: &BTreeMap<String, Guesses>,
    position: usize,
) -> Result<(TypeGuess, Reading)> {
    let mut write = write.clone();
    write.column_format.retain(|name, _| !positions(&spool.schema, [name]).is_empty());
    write.sequence.clear();
    let Surveyed { guess, reading, .. } =
        survey_for(spool, &write, known, true, earlier, Some(position))?.swap_remove(position);
    Ok((guess, reading))
}

fn survey_for(
    spool: &Spool,
    write: &Write,
    known: &[Column],
    adds_columns: bool,
    earlier: &BTreeMap<String, Guesses>,
    only: Option<usize>,
) -> Result<Vec<Surveyed>> {
    let names: Vec<&String> = spool.schema.fields().iter().map(|field| field.name()).collect();
    let mut formats = vec![None; names.len()];
    for (name, format) in write.column_format.iter().filter(|_| !names.is_empty()) {
        let missing = || {
            Error::schema(
                format!("--column-format names `{name}`, which is not a column of the input"),
                suggest(name, &names),
            )
        };
        formats[Name::parse(name).find(&names)?.ok_or_else(missing)?] = Some(format);
    }
    let [key, sequence] = [&write.key, &write.sequence].map(|wanted| positions(&spool.schema, wanted));
    let table_names: Vec<&str> = known.iter().map(Column::name).collect();
    let mut columns = Vec::new();
    for (position, (field, format)) in spool.schema.fields().iter().zip(formats).enumerate() {
        let own = Name::literal(field.name()).find(&table_names).ok().flatten().map(|column| &known[column]);
        let stored = own.map(Column::data_type);
        let mut column = Surveyed::new(field, stored, adds_columns || sequence.contains(&position), format, write);
        if let Some(earlier) = own.and_then(|own| earlier.get(own.name())) {
            column.follow(*earlier, spool.guesses[position]);
        }
        let skips_deletes = stored.is_some() && !key.contains(&position) && !sequence.contains(&position);
        column.reading.bytes = match write.bytes {
            Some(ByteSpelling::Hex) => Some(BytesSpelling::Hex),
            Some(ByteSpelling::Base64) => Some(BytesSpelling::Base64),
            Some(ByteSpelling::Text) => Some(BytesSpelling::Text),
            None => spool.provenance.is_from_files.then_some(BytesSpelling::Unknown),
        };
        columns.push(Surveyed { skips_deletes, is_bystander: only.is_some_and(|own| own != position), ..column });
    }

    let looked_at: Vec<usize> = (0..columns.len()).filter(|&column| columns[column].target.is_some()).collect();
    let mut unseen = looked_at.clone();
    unseen.retain(|&column| !spool.guesses[column].is_some_and(|guess| columns[column].takes(guess)));
    let plain =
        fold(spool, write, &columns, &unseen, |column, texts| columns[column].plain_guess(texts), TypeGuess::and)?;
    unseen.iter().zip(plain).for_each(|(&column, guess)| columns[column].guess = guess);
    let (odd, plain): (Vec<usize>, Vec<usize>) = looked_at.iter().partition(|&&column| {
        matches!(columns[column].guess, TypeGuess::Text) || columns[column].reading.overrides_plain_text()
    });
    choose_readings(spool, write, &mut columns, &odd, false)?;
    if write.decimal_mark.is_none() {
        let scale = |column: usize| match spool.guesses[column] {
            Some(TypeGuess::Number { scale, .. }) if columns[column].reading.is_free => scale,
            _ => 0,
        };
        let has_commas = columns.iter().any(|column| column.reading.has_decimal_comma);
        let has_points = (0..columns.len()).any(|column| ![0, 3].contains(&scale(column)));
        // Beside a column of decimal commas, `1.234` may well be a thousand.
        let mut doubted = [plain, odd].concat();
        doubted.retain(|&position| {
            let column = &columns[position];
            let is_open = !column.reading.has_decimal_comma && column.target != Some(Target::Moment);
            is_open && (has_commas || column.doubts_points && scale(position) == 3 && !has_points)
        });
        choose_readings(spool, write, &mut columns, &doubted, true)?;
    }
    for position in (0..columns.len()).filter(|position| write.round && !key.contains(position)) {
        columns[position].guess = columns[position].guess.rounded();
    }
    for (column, guess) in columns.iter_mut().zip(&spool.guesses) {
        if column.reading.is_free && matches!(guess, Some(TypeGuess::Number { scale: 1.., .. })) {
            column.reading.settled.has_decimal_comma.get_or_insert(column.reading.has_decimal_comma);
        }
    }
    let is_text = |column: &Surveyed| column.target == Some(Target::Open) && matches!(column.guess, TypeGuess::Text);
    for column in sequence.into_iter().filter(|&column| is_text(&columns[column])) {
        check_one_kind(spool, column)?;
    }
    Ok(columns)
}

impl Surveyed {
    fn new(
        field: &Field,
        stored: Option<&DataType>,
        may_be_guessed: bool,
        own_format: Option<&String>,
        write: &Write,
    ) -> Self {
        let target = match stored {
            _ if plain_type(field.data_type()) != DataType::Utf8 => None,
            Some(DataType::Date32 | DataType::Timestamp(..)) => Some(Target::Moment),
            Some(number) if number.is_numeric() && is_free_text(field) => Some(Target::Number),
            None if may_be_guessed && (is_untyped(field) || own_format.is_some()) => Some(Target::Open),
            _ => None,
        };
        // The first is the one for the type. A timestamp may also be a date, or have one in that order.
        let formats = match (own_format, stored) {
            (Some(own), _) => vec![Some(own)],
            (_, Some(DataType::Date32)) => vec![write.date_format.as_ref()],
            (_, Some(DataType::Time32(_) | DataType::Time64(_))) => vec![write.time_format.as_ref()],
            (_, Some(DataType::Timestamp(..)) | None) => {
                vec![write.timestamp_format.as_ref(), write.date_format.as_ref()]
            }
            _ => Vec::new(),
        };
        let order = formats.iter().flatten().find_map(|format| format.find("%m").zip(format.find("%d")));
        let is_year_first = formats.iter().flatten().all(|format| format.starts_with("%Y"));
        let reading = Reading {
            settled: Guesses {
                is_inferred: is_untyped(field),
                is_top_level: Hint::TopLevel.is_on(field),
                is_month_first: if is_year_first { None } else { order.map(|(month, day)| month < day) },
                has_decimal_comma: write.decimal_mark.map(|mark| mark == DecimalMark::Comma),
            },
            remembered: Guesses::default(),
            is_free: is_free_text(field),
            has_decimal_comma: is_free_text(field) && write.decimal_mark == Some(DecimalMark::Comma),
            is_month_first: order.is_some_and(|(month, day)| month < day),
            is_strict: formats.first().is_some_and(Option::is_some)
                || order.is_none() && formats.iter().any(Option::is_some),
            formats: formats.into_iter().flatten().cloned().collect(),
            bytes: None,
        };
        let is_given = target == Some(Target::Moment) && !reading.formats.is_empty()
            || target == Some(Target::Number) && write.decimal_mark.is_some();
        let is_whole = stored.is_some_and(|own| own.is_integer() || matches!(own, DataType::Decimal128(_, ..=0)));
        Self {
            guess: TypeGuess::NoValue,
            target: if is_given { None } else { target },
            reading,
            skips_deletes: false,
            is_bystander: false,
            doubts_points: is_whole || Hint::MayHaveDecimalComma.is_on(field),
        }
    }

    /// Reads the column as `earlier` batches were read, unless the write says how. `guess` is what its values look like.
    fn follow(&mut self, earlier: Guesses, guess: Option<TypeGuess>) {
        let reading = &mut self.reading;
        // Values that were all taken for numbers need no second look.
        reading.remembered.is_inferred = earlier.is_inferred && !matches!(guess, Some(TypeGuess::Number { .. }));
        match (self.target, earlier.is_month_first, earlier.has_decimal_comma) {
            (Some(Target::Moment), order @ Some(is_month_first), _) => {
                (reading.is_month_first, reading.remembered.is_month_first) = (is_month_first, order);
            }
            (Some(Target::Number), _, mark @ Some(is_comma)) => {
                (reading.has_decimal_comma, reading.remembered.has_decimal_comma) = (is_comma, mark);
            }
            _ => return,
        }
        self.target = None;
    }

    /// Takes the guess that was made while the input was read, if that spares the first pass.
    fn takes(&mut self, guess: TypeGuess) -> bool {
        use TypeGuess::{Date, NaiveTimestamp, NoValue, Number, Timestamp};
        match (self.target, guess) {
            (Some(Target::Open), _) => self.guess = guess,
            (_, NoValue) | (Some(Target::Number), Number { .. }) => {}
            (Some(Target::Moment), Date | NaiveTimestamp | Timestamp) => {}
            _ => return false,
        }
        true
    }

    /// The type that the values have if they are spelt plainly, and otherwise text.
    fn plain_guess(&self, texts: &StringArray) -> TypeGuess {
        let is_plain = match self.target {
            Some(Target::Number) => texts.iter().flatten().all(|text| {
                text.bytes().all(|byte| b"0123456789-.".contains(&byte)) && text.find('.') == text.rfind('.')
            }),
            Some(Target::Moment) => texts.iter().flatten().all(is_year_first),
            _ => return TypeGuess::of_column(texts),
        };
        if is_plain { TypeGuess::NoValue } else { TypeGuess::Text }
    }

    /// The two ways to read the column, which are the same in what the user has said.
    fn rivals(&self, write: &Write) -> [Reading; 2] {
        let mut other = self.reading.clone();
        other.has_decimal_comma |= write.decimal_mark.is_none();
        other.is_month_first |= other.formats.is_empty();
        [self.reading.clone(), other]
    }

    /// Whether the column holds numbers or moments, by its scores as each. `None` if it is text.
    fn kind(&self, numbers: &Score, moments: &Score, write: &Write) -> Option<Target> {
        if self.target != Some(Target::Open) {
            return self.target.or(Some(Target::Moment));
        }
        let is_plain_number = matches!(self.guess, TypeGuess::Number { .. });
        let has_own_format =
            self.reading.is_strict && write.column_format.values().any(|own| self.reading.formats.contains(own));
        if !moments.is_text() && (!is_plain_number || has_own_format) {
            Some(Target::Moment)
        } else if !numbers.is_text() && (numbers.is_marked || is_plain_number || write.decimal_mark.is_some()) {
            Some(Target::Number)
        } else {
            None
        }
    }

    /// Takes the rival reading that fails less. It is an error if they fail alike and read some value differently.
    fn choose_reading(
        &mut self,
        [numbers, moments]: [Score; 2],
        write: &Write,
        name: &str,
        doubts_plain_text: bool,
    ) -> Result<()> {
        let Some(kind) = self.kind(&numbers, &moments, write) else { return Ok(()) };
        let is_number = kind == Target::Number;
        let Score { guesses, misfits, disputed: [disputed, plain], shows_groups, .. } =
            if is_number { numbers } else { moments };
        let winner = usize::from(misfits[1] < misfits[0]);
        // One number that was typed with the other mark must not make thousands of the rest.
        let has_stray_mark = is_number && !shows_groups && (winner == 1 || self.doubts_points);
        let open = match (misfits[0] == misfits[1], winner) {
            (true, _) => disputed.or(plain.filter(|_| doubts_plain_text)),
            (false, 1) => plain.filter(|_| has_stray_mark),
            (false, _) => disputed.filter(|_| has_stray_mark),
        };
        if open.is_some() && self.is_bystander {
            return Ok(());
        }
        if let Some(value) = open {
            let remedy = match is_number {
                true => "say which is meant with --decimal-mark point or --decimal-mark comma",
                false => {
                    "say which is meant with --date-format %d/%m/%Y or %m/%d/%Y, or for one column with --column-format"
                }
            };
            let cause = format!("the value {value:?} has two readings, and no other value of the column settles it");
            return Err(Error::input(cause, remedy).in_column(name));
        }
        self.reading = self.rivals(write)[winner].clone();
        self.reading.has_decimal_comma &= is_number;
        match (misfits[0] != misfits[1], is_number) {
            (true, true) => self.reading.settled.has_decimal_comma = Some(self.reading.has_decimal_comma),
            (true, false) => self.reading.settled.is_month_first = Some(self.reading.is_month_first),
            (false, _) => {}
        }
        self.guess = guesses[winner];
        Ok(())
    }

    /// Scores the texts as numbers, and as dates. What an open column cannot be is given up at the first value that shows it.
    fn score(&self, texts: &StringArray, write: &Write) -> [Score; 2] {
        let rivals = self.rivals(write);
        [Target::Number, Target::Moment].map(|kind| {
            let may_be = self.target == Some(kind) || self.target == Some(Target::Open);
            if !may_be || kind == Target::Number && !self.reading.is_free {
                return Score { guesses: [TypeGuess::Text; 2], ..Score::default() };
            }
            let mut score = Score::default();
            for text in texts.iter().flatten().map(str::trim).filter(|text| !text.is_empty()) {
                score.add(
                    text,
                    rivals.each_ref().map(|reading| {
                        if kind == Target::Number { reading.number(text) } else { reading.moment(text) }
                    }),
                );
                if self.target == Some(Target::Open) && score.is_text() {
                    break;
                }
            }
            score
        })
    }
}

/// Chooses the readings of the `chosen` columns. Unless it `doubts_plain_text`, `1.234` means what it does to a program.
fn choose_readings(
    spool: &Spool,
    write: &Write,
    columns: &mut [Surveyed],
    chosen: &[usize],
    doubts_plain_text: bool,
) -> Result<()> {
    // Most text shows at once that it is neither numbers nor dates, which spares the second pass.
    let first = (spool.len() > 0 && !chosen.is_empty()).then(|| spool.chunk(0)).transpose()?;
    let is_text = |column: usize| {
        let texts = first.as_ref().and_then(|chunk| to_type(chunk.rows.column(column), &DataType::Utf8).ok());
        columns[column].target == Some(Target::Open)
            && texts.is_some_and(|texts| columns[column].score(texts.as_string(), write).iter().all(Score::is_text))
    };
    let chosen: Vec<usize> = chosen.iter().copied().filter(|&column| !is_text(column)).collect();
    let together = |[one, two]: [Score; 2], [three, four]: [Score; 2]| [one.and(three), two.and(four)];
    let scores = fold(spool, write, columns, &chosen, |column, texts| columns[column].score(texts, write), together)?;

    for (&position, scores) in chosen.iter().zip(scores) {
        let name = spool.schema.field(position).name();
        columns[position].choose_reading(scores, write, name, doubts_plain_text)?;
    }
    Ok(())
}

/// Folds what `look` makes of each chunk's values, for each of the `chosen` columns. It blocks, on all cores.
fn fold<T: Default + Send>(
    spool: &Spool,
    write: &Write,
    columns: &[Surveyed],
    chosen: &[usize],
    look: impl Fn(usize, &StringArray) -> T + Sync,
    together: impl Fn(T, T) -> T + Sync,
) -> Result<Vec<T>> {
    let (markers, marker) = (Markers::new(write)?, positions(&spool.schema, &write.op_column).pop());
    let wanted: Vec<usize> = chosen.iter().copied().chain(marker).collect();
    let of_chunk = |index| {
        let chunk = spool.columns(index, &wanted)?;
        let mut events = marker.map(|marker| markers.read(&chunk, marker)).transpose()?;
        for &row in &chunk.deletes {
            events.get_or_insert_with(|| vec![Event::Upsert; chunk.rows.num_rows()])[row] = Event::Delete;
        }
        let deletes = events.map(|events| events.iter().map(|event| Some(!event.brings_values())).collect());
        let of_column = |&column: &usize| {
            let texts = cast_exactly(chunk.rows.column(column), &DataType::Utf8)?;
            Ok(match &deletes {
                Some(deletes) if columns[column].skips_deletes => look(column, nullif(&texts, deletes)?.as_string()),
                _ => look(column, texts.as_string()),
            })
        };
        chosen.iter().map(of_column).collect()
    };
    let chunks = (0..if chosen.is_empty() { 0 } else { spool.len() }).into_par_iter().map(of_chunk);
    chunks.try_reduce(
        || chosen.iter().map(|_| T::default()).collect(),
        |left: Vec<T>, right| Ok(left.into_iter().zip(right).map(|(left, right)| together(left, right)).collect()),
    )
}
