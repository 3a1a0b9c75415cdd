"""A generated chat application that logs its request bodies, into which one fault can be planted."""

import random
import unicodedata
import uuid
from datetime import UTC, datetime

from support import MARK, SONNET, assistant, logged, user

SECRET = "zebra"
VOCABULARY = [f"{a}{b}{c}" for a in "bdfklmprst" for b in "aeiou" for c in ("n", "lt", "rk", "ss")] + [SECRET]


def words(seed, count):
    return " ".join(random.Random(str(seed)).choices(VOCABULARY, k=count))


def block(text, marked=False):
    return {"type": "text", "text": text} | (MARK if marked else {})


def tool(name):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in "abc"}}
    return {"name": name, "description": words(name, 200), "input_schema": schema}


def shuffled(items, draw):
    return draw.sample(list(items), len(items))


def chat_log(fault=None, seed=0, sessions=True, conversations=6, turns=6):
    draw, lines = random.Random(seed), []
    for number in range(conversations):
        time, history = 100 * number + draw.random(), []
        for turn in range(turns):
            question = words((seed, number, turn), 300)
            body = {
                "model": SONNET,
                "tools": [tool(f"tool{n}") for n in range(5)],
                "system": [block("Current time: unknown\nCafé rules. " + words("system", 2000), True)],
                "messages": [*history, user(block(question, True))],
            }
            if fault:
                FAULTS[fault](body, draw, time, turn)
            lines.append(logged(time, **body) | ({"session": f"s{number}"} if sessions else {}))
            history += [user(block(question)), assistant(block(words((seed, number, turn, "a"), 300)))]
            time += 400 if fault == "expired" else draw.uniform(10, 60)
    return sorted(lines, key=lambda line: line["timestamp"])


def _in_system(old, new):
    def plant(body, draw, time, turn):
        body["system"][0]["text"] = body["system"][0]["text"].replace(old, new(draw, time, turn), 1)

    return plant


def _keys(body, draw, time, turn):
    for changed in body["tools"][3:]:
        changed["input_schema"] = dict(shuffled(changed["input_schema"].items(), draw))
        properties = changed["input_schema"]["properties"]
        changed["input_schema"]["properties"] = dict(shuffled(properties.items(), draw))


def _compacted(body, draw, time, turn):
    if turn >= 4:
        body["messages"][:4] = [user(block(words(body["messages"][0], 100)))]


def _setting(**values):
    return lambda body, draw, time, turn: body.update({key: value(body, draw, turn) for key, value in values.items()})


def _unmarked(body):
    return [user(block(body["messages"][-1]["content"][0]["text"]))]


FAULTS = {
    "clock": _in_system("unknown", lambda draw, time, turn: datetime.fromtimestamp(1.79e9 + time, UTC).isoformat()),
    "id": _in_system("unknown", lambda draw, time, turn: str(uuid.UUID(int=draw.getrandbits(128)))),
    "version": _in_system("unknown", lambda draw, time, turn: f"2.1.{draw.randrange(500)}"),
    "whitespace": _in_system(" rules", lambda draw, time, turn: " " * draw.randint(1, 99) + "rules"),
    "unicode": _in_system("é", lambda draw, time, turn: unicodedata.normalize("NFD" if turn >= 3 else "NFC", "é")),
    "edit": _in_system("unknown", lambda draw, time, turn: words(time, 3)),
    "key_order": _keys,
    "tool_order": _setting(tools=lambda body, draw, turn: shuffled(body["tools"], draw)),
    "tool_set": _setting(tools=lambda body, draw, turn: [*body["tools"], tool("extra")][turn % 3 : 6 - turn // 3]),
    "window": _setting(messages=lambda body, draw, turn: body["messages"][-5:]),
    "compaction": _compacted,
    "model": _setting(model=lambda body, draw, turn: "claude-sonnet-4-5" if turn >= 4 else SONNET),
    "parameter": _setting(tool_choice=lambda body, draw, turn: {"type": "any" if turn >= 4 else "auto"}),
    "beta": _setting(betas=lambda body, draw, turn: ["files"] * (turn >= 4)),
    "expired": lambda body, draw, time, turn: None,
    "no_marker": _setting(
        system=lambda body, draw, turn: [block(body["system"][0]["text"])], messages=lambda body, *_: _unmarked(body)
    ),
}
