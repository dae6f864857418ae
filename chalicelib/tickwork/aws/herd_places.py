"""Reading the places of a queue's directly invoked workers."""

from tickwork.aws.items import Key, from_item
from tickwork.aws.table import Table
from tickwork.model.herds import HerdPlace


def herd_places(table: Table, queue: str, cap: int) -> list[HerdPlace]:
    """The first `cap` places, whether or not they have ever been stored."""
    blanks = {Key.of(place): place for place in (HerdPlace(queue=queue, number=number) for number in range(cap))}
    for partition in dict.fromkeys(key.pk for key in blanks):
        for raw in (raw for page in table.pages(partition) for raw in page):
            if (key := Key.of_raw(raw)) in blanks and isinstance(place := from_item(raw), HerdPlace):
                blanks[key] = place
    return list(blanks.values())
