"""Shortens an error message to the words that say what went wrong."""

from policies.patterns import compile_lazily
from policies.prose import contains_command

# Each pattern is replaced by the text beside it.
_CLUTTER = tuple(
    (compile_lazily(pattern), replacement)
    for pattern, replacement in (
        # What a service puts in front of the error that it passes on.
        (r"^.{0,200}(?:JOB_MESSAGE_ERROR|Error message from worker|error message): (?=\S)", ""),
        (r"^.{0,200}?Workflow failed\. Causes: (?:\(\w+\): )?(?=\S)", ""),
        (r"^.{0,600}work item was attempted on these workers: Root cause: (?=\S)", ""),
        (r"^.{0,100}(?:Error processing job '[^']*'|Operation \[[^\]]*\] failed): (?=\S)", ""),
        (r"^.{0,100}(?:User class threw exception:|Broken DAG: \[[^\]]*\]) (?=\S)", ""),
        (r"^.{0,100}Traceback \(most recent call last\): .* (?=\w+(?:Error|Exception): )", ""),
        (r"^(?:Error|ERROR|error): (?=\S)|^[>-] ?(?=[A-Z])", ""),
        # The package of an exception's class, as in "java.io.IOException:".
        (r"(?<![\w./$-])(?:[a-z_]\w{0,40}\.){1,14}(?=[A-Z][\w$]{0,80}(?:Error|Exception):)", ""),
        (r"<HttpError (\d{3}) returned \"(.*?)\"(?:>|\. Details:.*)", r"\1 \2"),
        (r"<[\w.]{1,100} object at 0x[0-9a-f]+>[:,] ", ""),
        (r"\.?; reason: (\w+)(?:, location: [^,]*)?, message: .*", r" (\1)"),
        # Of a reply in JSON or protobuf text, only the first message.
        (
            r"""(?: ?[\[{<].{0,600}?| )["']?\b(?:message|details)["']? ?[:=] ?"""
            r"""(["'])(?!\1)((?:\\.|[^\\]){8,1000}?)\1(?:[,}>\s].*)?$""",
            r" \2",
        ),
        (
            r" (?:\d\d:\d\d:\d\d +)?> (?:in macro|called by) .*"
            r"| Traceback \(most recent call last\):?$",
            "",
        ),
        (r" LINE \d+: .*|(?<=\d); '\w+ \[.*| \[SQL: .*| cmd_type=.*| debug_error_string = .*", ""),
        (r"\\n", " "),
        (r'\\"', '"'),
    )
)
_SENTENCE_END = compile_lazily(r"(?<=[.!?])\s+(?=[A-Z])")
_BOILERPLATE = compile_lazily(r"Please |See |For (?:more|further) |Learn more|Refer to ")
# How much of a long message is kept before the words that were recognised.
_LEAD_IN_CHARS = 40


def shorten_error(headline: str, *, key_words: str, max_chars: int) -> str:
    """Return the error without its clutter, starting late if that is needed to show `key_words`.

    The result can be longer than `max_chars`, because the summary is cut as a whole.
    """
    text = headline
    for pattern, replacement in _CLUTTER:
        shorter = pattern.sub(replacement, text)
        if key_words in shorter or key_words not in text:
            text = shorter
    first, *others = _SENTENCE_END.split(text.strip())
    text = " ".join([first, *(other for other in others if _is_worth_showing(other, key_words))])
    key_start = text.find(key_words)
    is_key_cut_off = key_start + len(key_words) + _LEAD_IN_CHARS > max_chars
    if is_key_cut_off and len(text) > max_chars and key_start > _LEAD_IN_CHARS:
        word_start = text.find(" ", key_start - _LEAD_IN_CHARS, key_start) + 1
        text = "…" + text[word_start or key_start :]
    return text.rstrip(" :;,")


def _is_worth_showing(sentence: str, key_words: str) -> bool:
    # No policy has checked a command that a log suggests, so a summary does not repeat it.
    if contains_command(sentence):
        return False
    return not _BOILERPLATE.match(sentence) or bool(key_words and key_words in sentence)
