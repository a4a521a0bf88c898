"""Draws who held the lock, and what went wrong meanwhile, as an SVG."""

WIDTH, LEFT, RIGHT, LANE = 960, 84, 24, 14
SECONDS = 100

_STYLE = """
text { font: 11px sans-serif; fill: #24292f }
.title { font-weight: bold; font-size: 13px }
.lane { stroke: #d8dee4 }
.fault { fill: #f6c453; fill-opacity: 0.4 }
.held { fill: #1f6fb2 }
.stale { fill: #b8c2cc }
.refused { fill: #cf222e }
"""


def draw(histories):
    """The first `SECONDS` of each history, given by the name of its topology."""
    parts, top = [], 34
    for offset, kind, label in [
        (0, "held", "holds the lock"),
        (125, "stale", "still in its turn, frozen or told of the loss"),
        (400, "refused", "write refused by the token check"),
        (620, "fault", "fault, in one lane if it strikes one worker"),
    ]:
        parts += [_box(kind, LEFT + offset, 12, 11, 11), _text(LEFT + offset + 16, 22, label)]
    for topology, history in histories.items():
        workers = sorted({turn.worker for turn in history.turns})
        parts += _panel(topology, history, workers, top)
        top += 52 + LANE * len(workers)
    for second in range(0, SECONDS + 1, 10):
        parts.append(_text(_x(second), top + 6, f"{second} s", 'text-anchor="middle"'))
    size = f'viewBox="0 0 {WIDTH} {top + 16}" width="{WIDTH}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<title>Holders and faults in the first {SECONDS} s of torture</title>",
        f"<style>{_STYLE}</style>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def _panel(topology, history, workers, top):
    origin = history.turns[0].entered.at
    first_lane, height = top + 42, LANE * len(workers)
    lanes = {worker: first_lane + LANE * index for index, worker in enumerate(workers)}

    def span(kind, start, end, y, height, least=0.6):
        left, right = _x(start.at - origin), _x(min(end.at - origin, SECONDS))
        return _box(kind, left, y, max(right - left, least), height)

    def is_shown(moment):
        return moment.at - origin < SECONDS

    yield _text(4, top + 34, topology, 'class="title"')
    for worker, y in lanes.items():
        yield _text(4, y + 11, worker)
        yield f'<path class="lane" d="M{LEFT} {y + LANE / 2}H{WIDTH - RIGHT}"/>'
    for index, fault in enumerate(f for f in history.faults if is_shown(f.began)):
        extent = (lanes[fault.victim], LANE) if fault.victim in lanes else (first_lane, height)
        yield span("fault", fault.began, fault.ended, *extent, least=5)
        x = min(_x(fault.began.at - origin), WIDTH - 7 * len(fault.name))
        yield _text(x, top + 24 + 13 * (index % 2), fault.name.replace("-", " "))
    for turn in (turn for turn in history.turns if is_shown(turn.entered)):
        y = lanes[turn.worker] + 3
        held_until = turn.held_until or turn.entered
        if turn.last_heard.at - held_until.at > 0.3 and is_shown(held_until):
            yield span("stale", held_until, turn.last_heard, y + 2, LANE - 10)
        yield span("held", turn.entered, held_until, y, LANE - 6)
        if turn.outcome == "refused" and is_shown(turn.concluded):
            yield span("refused", turn.concluded, turn.concluded, y - 2, LANE - 2, least=4)


def _x(seconds):
    return LEFT + seconds / SECONDS * (WIDTH - LEFT - RIGHT)


def _box(kind, x, y, width, height):
    return f'<rect class="{kind}" x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}"/>'


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{words}</text>'
