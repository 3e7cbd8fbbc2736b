//! Refuses a file that is past a limit before it is parsed.
//!
//! A limit on the file's size would not do. The largest subnet needs 25 MB of text, and nested tables cost the parser
//! about 500 bytes of memory for each byte of text.

use qibemu_mad::parse_number;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::MAX_LIDS;
use crate::read::draft::{MAX_TOTAL_PORTS, check_totals};

const MAX_CABLES: usize = MAX_TOTAL_PORTS / 2;
/// The cables, the nodes with two lists each, and the file's own four lists.
const MAX_TABLES: usize = MAX_CABLES + 3 * MAX_LIDS + 4;
/// Enough for all of those with every key, and with blanks between them.
const MAX_TOKENS: usize = 20_000_000;

/// An error has the offset at which the limit is passed.
pub(super) fn check(text: &str) -> Result<(), (usize, String)> {
    let (mut nodes, mut ports, mut cables, mut tables) = (0, 0, 0, 0);
    let (mut word, mut key, mut previous) = ("", "", TokenKind::Newline);
    for (count, token) in Source::new(text).lex().enumerate() {
        let (kind, span) = (token.kind(), token.span());
        let refuse = |what| Err((span.start(), format!("a topology may have at most {what}")));
        match kind {
            _ if count > MAX_TOKENS => return refuse(format!("{MAX_TOKENS} words, signs and blanks")),
            TokenKind::Whitespace => continue,
            TokenKind::Atom | TokenKind::BasicString | TokenKind::LiteralString => {
                word = text[span.start()..span.end()].trim_matches(['"', '\'']);
                if previous == TokenKind::Equals && key == "ports" {
                    ports += parse_number::<u8>(word).map_or(0, usize::from);
                }
            }
            TokenKind::Equals => {
                key = word;
                nodes += usize::from(key == "name");
                cables += usize::from(key == "from");
            }
            TokenKind::LeftSquareBracket if previous == kind => {}
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket | TokenKind::Dot => tables += 1,
            _ => {}
        }
        previous = kind;
        check_totals(nodes, ports).map_err(|cause| (span.start(), cause))?;
        if cables > MAX_CABLES {
            return refuse(format!("{MAX_CABLES} cables"));
        } else if tables > MAX_TABLES {
            return refuse(format!("{MAX_TABLES} tables and lists"));
        }
    }
    Ok(())
}
