//! Text from users, files and nodes: numbers, the names of ports, and characters that are safe to print.

/// Whether a character is safe to print. Others start a line, control a terminal, reverse the direction of text, or
/// are not allowed in XML.
pub fn is_plain(character: char) -> bool {
    let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    !(character.is_control() || is_layout || matches!(character, '\u{fffe}' | '\u{ffff}'))
}

/// Reads a whole number in decimal, or after `0x` or `0b`, with any `_` between its digits. `None` if it is no number,
/// or does not fit.
pub fn parse_number<T: TryFrom<u128>>(text: &str) -> Option<T> {
    let digits = text.trim().to_ascii_lowercase().replace('_', "");
    let marked =
        [("0x", 16), ("0b", 2)].into_iter().find_map(|(mark, radix)| Some((digits.strip_prefix(mark)?, radix)));
    let (digits, radix) = marked.unwrap_or((&digits, 10));
    u128::from_str_radix(digits, radix).ok()?.try_into().ok()
}

/// Reads hex digits, with or without `0x`, as keys and GUIDs are written.
pub fn parse_hex<T: TryFrom<u128>>(text: &str) -> Option<T> {
    let digits = text.trim().to_ascii_lowercase();
    u128::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16).ok()?.try_into().ok()
}

/// Splits `NODE[:PORT]`. Text that does not end in a port's number is all node, and so is a GUID in the four groups
/// of sysfs. `a:1` is a port, though it could be read as a GUID.
pub fn split_port(text: &str) -> (&str, Option<u64>) {
    let split = text.rsplit_once(':').filter(|_| text.matches(':').count() != 3);
    split.and_then(|(node, port)| Some((node, Some(port.trim().parse().ok()?)))).unwrap_or((text, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_and_keys_are_hex_unless_marked() {
        assert_eq!(["10", " 0X1f ", "0b101", "1_0"].map(parse_number::<u8>), [10, 31, 5, 10].map(Some));
        assert_eq!(["", "0x", "1f", "-1", "256"].map(parse_number::<u8>), [None; 5]);
        assert_eq!(["10", "0X1f", "0b1", "10000"].map(parse_hex::<u16>), [Some(16), Some(31), Some(0xb1), None]);
    }

    #[test]
    fn only_a_final_number_is_a_port() {
        assert_eq!(["a:1", "rack:a: 12"].map(split_port), [("a", Some(1)), ("rack:a", Some(12))]);
        for node in ["a", "a:", "a:x", "0011:7500:0000:0010"] {
            assert_eq!(split_port(node), (node, None));
        }
    }
}
