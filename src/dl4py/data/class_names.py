"""Whether two lists of class names give each class the same number."""

from collections.abc import Sequence

from dl4py.data.columns import composed
from dl4py.errors import DataError


def are_numbers(names: Sequence[str]) -> bool:
    """0, 1, 2 and so on say no more than an array of labels does."""
    return all(name.isdecimal() and int(name) == at for at, name in enumerate(names))


def starts_with(names: Sequence[str], start: Sequence[str]) -> bool:
    return [*map(composed, names[: len(start)])] == [*map(composed, start)]


def check_against_model(found: Sequence[str] | None, known: Sequence[str] | None) -> None:
    """Data that shares no name with the model is another task, which the model may learn."""
    if found and known and _overlap(found, known) and (clash := _clash(found, known, "the model")):
        raise DataError(
            f"{clash}. Read it with the class_names of the model. To train on other classes, "
            "first set model.class_names = None"
        )


def check_against_data(found: Sequence[str] | None, known: Sequence[str] | None, of: str) -> None:
    """Parts of one data set must agree, and a file that lacks a class numbers the others anew."""
    if not found or not known:
        return
    if not _overlap(found, known) and (are_numbers(found) or are_numbers(known)):
        return
    if clash := _clash(found, known, of):
        raise DataError(f"{clash}. Read it with the class_names of the model or of {of}")


def check_label_columns(found: Sequence[str], known: Sequence[str] | None) -> None:
    """Several go to the model's outputs by position, so their names must agree."""
    if found[1:] and known and _overlap(found, known) and not starts_with(found, known):
        raise DataError(
            f"the model gives {list(known)}, and the table's label columns are {list(found)}. Read "
            "it with label=model.class_names. To train on others, first set class_names to None"
        )


def _overlap(found: Sequence[str], known: Sequence[str]) -> bool:
    return not {*map(composed, found)}.isdisjoint(map(composed, known))


def _clash(found: Sequence[str], known: Sequence[str], of: str) -> str | None:
    if starts_with(known, found):
        return None
    numbers = {composed(name): number for number, name in enumerate(known)}
    for number, name in enumerate(map(composed, found)):
        if numbers.get(name, number) != number:
            return f"the class {name!r} is number {numbers[name]} for {of} and {number} in the data"
        if name not in numbers and number < len(known):
            return f"class {number} is {known[number]!r} for {of} and {name!r} in the data"
    return None
