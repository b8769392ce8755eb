"""What the model and the user are told of a project's travels. No I/O."""

from collections.abc import Callable

from operit.api.wording import listed
from operit.data.changes import Stay
from operit.host.tools.names import file_count
from operit.host.trees.receiving import Filled, Homecoming
from operit.host.trees.sending import Shipment
from operit.host.trees.versions import shown

RESUMED = "That is the working copy that this chat left there, as it was. Nothing was brought this time."


def brought(filled: Filled, shipment: Shipment, own_checkout: str | None, home: str) -> list[str]:
    how = "new, so dependencies and builds are not there yet" if filled.is_new else "with its earlier builds"
    notes = [
        f"That is a working copy of the project, {how}. It has no .git, and {file_count(filled.written)} had "
        f"to be written. Changes travel with every switch, and are merged when you switch to {home}."
    ]
    if own_checkout:
        notes.append(f"This device's own checkout, {own_checkout}, was left alone.")
    if filled.evicted_to:
        notes.append(f"Files that were in the way are now in {filled.evicted_to}")
    notes += [f"{it} was not used: it holds changes made after its chat left." for it in filled.passed_over]
    return notes + _left_out(shipment, "Not brought")


def came_home(homecoming: Homecoming | None, shipment: Shipment, device: str) -> list[str]:
    where = shipment.survey.root if shipment.survey else ""
    left = _left_out(shipment, f"Left on {device}, in {where}")
    if homecoming is None:
        return [f"Nothing had changed in the working copy on {device}.", *left]
    merged = f": {listed(homecoming.paths, total=homecoming.merged)}" if homecoming.merged else ""
    notes = [f"Merged the changes to {file_count(homecoming.merged)} from {device}{merged}."]
    if homecoming.refused:
        notes[0] += f" {file_count(homecoming.refused)} could not be merged."
    for conflict in homecoming.conflicts:
        other = (
            f"The agent's version is at {conflict.saved_at}" if conflict.saved_at else "The agent removed it."
        )
        notes.append(
            f"Not merged: {conflict.path} stays as the user has it, since {conflict.reason}. {other}"
        )
    if more := homecoming.refused - len(homecoming.conflicts):
        notes.append(f"{more:,} more were not merged. The agent's versions are in {homecoming.kept_in}")
    return notes + left


def held(stay: Stay, name_of: Callable[[str], str]) -> str:
    place = f"on {name_of(stay.node_id)}, in {stay.folder}"
    if not stay.files:
        return f"Changes may still be {place}."
    return f"Changes to {file_count(stay.files)} are still {place}: {listed(stay.paths, total=stay.files)}."


def still_away(stay: Stay, name_of: Callable[[str], str]) -> str:
    home = name_of(stay.home)
    remedy = f"switch to {home}, or type `operit chat move {stay.chat[:8]} {home}` there"
    return f"{held(stay, name_of)} To bring them home, {remedy}."


def not_inherited(stay: Stay, name_of: Callable[[str], str]) -> str:
    home = name_of(stay.home)
    return (
        f"This fork lacks its original's working copy. {held(stay, name_of)} "
        f"To bring them home, type `operit chat move {stay.chat[:8]} {home}` on {home}."
    )


def gone(stay: Stay, name_of: Callable[[str], str]) -> str:
    return f"The working copy {stay.folder} is no longer on {name_of(stay.node_id)}, so nothing came from it."


def _left_out(shipment: Shipment, heading: str) -> list[str]:
    files = [f"{shown(path)} ({why})" for path, why in sorted(shipment.left_out.items())]
    return [f"{heading}: {listed(files)}."] if files else []
