"""What is learnt of a route's structure: its edits save what the known fix does, and `sim explain` names the fault."""

import random

import pytest
import structured_apps as apps
from apps import SECRET, block, chat_log, words
from support import logged, run, run_bytes, trace_file, user

import sim
from sim.hosted.what_if import simulate
from sim.studies.structure import propose


def proposals(lines, *settings):
    with trace_file(lines) as path:
        scenario = sim.Scenario.load(set=settings)
        return {proposal.name: proposal for proposal in propose(simulate(sim.read_trace(path, scenario), scenario))}


def cost(lines, *settings):
    return run(lines, *settings).summary.cost


def share_of_known_saving(app, settings):
    written = list(app(False))
    before = cost(written)
    return (before - cost(written, *settings)) / (before - cost(app(True)))


@pytest.mark.parametrize("app", apps.APPS, ids=lambda app: app.__name__)
def test_the_fault_is_named_and_its_setting_saves_what_the_known_fix_does(app):
    with trace_file(list(app(False))) as path:
        findings = [finding for finding in sim.explain(path).summary.findings if finding.set and finding.kind != "id"]
    assert "window" not in {finding.kind for finding in findings}
    assert findings[0].kind == apps.APPS[app]
    is_for_route = app is apps.two_routes_with_a_fault_each
    settings = [setting for finding in findings[: 1 + is_for_route] for setting in finding.set]
    assert share_of_known_saving(app, settings) > 0.9
    assert not any(word in "".join(settings) for word in (SECRET, "question", "contract", "policy"))


@pytest.mark.parametrize("app", [apps.shuffled_documents, apps.question_first, apps.summariser, apps.just_too_short])
def test_hashes_are_enough_to_mend_whole_blocks(app):
    copy = b"".join(sim.to_native(run(app(False)).trace))
    settings = proposals(copy)["structure"].settings()
    assert run_bytes(copy, *settings).summary.cost == pytest.approx(cost(app(True)), rel=0.05)


@pytest.mark.parametrize("app", [apps.shuffled_documents, apps.question_first, apps.summariser, apps.shared_start])
def test_a_mended_application_is_left_alone(app):
    assert proposals(list(app(True))) == {}


def test_the_best_that_leaves_the_prompt_alone_is_proposed_too():
    found = proposals(list(apps.memories_in_the_system_prompt(False)))
    assert [edit.changes_prompt for edit in found["structure"].everywhere.arrange] == [False, True]
    assert [edit.changes_prompt for edit in found["split"].everywhere.arrange] == [False]


def test_a_system_message_is_appended_only_where_the_model_takes_one():
    for model, target in [("claude-opus-4-8", "appended"), ("claude-opus-4-7", "last")]:
        found = proposals(list(apps.memories_in_the_system_prompt(False, model)))
        assert found["structure"].everywhere.arrange[-1].target == target


def test_blocks_that_keep_their_order_are_not_sorted():
    """Each title goes with its text, though the pairs come in any order."""
    orders = [(0, 1, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0), (0, 2, 1), (1, 0, 2)] * 2
    turns = [user(*(block(words((d, size), size)) for d in order for size in (9, 900))) for order in orders]
    found = proposals([logged(9 * n, messages=[turn]) for n, turn in enumerate(turns)])
    assert not any("sort" in setting or "follow" in setting for p in found.values() for setting in p.settings())


def test_the_lines_of_a_log_are_not_sorted():
    draw, events = random.Random(0), [words(n, 100) + "\n" for n in range(12)]
    lines = [logged(9 * n, messages=[user(block("".join(draw.choices(events, k=20))))]) for n in range(12)]
    assert proposals(lines) == {}


def test_no_document_is_cut_in_two_and_moved():
    texts = [(apps.lines(-n - 1, 1 + n % 4), apps.lines(("contract", n // 6), 150 + n // 6)) for n in range(24)]
    lines = [logged(9 * n, messages=[user(block(question + contract))]) for n, (question, contract) in enumerate(texts)]
    editor = sim.RequestEditor(sim.Scenario.load(set=proposals(lines)["structure"].settings()))
    for line, (_, contract) in zip(lines, texts, strict=True):
        assert any(contract in part["text"] for part in editor(line["request"])["messages"][0]["content"])


def test_one_change_of_the_system_prompt_is_a_deploy():
    lines = chat_log(conversations=1)
    for line in lines[3:]:
        line["request"]["system"] = [*line["request"]["system"], block("Be brief.")]
    assert proposals(lines) == {}


def test_a_cache_key_for_each_request():
    found = proposals(list(apps.key_for_each_request(False)))
    assert share_of_known_saving(apps.key_for_each_request, found["cache_key"].settings()) == pytest.approx(1)


def test_tools_that_come_and_go_are_deferred():
    settings = proposals(list(apps.tools_for_each_user(False)))["defer_tools"].settings()
    assert "client.arrange=defer@tools[2:]" in settings
    assert share_of_known_saving(apps.tools_for_each_user, settings) > 0.95


def test_only_a_batch_is_put_in_order():
    lines = list(apps.documents_in_turn(False))
    assert proposals(lines) == {}
    assert cost(lines, "client.batch=1h") == cost(lines)
    settings = proposals(lines, "client.batch=1h")["batch_order"].settings()
    assert share_of_known_saving(apps.documents_in_turn, ["client.batch=1h", *settings]) == pytest.approx(1)
    with pytest.raises(sim.InputError, match="order_batch needs batch"):
        cost(lines, *settings)
