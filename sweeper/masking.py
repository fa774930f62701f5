"""Tells secrets from other variables, and takes them out of text. People publish their runs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from typing import Any
from urllib.parse import quote, unquote

_NAME = re.compile(
    r"(?i)(^|_)(TOKEN|SECRET|CREDENTIALS?|AUTH|APIKEY|KEY)(_|$)|PASS(WORD|WD|PHRASE)"
)
# These name switches too, as in TWO_PASS=1, so the value decides.
_NAME_OR_SWITCH = re.compile(
    r"(?i)(^|_)(PAT|JWT|BEARER|CREDS|COOKIES?|AUTHORIZATION|WEBHOOK)(_|$)"
    r"|(TOKEN|SECRETS?|(API|ACCESS|SECRET|PRIVATE)KEY|_PWD?|(^|_|SSH|PG|DB)PASS)$"
)
_SWITCH = re.compile(r"(?i).?|\d{1,3}|true|false|yes|no|on|off|none|null|auto")
# The first group of each is a secret, whichever text holds it. Each starts with plain letters,
# which makes the search of a long log quick.
_FORMS = [
    re.compile(form)
    for form in (
        r"://[^\s/:@]*:([^\s/]+)@",
        r"://(?:(?<=http://)|(?<=https://))([^\s/:@]+)@",
        r"=(?:(?<=[?&]token=)|(?<=_token=)|(?<=api_key=)|(?<=[?&]sig=))([\w%.~+/-]{12,})",
        r"=(?<=(?i:password)=)([^\s&;,'\"$)][^\s&;,'\")]{3,})",
        r"Bearer ([\w.~+/=-]{16,})",
        r"hf_([A-Za-z0-9]{34})",
        r"gh[opsu]_([A-Za-z0-9]{36})",
        r"github_pat_(\w{40,})",
    )
]
_PROXY_LOGIN = re.compile(r"(?:\w+://)?(?:[^:]*:)?(.+)@")  # a proxy's URL may lack its scheme
_TOKEN = re.compile(r"\w[\w.+=/-]{16,}")
_WHOLE_WORD = 6  # a shorter secret could be part of any word or number
_LONG = 16  # characters that no other text holds by chance


def is_secret(name: str, value: object) -> bool:
    text = str(value)
    by_name = _NAME.search(name) or (_NAME_OR_SWITCH.search(name) and not _SWITCH.fullmatch(text))
    return bool(by_name or any(_embedded(name, text)))


def _embedded(name: str, value: str) -> Iterator[str]:
    """The secrets within a value, such as the password of a URL."""
    forms = [*_FORMS, _PROXY_LOGIN] if name.upper().endswith("_PROXY") else _FORMS
    return (match[1] for form in forms for match in form.finditer(value))


class Mask:
    """Writes `$NAME` for the value of a secret variable, and `***` for any other credential."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        stand_ins: dict[str, str] = {}
        for name, value in environ.items():
            if is_secret(name, value):
                lines = [line for line in value.splitlines() if len(line) >= _LONG]
                for secret in (value, value.strip(), *lines, *_embedded(name, value)):
                    spellings = (secret, repr(secret)[1:-1], unquote(secret), _in_url(secret))
                    stand_ins |= {s: f"${name}" for s in spellings if not _SWITCH.fullmatch(s)}
        self._stand_ins = dict(sorted(stand_ins.items(), key=lambda pair: -len(pair[0])))

    def text(self, text: str) -> str:
        for secret, stand_in in self._stand_ins.items():
            if len(secret) >= _WHOLE_WORD:
                text = text.replace(secret, stand_in)
                if _TOKEN.fullmatch(secret) and (start := secret[:_LONG]) in text:  # cut short
                    text = stand_in.join(re.split(rf"{re.escape(start)}[\w.+=/-]*", text))
            elif secret in text:
                text = stand_in.join(re.split(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", text))
        for form in _FORMS:
            text = form.sub(_starred, text)
        return text

    def within(self, value: Any) -> Any:
        """A copy of a result, with all its text masked but for its status."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.within, value))
        if isinstance(value, dict):
            return {key: self.within(item) for key, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            fields = {name: item for name, item in vars(value).items() if name != "status"}
            return replace(value, **self.within(fields))
        return value

    def find(self, text: str) -> str | None:
        """Names a secret that `text` holds beyond doubt."""
        for secret, stand_in in self._stand_ins.items():
            if len(secret) >= _LONG and not secret.startswith("/") and secret in text:
                return f"the value of {stand_in}"
        return "a password or token" if any(_embedded("", text)) else None


def _in_url(secret: str) -> str:
    return quote(secret, safe="", errors="replace")


def _starred(match: re.Match[str]) -> str:
    whole = match.string
    return f"{whole[match.start() : match.start(1)]}***{whole[match.end(1) : match.end()]}"
