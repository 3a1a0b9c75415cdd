from sim.report.page import Item, Page, Table
from sim.report.pages.common import CAUSES
from sim.report.pages.explain import where
from sim.report.text import dollars, span
from sim.studies.explain.remedies import REMEDIES
from sim.studies.explain.request import RequestView


def page(view: RequestView) -> Page:
    counters = (
        f"read {view.cache_read_input_tokens:,} tokens, wrote {view.cache_creation_input_tokens:,} "
        f"and sent {view.input_tokens:,} as plain input"
    )
    answer = [f"Request {view.request} {counters}."]
    if view.cause == "none":
        answer.append("It lost nothing.")
    else:
        lost = f"{view.lost_tokens:,} tokens ({dollars(view.lost_cost)})"
        answer.append(f"It lost {lost} to {view.cause}: {view.refusal or CAUSES[view.cause]}.")
    facts = {
        "Log": f"{view.file}, line {view.line}",
        "Time": f"{span(view.time_s)} after the first request",
        "Session": view.session,
        "Route": view.route,
        "Shares": view.gap_s is not None and f"a prefix last sent {span(view.gap_s)} earlier",
        "Recorded": view.recorded_read_tokens is not None and f"{view.recorded_read_tokens:,} tokens read",
    }
    markers = [[marker.place, f"{marker.tokens:,}", marker.ttl, marker.fate] for marker in view.markers]
    sections: list[Table | Item] = [
        Item(view.model, [(label, fact) for label, fact in facts.items() if fact]),
        Table(["Marker", "tokens so far", "TTL", ""], markers, (0, 2, 3), ["It has no markers."] * (not markers)),
    ]
    if view.kind:
        remedy = REMEDIES[view.kind]
        diff = [("Was", view.old), ("Now", view.new)] if view.old is not None and view.new is not None else []
        title = f"{remedy.title}{where(view.place, view.character)}, against request {view.predecessor}"
        sections.append(
            Item(
                title,
                [*((label, ascii(t)[1:-1] if view.kind == "unicode" else t) for label, t in diff), ("Fix", remedy.fix)],
            )
        )
    return Page(answer, sections, view.assumptions)
