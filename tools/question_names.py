"""Finds the words that a question uses as names, by their shape and their place in the sentence."""

import re
from itertools import takewhile

from policies.patterns import compile_lazily
from tools.names import split_words
from tools.question_patterns import find_terms

# Pronouns, prepositions and the like. A name ends where one of them stands.
_GRAMMAR = frozenset(
    split_words("""
    a an the this that these those my our your their its it i we you they he she them us me there
    here someone somebody anyone anybody nobody everyone nothing anything everything something
    things stuff all any some each every both either neither none one two three several many few
    another other more most such which what why how when where who whether if because since while
    that as than then so but of in on for to from with at by about after before during over into
    is are was were be been being did do does has have had can could will would should may might
    not no never ever always just even also still again now yet already keep keeps kept get gets
    got seem seems look looks say says said show shows see saw think go goes gone come came
    """)
)
# Words that describe a job and do not identify it: "the affected job", "the flaky DAG".
_DESCRIPTION = compile_lazily(
    r"\w{3,}(?:[^e]ed|ly|ous|ful|less|ible|able|est)|(?:up|down)stream"
    r"|\w*-(?:running|call|off|run|hoc|time|facing|critical|level|priority)|re-\w+"
    r"|big|small|large|huge|bad|good|flaky|stupid|damn|critical|important|urgent|usual|regular"
    r"|wonky|janky|dodgy|flakey|shaky|buggy|glitchy|clunky|creaky|crappy|pesky|lousy|nasty|silly"
    r"|fussy|finicky|tricky|noisy|messy|hacky|sketchy|iffy|funny|funky|crazy|lazy|heavy|tiny|dumb"
    r"|weird|odd|strange|awful|darn|poor|little|massive|giant|ancient|brittle|fragile|sluggish"
    r"|annoying|irritating|frustrating|misbehaving|offending|troublesome|problematic|erratic"
    r"|temperamental|intermittent|faulty|rogue|stubborn|unhappy|unhealthy|sick|sad|grumpy|cranky"
    r"|entire|full|final|third|early|earlier|evening|afternoon|midnight|weekend|monthly"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|\d\w*|manual|cron|backfill|kubernetes|k8s|cloud"
    r"|hi|hello|hey|thanks|status|health|alert|warning|system|cluster|platform|build",
    re.IGNORECASE,
)
# "Clanky" and "twitchy" are shaped like adjectives, but so is "whisky".
_ADJECTIVE_SHAPE = compile_lazily(
    r"[a-z]{2,}(?:[kz]|dg|[^r]ch|sh|mp|([bdfglmnprst])\1)y|[a-z]{3,}some"
)
# Nouns for a kind of work, which name no one job: "are the feeds ok?"
_KIND_NOUN = compile_lazily(
    r"(?:source|model|test|seed|snapshot|feed|load|extract|import|export|ingest|ingestion|transfer"
    r"|transform|transformation|workflow|workload|flow|sync|stream|script|step|stage|schedule|build"
    r"|check|dataset|view|mart|partition|report|querie|backfill)s|refreshes|processes"
    r"|source|test|seed|snapshot|feed|load|ingestion|workflow|script|refresh|process",
    re.IGNORECASE,
)
_WORK_NOUN = compile_lazily(
    r"(?:load|loader|feed|export|import|extract|ingest|ingestion|refresh|script|build|mart)s?", re.I
)
_IDENTIFIER = compile_lazily(r"[^\W\d][\w.-]*(?:[_.-][^\W_]|\d)[\w.-]*|[a-z]+[A-Z]\w+")

_WORD = r"\w(?:[\w.-]{0,200}\w)?"
_JOINED = r"(?<![\w./=-])[a-z][a-z0-9]{0,60}[_.-][\w.-]{0,200}\w"
_AND = r"(?:,? (?:and|or|&) |, )"
_JOINED_LIST = rf"{_JOINED}(?:{_AND}{_JOINED}){{0,9}}"
_PHRASE = rf"{_WORD}(?:,? {_WORD}){{0,5}}?"
_KIND = r"(?:pipeline|job|dag|task|batch|table|model|workflow|sync)s?\b"
_STATE = (
    r"(?:fail(?:s|ed|ing)?|die[ds]?|dead|break(?:s|ing)?|broken?|crash(?:e[sd]|ing)?|stale|late|red"
    r"|down|stuck|ok|okay|healthy|fresh|up to date|green|fine|slow|hung|hang(?:s|ing)?|killed"
    r"|succeed(?:ed)?|finish(?:ed)?|run|ran|error(?:ed|ing)|timed? out|f[ae]ll over|empty)(?![\w-])"
)
# In "did my commit break anything?", the subject is a suspect, and not a job.
_BREAKS_SOMETHING = r"(?:break(?:s|ing)?|broken?) (?:\w+thing|things|stuff|it|the|our|my|\w+_\w+)\b"
_AUXILIARY = r"(?:did|does|is|are|has|have|was|were)(?:n't)?"
_SENTENCE_START = r"(?:^\W{0,9}|[.?!:,\]\n] ?)"

_WORD_BEFORE_KIND = compile_lazily(r"(?<![\w.-])[\w-]+(?= (?:pipeline|job|dag|task|batch))", re.I)
_NAMES_BEFORE_KIND = compile_lazily(
    # "the orders pipeline", "orders job failed", but not "seeing job failures"
    rf"(?:{_SENTENCE_START}|\b(?:the|our|my|{_AUXILIARY}) |'s )"
    rf"(?=({_PHRASE}) {_KIND}(?! (?:failures|errors|queue|slots)))",
    re.IGNORECASE,
)
_NAMING_PATTERNS = [
    compile_lazily(pattern, re.IGNORECASE)
    for pattern in (
        # "why did the orders load fail", but not "it is marked failed"
        rf"(?:{_SENTENCE_START}|\b(?:why|when|how|and|so) ){_AUXILIARY} ({_PHRASE}) "
        rf"(?!{_BREAKS_SOMETHING}){_STATE}",
        # "what is wrong with orders"
        rf"\b(?:wrong with|up with|happened (?:to|with)|status of) ((?:the )?{_WORD})",
        # "orders failed"
        rf"^\W{{0,9}}({_WORD}(?: and {_WORD})?) (?:failed|died|crashed|(?:is|are) {_STATE})",
        # "job load_orders", "check load_orders"
        rf"\b(?:{_KIND}:?|check|diagnose|investigate|killed|broke) ({_JOINED_LIST})(?![\w=])",
        # "load_orders job", "load_orders has been marked as failed"
        rf"({_JOINED_LIST}) (?:{_KIND}|(?:[a-z']+ ){{0,4}}?{_STATE})",
        # Only "load_orders"
        rf"^\W{{0,9}}({_JOINED_LIST})\W*$",
    )
]
_POSSIBLE_NAME_PATTERNS = [
    compile_lazily(pattern, re.IGNORECASE)
    for pattern in (
        # A dashboard need not be named after the tables that it shows.
        rf"(?<![\w.-])({_WORD}) dashboard\b",
        # Only "orders"
        rf"^\W{{0,9}}({_WORD})\W*$",
        # "order_lines has nothing for today". It could also be a column or a setting.
        rf"(?:^\W{{0,9}}|\b(?:{_AUXILIARY}|in|for|of|on|about) )(?=[\w.]{{1,99}}_|\w+\.\w\w)"
        rf"({_JOINED})(?![\w=:.-]*[=:])",
    )
]
_INTERJECTION = r"(?:yo|hey|hi|hello|help|ugh|oh|ok|so|um|dude|mate|man|damn|please)\b\W*"
_ONLY_INTERJECTIONS = compile_lazily(rf"\W*(?:{_INTERJECTION})*", re.IGNORECASE)
# "What blew up", "is anything hosed", "the pipeline is toast"
_GENERAL_SUBJECT = compile_lazily(
    rf"\W*(?:{_INTERJECTION})*(?:why |how come )?(?:{_AUXILIARY} )?"
    r"(?:whats?|wtf|(?:any|some|every)thing|it|things|stuff|prod"
    rf"|(?:the |our |my )?{_KIND})\b",
    re.IGNORECASE,
)
# "... with invoices", "... the checkout". In "what the hell", the word is only an idiom's.
_OBJECT = compile_lazily(
    r"\b(?:the|our|my|their|with|about|to|for|of|in) "
    r"(?!(?:hell|heck|fuck|damage|deal|matter|story|situation|bed|dust|fan|flames)\b)(?=(\w+))",
    re.IGNORECASE,
)


def find_names(text: str) -> list[str]:
    """Return the words and phrases that the text uses as the name of a job, pipeline or table."""
    text = _remove_quotes(text)
    names = []
    for phrase in _NAMES_BEFORE_KIND.findall(text):
        # With a verb or a preposition in it, the phrase does not describe what follows it.
        if _GRAMMAR.isdisjoint(phrase.lower().split()):
            names += _split_names(phrase.rpartition(", ")[2])
    for pattern in _NAMING_PATTERNS:
        for phrase in pattern.findall(text):
            names += _split_names(phrase)
    return list(dict.fromkeys(names))


def find_possible_names(text: str) -> list[str]:
    """Return the words that may name a job or a table, and may as well name something else."""
    text = _remove_quotes(text)
    words = [word for pattern in _POSSIBLE_NAME_PATTERNS for word in pattern.findall(text)]
    return [word for word in dict.fromkeys(words) if _could_be_name(word)]


def is_identifier(word: str) -> bool:
    """Return whether the word is written as a name is: `load_orders`, `crop-index`, `shard3`."""
    return _IDENTIFIER.fullmatch(word) is not None


def is_kind_noun(name: str) -> bool:
    """Return whether the name only says what kind of thing is meant, as "feeds" does."""
    return all(_KIND_NOUN.fullmatch(word) for word in name.split())


def is_used_as_name(noun: str, text: str) -> bool:
    """Return whether a kind noun names one job, as in "the exports job" or "did load fail?"."""
    escaped = re.escape(noun)
    if re.search(rf"\b{escaped} {_KIND}", text, re.IGNORECASE):
        return True
    has_article = re.search(rf"(?:\b(?:the|our|my|any|that)|'s) {escaped}", text, re.IGNORECASE)
    return not has_article and not noun.endswith("s")


def is_ordinary_phrase(name: str, text: str) -> bool:
    """Return whether the words may describe any job's trouble, as "the vendor login" does.

    "The returns pipeline", "the returns load" and "did payroll fail?" each name one job.
    """
    words = name.split()
    if is_kind_noun(name) or all(map(_ADJECTIVE_SHAPE.fullmatch, words)):
        return True
    if any(map(is_identifier, words)) or _WORK_NOUN.fullmatch(words[-1]):
        return False
    escaped = re.escape(name)
    if re.search(rf"\b{escaped}(?: \w+)? (?:{_KIND}|run\b(?= \w))", text, re.IGNORECASE):
        return False
    return re.search(rf"\b(?:the|our|my|this|that) {escaped}", text, re.IGNORECASE) is not None


def is_general_clause(clause: str) -> bool:
    """Return whether the clause speaks of trouble anywhere, in whatever slang.

    "Is anything hosed?" does. "Customers are grumbling" has a subject of its own.
    """
    if not find_terms(clause) or _ONLY_INTERJECTIONS.fullmatch(clause):
        return True
    if not _GENERAL_SUBJECT.match(clause):
        return False
    return not any(map(_could_be_name, _OBJECT.findall(clause)))


def remove_job_descriptions(text: str) -> str:
    """Return the text without words such as "wonky" in "is the wonky job ok?"."""
    return _WORD_BEFORE_KIND.sub(
        lambda word: "" if _DESCRIPTION.fullmatch(word[0]) else word[0], text
    )


def _remove_quotes(text: str) -> str:
    return re.sub(r"""[`"*“”‘]|(?<!\w)'|['’](?!\w)""", "", text).replace("’", "'")  # noqa: RUF001


def _split_names(phrase: str) -> list[str]:
    """Return the names in a phrase such as "the orders load and crop-index"."""
    names = []
    for part in re.split(_AND, phrase):
        part = re.sub(r"(?i)^(?:both )?(?:the|our|my|this|that) ", "", part)
        subject = takewhile(lambda word: word.lower() not in _GRAMMAR, part.split())
        words = list(filter(_could_be_name, subject))
        identifiers = list(filter(is_identifier, words))
        if identifiers:
            names += identifiers
        elif words:
            names.append(" ".join(words))
    return names


def _could_be_name(word: str) -> bool:
    if "_" in word:
        return is_identifier(word)
    if word.lower() in _GRAMMAR or _DESCRIPTION.fullmatch(word):
        return False
    return bool(find_terms(word))
