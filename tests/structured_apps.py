"""Small applications with a fault in the structure of their prompts. Each yields its log, as written or as mended."""

import random
from functools import cache

from apps import block, tool, words
from support import MARK, SONNET, assistant, logged, user

HAIKU, GPT, NEWER_GPT = "claude-haiku-4-5", "gpt-5", "gpt-5.6-sol"


@cache
def lines(seed, count):
    return "".join(words((seed, n), 12).capitalize() + ".\n" for n in range(count))


def said(role, content):
    return {"role": role, "content": content}


def shuffled_documents(mended):
    draw = random.Random(1)
    for n in range(30):
        found = draw.sample(range(3 * (n % 2), 3 * (n % 2) + 3), 3)
        documents = [block(lines(d, 60), at == 2) for at, d in enumerate(sorted(found) if mended else found)]
        yield logged(20 * n, system=[block(lines("rules", 90), True)], messages=[user(*documents, block(lines(-n, 1)))])


def overlapping_documents(mended):
    """A few are popular, and their number varies."""
    draw = random.Random(2)
    for n in range(50):
        found = list(dict.fromkeys(draw.choices(range(12), [1 / (d + 1) ** 1.5 for d in range(12)], k=6)))
        documents = [block(lines(d, 90), mended and at < 3) for at, d in enumerate(sorted(found) if mended else found)]
        question = block(words(("question", n), 20))
        yield logged(10 * n, system=[block(lines("rules", 90), True)], messages=[user(*documents, question)])


def documents_in_one_string(mended):
    draw = random.Random(3)
    for n in range(30):
        found = draw.sample(range(4 * (n % 2), 4 * (n % 2) + 4), 4)
        texts = [
            f'<doc id="{d}">\n{lines(d, 20)}\n{lines(-d - 1, 20)}</doc>\n' for d in (sorted(found) if mended else found)
        ]
        content = f"Use these.\n{''.join(texts)}Question: {words(n, draw.randint(5, 30))}?"
        yield logged(20 * n, model=GPT, messages=[said("system", "Be brief."), said("user", content)])


def question_first(mended):
    for n in range(30):
        blocks = [block(words(("question", n % 5), 30)), block(lines(("contract", n // 5), 200), True)]
        yield logged(30 * n, system="Review it.", messages=[user(*(blocks[::-1] if mended else blocks))])


def question_first_in_a_template(mended):
    for n in range(30):
        question, contract = (
            f"Question:\n{lines(-n, 1 + n % 3)}",
            f"Contract:\n{lines(('contract', n // 5), 150 + n // 5)}",
        )
        content = [block(contract, True), block(question)] if mended else question + contract
        yield logged(30 * n, system="Review it.", messages=[said("user", content)])


def document_then_question_with_no_template(mended):
    for n in range(40):
        contract, question = lines(("contract", n // 10), 150 + 7 * (n // 10)), lines(-n, 1 + n % 9)
        blocks = [block(contract, True), block(question)] if mended else [block(contract + question, True)]
        yield logged(20 * n, system="Review it.", messages=[user(*blocks)])


def shared_start(mended):
    for n in range(20):
        rules, ticket = words("rules", 2000) + " ", words(n, 50 + n)
        blocks = [block(rules, True), block(ticket)] if mended else [block(rules + ticket, True)]
        yield logged(20 * n, messages=[user(*blocks)])


def user_then_tenant_then_policy(mended):
    draw, policy = random.Random(4), "# Policy\n" + lines("policy", 200)
    for n in range(40):
        tenant = draw.randrange(3)
        own, shared = f"# Customer\n{lines(-n, 3 + n % 4)}", f"# Company\n{lines(('tenant', tenant), 100 + tenant)}"
        system = (
            [block(policy, True), block(shared, True), block(own)] if mended else [block(own + shared + policy, True)]
        )
        yield logged(15 * n, system=system, messages=[user(block(words(n, 30)))])


def policy_between_name_and_date(mended):
    policy = ". ".join(words(("policy", n), 12) for n in range(150)) + ". "
    for n in range(20):
        name, date = f"You help {words(n, 1 + n % 3)}. ", f"Their last order was {words(-n - 1, 2 + n % 4)}."
        text = policy + name + date if mended else name + policy + date
        yield logged(15 * n, model=GPT, instructions=text, input=words(("question", n), 30))


def tenant_first_in_converse(mended):
    point = {"cachePoint": {"type": "default"}}
    for n in range(20):
        own, policy = {"text": lines(("tenant", n), 30)}, {"text": lines("policy", 200)}
        body = {"system": [policy, point, own] if mended else [own, policy, point]}
        body |= {"modelId": "us.anthropic.claude-sonnet-4-6", "messages": [user({"text": words(n, 30)})]}
        yield {"timestamp": 1_796_000_000 + 20 * n, "request": body}


def profile_ahead_of_a_manual(mended):
    """What varies is in the system prompt, and what is shared is in the message."""
    for n in range(20):
        profile, manual, question = block(lines(-n, 5)), block(lines("manual", 250), True), block(words(n, 30))
        role = block("You are a support agent.")
        system, blocks = ([role], [manual, profile, question]) if mended else ([role, profile], [manual, question])
        yield logged(20 * n, system=system, messages=[user(*blocks)])


def _chats(conversations=3, turns=8):
    for chat in range(conversations):
        history = []
        for turn in range(turns):
            question = words((chat, turn), 400)
            yield 400 * chat + 30 * turn, {"session": f"chat {chat}"}, history, question
            history = [*history, user(block(question)), assistant(block(words((chat, turn, "reply"), 60)))]


def memories_in_the_system_prompt(mended, model=SONNET):
    for time, labels, history, question in _chats():
        rules, memories = lines("rules", 100), f"Memories:\n{lines(time, 2 + time % 7)}"
        if mended:
            body = {
                "system": [block(rules, True)],
                "messages": [*history, user(block(question, True), block(memories))],
            }
        else:
            body = {"system": rules + memories, "messages": [*history, said("user", question)], **MARK}
        yield logged(time, model=model, **body) | labels


def memories_on_a_model_that_appends_system_messages(mended):
    return memories_in_the_system_prompt(mended, "claude-opus-4-8")


def status_ahead_of_the_history(mended):
    for time, _, history, question in _chats():
        rules, status = said("developer", lines("rules", 100)), said("developer", lines(time, 2))
        history = [said(message["role"], message["content"][0]["text"]) for message in history]
        turns = [*history, said("user", question)]
        yield logged(time, model=NEWER_GPT, input=[rules, *turns, status] if mended else [rules, status, *turns])


def workspace_ahead_of_the_tools(mended):
    tools = [{"type": "function", "function": {"name": f"t{n}", "description": words(n, 500)}} for n in range(8)]
    for n in range(20):
        rules, workspace, task = lines("rules", 100), f"<env>\n{lines(-n, 3)}</env>\n", words(n, 30)
        texts = (rules, workspace + task) if mended else (rules + workspace, task)
        yield logged(20 * n, model=GPT, tools=tools, messages=[said("system", texts[0]), said("user", texts[1])])


def vanishing_reminder(mended):
    for time, labels, history, question in _chats():
        blocks = [block(lines(time, 3)), block(question, True)]
        messages = [*history, user(*(blocks[::-1] if mended else blocks))]
        yield logged(time, system=[block(lines("rules", 100), True)], messages=messages) | labels


def summariser(mended, has_routes=True):
    head = {"tools": [tool("search"), tool("read")], "system": [block(lines("rules", 100), True)]}
    for time, labels, history, question in _chats(turns=5):
        turns = [*history, user(block(question))]
        yield logged(time, **head, messages=turns, **MARK) | labels | ({"route": "agent"} if has_routes else {})
        if len(turns) == 9:
            turns += [assistant(block(words(time, 60), mended))]
            ask = [block("Summarise it."), block("You write summaries.")]
            body = (
                head | {"messages": [*turns, user(*ask)]}
                if mended
                else {"system": ask[1:], "messages": [*turns, user(ask[0])]}
            )
            yield logged(time + 20, **body) | (labels | {"route": "summary"} if has_routes else {})


def summariser_with_no_labels(mended):
    return ({key: line[key] for key in ("timestamp", "request")} for line in summariser(mended, has_routes=False))


def results_pruned_every_turn(mended):
    """All but the last five results are cleared. Mended, that is done every fifth turn."""
    for run in range(2):
        for turn in range(16):
            cleared = (turn - 5) // 5 * 5 if mended else turn - 5
            messages = [user(block(words(run, 50)))]
            for step in range(turn):
                call = {"type": "tool_use", "id": f"call{run}x{step}", "name": "read", "input": {"page": step}}
                output = "[cleared]" if step < cleared else words((run, step), 500)
                messages += [
                    assistant(call),
                    user({"type": "tool_result", "tool_use_id": call["id"], "content": output}),
                ]
            system = [block(lines("rules", 100), True)]
            yield logged(500 * run + 10 * turn, tools=[tool("read")], system=system, messages=messages, **MARK)


def just_too_short(mended):
    for n in range(20):
        system = [block(lines("labels", 280 if mended else 230), True)]
        yield logged(10 * n, model=HAIKU, system=system, messages=[user(block(words(n, 30)))])


def too_short_and_behind_the_ticket(mended):
    for n in range(20):
        ticket, labels = lines(n, 2), lines("labels", 78 if mended else 60)
        yield logged(10 * n, model=GPT, messages=[said("user", labels + ticket if mended else ticket + labels)])


def two_routes_with_a_fault_each(mended):
    yield from (line | {"route": "review"} for line in question_first(mended))
    yield from (line | {"route": "triage"} for line in shared_start(mended))


def stamp_and_question_ahead_of_shuffled_documents(mended):
    draw = random.Random(5)
    for n in range(30):
        found = draw.sample(range(3 * (n % 2), 3 * (n % 2) + 3), 3)
        documents = [block(lines(d, 60), at == 2) for at, d in enumerate(sorted(found) if mended else found)]
        stamp, rules, question = f"Request {n * 7919}\n", lines("rules", 90), block(words(("question", n), 20))
        if mended:
            yield logged(20 * n, system=[block(rules, True)], messages=[user(*documents, question, block(stamp))])
        else:
            yield logged(20 * n, system=[block(stamp + rules, True)], messages=[user(question, *documents)])


# With the kind of finding that `sim explain` should give.
APPS = {
    shuffled_documents: "block_order",
    overlapping_documents: "block_order",
    documents_in_one_string: "block_order",
    question_first: "volatile_first",
    question_first_in_a_template: "volatile_first",
    document_then_question_with_no_template: "shared_part",
    shared_start: "shared_part",
    user_then_tenant_then_policy: "volatile_first",
    policy_between_name_and_date: "volatile_first",
    tenant_first_in_converse: "volatile_first",
    profile_ahead_of_a_manual: "volatile_first",
    memories_in_the_system_prompt: "volatile_first",
    memories_on_a_model_that_appends_system_messages: "volatile_first",
    status_ahead_of_the_history: "volatile_first",
    workspace_ahead_of_the_tools: "volatile_first",
    vanishing_reminder: "reminder",
    summariser: "side_call",
    summariser_with_no_labels: "side_call",
    results_pruned_every_turn: "results_cut",
    just_too_short: "below_minimum",
    too_short_and_behind_the_ticket: "volatile_first",
    two_routes_with_a_fault_each: "volatile_first",
    stamp_and_question_ahead_of_shuffled_documents: "volatile_first",
}


def key_for_each_request(mended):
    for n in range(20):
        messages = [said("system", lines("rules", 200)), said("user", words(n, 30))]
        yield logged(10 * n, model=GPT, messages=messages, prompt_cache_key="one" if mended else f"request {n}")


def tools_for_each_user(mended):
    for n in range(20):
        tools = [tool("search"), tool("read"), *(tool(f"plugin{n}x{k}") for k in range(2 - 2 * mended))]
        yield logged(
            10 * n, tools=tools, system=[block(lines("rules", 200), True)], messages=[user(block(words(n, 30)))]
        )


def documents_in_turn(mended):
    """A job that asks one question of every document, and then the next question."""
    pairs = [(document, question) for question in range(4) for document in range(10)]
    for n, (document, question) in enumerate(sorted(pairs) if mended else pairs):
        yield logged(60 * n, messages=[user(block(lines(document, 150), True), block(words(question, 20)))])
