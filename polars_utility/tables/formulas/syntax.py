"""From the text of a formula to sqlglot's syntax tree, refusing what has two readings."""

import re
from typing import Any, ClassVar

from sqlglot import errors, exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.generator import Generator
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

from polars_utility.tables.formulas.tree import KEYWORDS

NO_FORMULA = (
    "is neither a number nor a formula such as 0.9 * amount (write decimals with a point, and put "
    '"double quotes" around a column name that has spaces)'
)
_COMMA_IN_NUMBER = (
    "has a comma that could be inside a number; write 1500 and 0.05, and put a space after a "
    "comma between two arguments"
)
_NAMES = (TokenType.VAR, TokenType.IDENTIFIER)
_OPERANDS = (*_NAMES, TokenType.NUMBER, TokenType.L_PAREN, TokenType.CASE, TokenType.DOT)
_SIGNS = (TokenType.PLUS, TokenType.DASH)
_FUNCTIONS_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
_OPERATORS_OF_POLARS = ("~*", "!~", "!~*", "!~~", "!~~*", "^@", "<=>", "->", "->>", "#>", "#>>")
_TYPED_LITERALS = ("DATE", "TIME", "TIMESTAMP", "DATETIME")


class Refusal(Exception):
    """Why a text is no formula, in words that follow "which"."""


class _Tokenizer(Tokenizer):
    IDENTIFIERS: ClassVar[list[Any]] = ['"', "`"]
    COMMANDS: ClassVar[set[TokenType]] = set()
    SINGLE_TOKENS: ClassVar[dict[str, TokenType]] = {
        **Tokenizer.SINGLE_TOKENS,
        "~": TokenType.OPERATOR,
    }
    KEYWORDS: ClassVar[dict[str, TokenType]] = {
        **Tokenizer.KEYWORDS,
        **dict.fromkeys([*_OPERATORS_OF_POLARS, "XOR"], TokenType.OPERATOR),
        "INT8": TokenType.BIGINT,
    }


class _Parser(Parser):
    """Leaves each function under the name that was written, where sqlglot would translate it."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: Parser.FUNCTION_PARSERS[name] for name in _FUNCTIONS_WITH_KEYWORDS
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        "CASE": Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]
    }
    RANGE_PARSERS: ClassVar[dict[TokenType, Any]] = {
        **Parser.RANGE_PARSERS,
        TokenType.OPERATOR: lambda self, this: exp.Operator(
            this=this, operator=self._prev.text, expression=self._parse_bitwise()
        ),
    }


def _trim(generator: Any, call: Any) -> str:
    text, characters = generator.sql(call, "this"), generator.sql(call, "expression") or "' '"
    side = call.args.get("position")
    return (
        f"TRIM({side or 'BOTH'} {characters} FROM {text})"
        if side or call.expression
        else f"TRIM({text})"
    )


class _Generator(Generator):
    """Spells in Polars SQL what sqlglot would spell in its own way."""

    TRANSFORMS: ClassVar[dict[Any, Any]] = {
        **Generator.TRANSFORMS,
        exp.Operator: lambda g, e: (
            f"{g.sql(e, 'this')} {e.args['operator']} {g.sql(e, 'expression')}"
        ),
        exp.StrPosition: lambda g, e: f"STRPOS({g.sql(e, 'this')}, {g.sql(e, 'substr')})",
        exp.Array: lambda g, e: f"[{g.expressions(e, flat=True)}]",
        exp.Trim: _trim,
    }


def as_polars_sql(found: Any) -> str:
    return _Generator(normalize_functions=False).generate(found)


def parse(source: str) -> Any:
    dialect = Dialect()
    try:
        tokens = _Tokenizer(dialect).tokenize(source)
        if any(token.comments for token in tokens):
            raise Refusal("SQL would read as a comment; put brackets around a negative number")
        _mark_names(tokens)
        _check_commas(tokens)
        found = _Parser(dialect=dialect).parse(_with_percentages(tokens), source)
    except errors.SqlglotError:
        raise Refusal(NO_FORMULA) from None
    if len(found) != 1 or found[0] is None or found[0].find(exp.Alias, exp.Query, exp.Star):
        raise Refusal(NO_FORMULA)
    return found[0]


def _touch(left: Token, right: Token) -> bool:
    return left.end + 1 == right.start


def _mark_names(tokens: list[Token]) -> None:
    """Let a column be called `limit` or `values`, which whole SQL statements reserve."""
    for i, token in enumerate(tokens):
        before = tokens[i - 1].token_type if i else None
        after = tokens[i + 1].token_type if i + 1 < len(tokens) else None
        word = token.text.upper()
        if (
            token.token_type == TokenType.VAR
            and not re.sub("[$@#](?![0-9])", "_", word).isidentifier()
        ):
            raise Refusal(NO_FORMULA)  # sqlglot takes any run of unknown characters for a name.
        if token.token_type in (*_NAMES, TokenType.STRING) or not re.fullmatch(r"[A-Z]\w*", word):
            continue
        if word == "INTERVAL" and after != TokenType.STRING:
            token.token_type = TokenType.IDENTIFIER
        elif word in KEYWORDS or before in (TokenType.ALIAS, TokenType.DCOLON):
            continue
        elif after == TokenType.L_PAREN or (word == "ARRAY" and after == TokenType.L_BRACKET):
            token.token_type = TokenType.VAR if after == TokenType.L_PAREN else token.token_type
        elif not (word in _TYPED_LITERALS and after == TokenType.STRING):
            token.token_type = TokenType.VAR


def _check_commas(tokens: list[Token]) -> None:
    """Refuse `LEAST(amount, 1,500)`, but not `LEAST(amount*2,500)`, which has one reading."""
    calls: list[tuple[str, list[int]]] = []
    for i, token in enumerate(tokens):
        if token.token_type == TokenType.L_PAREN:
            calls.append((tokens[i - 1].text.upper() if i else "", []))
        elif token.token_type == TokenType.COMMA and calls:
            calls[-1][1].append(i)
        elif token.token_type == TokenType.R_PAREN and calls:
            name, commas = calls.pop()
            doubtful = [tokens[c + 1].text for c in commas if _joins_digits(*tokens[c - 1 : c + 2])]
            spaced = any(not _touch(tokens[c], tokens[c + 1]) for c in commas)
            spare = len(commas) > 1 and name in ("LEAST", "GREATEST", "COALESCE")
            padded = any(re.match(r"0[0-9]", digits) for digits in doubtful)
            if padded or (doubtful and (spare or (name == "IN" and spaced))):
                raise Refusal(_COMMA_IN_NUMBER)
            if any(tokens[c + 1].token_type in (TokenType.COMMA, token.token_type) for c in commas):
                raise Refusal(NO_FORMULA)


def _joins_digits(left: Token, comma: Token, right: Token) -> bool:
    numbers = left.token_type == right.token_type == TokenType.NUMBER
    whole = re.fullmatch(r"[0-9]+|[0-9]{1,3}(\.[0-9]{3})+", left.text)
    return numbers and bool(whole) and _touch(left, comma) and _touch(comma, right)


def _with_percentages(tokens: list[Token]) -> list[Token]:
    """The tokens with `2.9%` as one number. A `%` between two values stays a remainder."""
    kept: list[Token] = []
    for i, token in enumerate(tokens):
        following = tokens[i + 1] if i + 1 < len(tokens) else None
        if kept and token.token_type == kept[-1].token_type == TokenType.SLASH:
            kept[-1].token_type = TokenType.DIV  # sqlglot has no token for //.
        elif kept and token.token_type == TokenType.MOD and _is_percent(kept[-1], tokens, i):
            if _is_own_term(kept, following):
                raise Refusal(
                    "adds or subtracts a percentage without saying of what; write "
                    "amount * (1 - 10%) for a tenth less, or amount - 0.1"
                )
            digits, _, exponent = kept[-1].text.lower().partition("e")
            kept[-1].text = f"{digits}e{int(exponent or 0) - 2}"
        else:
            kept.append(token)
    return kept


def _is_own_term(tokens: list[Token], after: Token | None) -> bool:
    """Whether the last token stands alone in the sum that is the whole formula."""
    kinds = [token.token_type for token in tokens]
    outside = kinds.count(TokenType.L_PAREN) == kinds.count(TokenType.R_PAREN)
    ends = (TokenType.VAR, TokenType.IDENTIFIER, TokenType.NUMBER, TokenType.R_PAREN)
    added = len(kinds) > 2 and kinds[-2] in _SIGNS and kinds[-3] in ends
    return outside and added and (after is None or after.token_type in _SIGNS)


def _is_percent(before: Token, tokens: list[Token], place: int) -> bool:
    sign, after, last = (*tokens[place : place + 3], None, None)[:3]
    assert sign is not None
    number, attached = before.token_type == TokenType.NUMBER, _touch(before, sign)
    if after is None or after.token_type not in (*_OPERANDS, *_SIGNS):
        return number
    if after.token_type in _SIGNS:
        if number and (attached or after.token_type == TokenType.PLUS):
            return True
        negates = after.token_type == TokenType.DASH and last is not None and _touch(after, last)
        if negates and not number and not attached:
            return False
    else:
        # In 60%(amount - collateral) and 60 % amount, the sign for times may have been left out.
        is_share = number and after.token_type not in (TokenType.NUMBER, TokenType.DOT)
        if not is_share and not (attached and not _touch(sign, after)):
            return False
    raise Refusal(
        "has a % that could be a percentage or a remainder; write 10% * amount or rate / 100 "
        "for the one, and MOD(amount, 10) for the other"
    )
