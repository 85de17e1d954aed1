"""Which input or output of one model answers to which of another."""

from collections.abc import Sequence

from goldnn.session import Port


def paired_ports(ports: Sequence[Port], others: Sequence[Port]) -> dict[int, int]:
    """From positions in `ports` to positions in `others`.

    Converters reorder ports, so names decide if one side has all the other's. Equally many are else paired in order.
    """
    names = [port.name for port in ports]
    other_positions = {port.name: position for position, port in enumerate(others)}
    by_name = {position: other_positions[name] for position, name in enumerate(names) if name in other_positions}
    names_are_unique = len(set(names)) == len(ports) and len(other_positions) == len(others)
    if names_are_unique and len(by_name) == min(len(ports), len(others)):
        return by_name
    return {position: position for position in range(len(ports))} if len(ports) == len(others) else {}


def comparable_outputs(ports: Sequence[Port], others: Sequence[Port]) -> dict[int, int]:
    pairs = paired_ports(ports, others).items()
    return {own: other for own, other in pairs if may_be_alike(ports[own], others[other])}


def may_be_alike(*ports: Port) -> bool:
    """Whether their shapes may be the same, but for axes of size 1."""
    if any(port.shape is None or None in port.shape for port in ports):
        return True
    return len({tuple(size for size in port.shape or () if size != 1) for port in ports}) == 1
