//! Lines and fields, as bytes, since comments come in any encoding.

/// The offset of the CR or LF that ends the line at `offset`, or else of the end of the text.
pub(super) fn end_from(text: &[u8], offset: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text[offset..]).map_or(text.len(), |length| offset + length)
}

/// Each line, with its offset.
pub(super) fn of(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let line = (start < text.len()).then(|| (start, &text[start..end_from(text, start)]))?;
        start += line.1.len() + 1;
        Some(line)
    })
}

/// The fields of a line, up to any comment.
pub(super) fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| *byte <= b' ').filter(|field| !field.is_empty()).take_while(|field| field[0] != b'%')
}

/// A field for a message.
pub(super) fn shown(field: &[u8]) -> String {
    format!("`{}`", field[..field.len().min(40)].escape_ascii())
}

/// A whole number. One too large for `usize` comes back as its maximum.
pub(super) fn whole_number(field: &[u8]) -> Option<usize> {
    let digits = field.strip_prefix(b"+").unwrap_or(field);
    let append = |number: usize, digit: &u8| {
        digit.is_ascii_digit().then(|| number.saturating_mul(10).saturating_add((digit - b'0').into()))
    };
    let plain = digits.iter().try_fold(0, append).filter(|_| !digits.is_empty());
    // Array libraries write indices such as 1.000e+00.
    plain.or_else(|| {
        real_number(field).filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as usize)
    })
}

/// A real number, with Fortran's `D` for the exponent too.
pub(super) fn real_number(field: &[u8]) -> Option<f64> {
    let with_e =
        || field.iter().map(|&byte| if byte.eq_ignore_ascii_case(&b'd') { b'e' } else { byte }).collect::<Vec<_>>();
    fast_float2::parse(field).or_else(|_| fast_float2::parse(with_e())).ok()
}
